"""What a conversation has read, as labels.

An uncertain label may trigger a `deny` or `ask`, but never an `allow`. So labels are computed twice: those
that are possible, and those that are proven.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from policy.actions import Step
from policy.actions.json_values import Unjudgeable
from policy.calls.history_cache import Memo, TurnTotal, results
from policy.calls.steps import StepReader
from policy.lazy import cached_property
from policy.rules.matcher import Entry, Matcher
from policy.schema.model import Labelling
from policy.types import Call, Context, Part


class LabelEntry(Entry, kw_only=True, frozen=True):
    spec: Labelling
    adds: bool = True  # If False, the entry applies the labelling's `remove` list.


class _Labels:
    """Labels steps. An uncertain match adds no label if `certain`, and otherwise removes none."""

    def __init__(self, entries: Sequence[LabelEntry], *, certain: bool) -> None:
        halves = [
            replace(entry, adds=adds, permits=adds == certain)
            for entry in entries
            for adds, labels in ((False, entry.spec.remove), (True, entry.spec.add))
            if labels
        ]
        self._matcher = Matcher(halves)

    def of(self, steps: Iterable[Step], context: Context) -> frozenset[str]:
        found = self._matcher.candidates(steps, context)
        return frozenset(label for step, entries in found for label in _labels_of(step, entries, context))


def _labels_of(step: Step, entries: Iterable[LabelEntry], context: Context) -> set[str]:
    labels: set[str] = set()
    for entry in entries:
        try:
            holds = entry.holds(step, context)
        except Unjudgeable:
            holds = not entry.permits
        if holds:
            labels = labels.union(entry.spec.add) if entry.adds else labels.difference(entry.spec.remove)
    return labels


class Labeller:
    """One layer's labels."""

    def __init__(self, entries: Sequence[LabelEntry], reader: StepReader, depth: int) -> None:
        self._entries, self._reader, self._depth = entries, reader, depth
        self.possible = _Labels(entries, certain=False)
        self._of_call = Memo(
            lambda call, context: self.possible.of(reader.steps_of_earlier(call, context), context)
        )
        self.before = TurnTotal(self._of_history, self._add)  # The labels of the history and the turn so far.
        self.proven_by = Memo(self._proven_by)

    @cached_property
    def certain(self) -> _Labels:
        return _Labels(self._entries, certain=True)

    def earned(self, context: Context, calls: Iterable[Call] = ()) -> frozenset[str]:
        """`context.labels`, plus the labels of the history's calls and of `calls`."""
        return context.labels.union(self._of_history(context), *(self._of_call(c, context) for c in calls))

    def proven(self, context: Context) -> frozenset[str]:
        """`context.proven_labels`, plus the labels of the history's calls that have a result."""
        answered = results(_parts(context))
        return context.proven_labels.union(*(self.proven_by(call, context) for _, call in answered if call))

    def as_proven(self, label: str) -> str:
        """Prefixes the layer's depth, so that a team's label cannot lift the organisation's rules."""
        return f"{self._depth}:{label}"

    def _proven_by(self, call: Call, context: Context) -> frozenset[str]:
        # A call inside a script or a dispatcher has no result of its own, and may never have been made.
        steps = (step for step in self._reader.steps_of_earlier(call, context) if step.call is call)
        return frozenset(map(self.as_proven, self.certain.of(steps, context)))

    def _of_history(self, context: Context) -> set[str]:
        return {label for part in _parts(context) if part.call for label in self._of_call(part.call, context)}

    def _add(self, labels: set[str], call: Call, context: Context) -> None:
        labels |= self._of_call(call, context)


class Flow:
    """Evaluates the `label` and `after` keys for one call, lazily."""

    def __init__(self, labeller: Labeller, steps: Sequence[Step], context: Context) -> None:
        self._labeller, self._steps, self._context = labeller, steps, context

    def has_labels(self, step: Step, labels: Iterable[str], *, certain: bool) -> bool:
        source = self._labeller.certain if certain else self._labeller.possible
        return not source.of([step], self._context).isdisjoint(labels)

    def may_have_read(self, labels: Iterable[str]) -> bool:
        return self._context.labels.issuperset(labels) or self._read.issuperset(labels)

    def has_read(self, labels: Iterable[str]) -> bool:
        given = self._context.proven_labels  # An example names its labels without a layer.
        return all(label in given or self._labeller.as_proven(label) in self._proven for label in labels)

    @cached_property
    def _read(self) -> frozenset[str]:
        # A call can read private data and send it at once, but the model has yet to see what it fetches.
        now = self._labeller.possible.of(self._steps, self._context) - {"untrusted"}
        return self._context.labels.union(self._labeller.before(self._context), now)

    @cached_property
    def _proven(self) -> frozenset[str]:
        return self._labeller.proven(self._context)


def _parts(context: Context) -> Sequence[Part]:
    return context.history.parts() if context.history else ()
