"""For APIs in which a call's id is optional, so that a result may name only its tool, or nothing.

Clients drop the provider's ids and make up their own. So the ledger knows these calls by no id: each
`PendingCall.id` is empty, and so is the `call_id` of a part until `paired` has seen its neighbours.
"""

from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from policy.types import Json, Part
from proxy.dialects.history import Entry
from proxy.dialects.splicing import Splicer

Label = tuple[str, str]  # The id and the tool that a call or a result names. Either may be empty.


def match(calls: Sequence[Label], results: Sequence[Label]) -> dict[int, int]:
    """The position of each result's call: by id, else the first one left of that tool, else of any."""
    found: dict[int, int] = {}
    for field in 0, 1, None:
        taken, waiting = set(found.values()), defaultdict[str, deque[int]](deque)
        for at, call in enumerate(calls):
            if at not in taken and (field is None or call[field]):
                waiting["" if field is None else call[field]].append(at)
        for at, result in enumerate(results):
            if at not in found and (queue := waiting.get(result[1 if field is None else field])):
                found[at] = queue.popleft()
    return found


def paired(parts: Iterable[Part], label_of: Callable[[Part], Label]) -> list[Part]:
    """The parts with an id on each call and on its result, which is one part. Rules pair them by that."""
    listed = list(parts)
    steps: list[tuple[list[int], list[int]]] = [([], [])]
    for at, part in enumerate(listed):
        if part.call and steps[-1][1]:
            steps.append(([], []))
        if part.call or part.kind == "result":
            steps[-1][part.kind == "result"].append(at)
    for calls, results in steps:
        found = match(*([label_of(listed[at]) for at in each] for each in (calls, results)))
        numbers = {results[result]: calls[call] for result, call in found.items()}
        for at in calls + results:
            listed[at] = replace(listed[at], call_id=f"call_{numbers.get(at, at)}")
    return listed


class PairingSplicer(Splicer):
    def restored(self, turn: list[Json], results: list[Json], entry: Entry) -> list[Json]:
        """Puts each result where its call stood among the model's. A chat template may go by that alone."""
        blocks, calls = self.blocks_of(results), self.calls_in(turn)
        brought = list(filter(self.is_result, blocks))
        released = [at for at, stored in enumerate(entry.answers) if stored.released]
        sent = match([("", tool) for _, tool, _ in entry.calls], [("", tool) for _, tool in calls])
        merged = [stored.items for stored in entry.answers]
        for result, call in match(calls, list(map(self.label, brought))).items():
            if call in sent:
                at = released[sent[call]]
                merged[at] = [self.relabelled(brought[result], like=merged[at][0])]
        answers = [block for items in merged for block in items]
        answers += [block for block in blocks if not self.is_result(block)]
        like = results[0] if results else None
        return entry.hidden + (entry.final or []) + self.result_items(answers, like)

    def call_id(self, result: Json) -> str:
        return self.label(result)[0]

    @abstractmethod
    def calls_in(self, turn: list[Json]) -> list[Label]: ...

    @abstractmethod
    def label(self, result: Json) -> Label: ...

    @abstractmethod
    def relabelled(self, result: Json, like: Json) -> Json:
        """With the id that the model gave its call, which `like` has, in place of the agent's."""
