"""The record of one call's steps, and of the text that moves between them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.branches import Choices, OneOf
from policy.actions.budget import COMMAND_COST, ITEMS_PER_UNIT, SCANNED_PER_UNIT, Budget
from policy.actions.hosts import hosts_of
from policy.actions.paths import PathResolver
from policy.actions.secret_hosts import is_misdirected
from policy.actions.step import Step
from policy.types import Call

if TYPE_CHECKING:
    from policy.actions.tools import Tools

Text = str | None | OneOf[str | None]  # Of a file or a variable. None if the call has given it none.
Earlier = Callable[[str], Text]

ENVIRONMENT = "/proc/self/environ"  # Stands for all variables at once, as `env` prints them.
_PATHS_PER_UNIT = 256  # Adding a path to a step copies the ones that it has.
_HOST_COST = 5
_KEY_WORDS = 32  # Longer commands are not compared with earlier ones.


class Trace:
    def __init__(
        self, call: Call, resolver: PathResolver, tools: "Tools", earlier: Earlier | None, deadline: float
    ) -> None:
        self.call = call
        self.tools = tools
        self.resolver = resolver
        self.budget = Budget(deadline)
        self.steps: list[Step] = []
        self.choices = Choices(self.budget, self.steps)
        self.files: dict[str, Text] = {}  # What this call has written so far.
        self.running: list[str] = []  # The script files being followed, outermost first.
        self._earlier = earlier
        self._recalled: dict[str, Text] = {}
        self._sources: list[tuple[str, Step]] = []  # Path and reader, by file placeholder number.
        self._numbers: dict[object, int] = {}

    def step(self, program: str = "", *traits: str) -> Step:
        self.budget.spend(COMMAND_COST)
        step = Step(self.call, self.resolver, program, traits=traits)
        self.steps.append(step)
        return step

    def written(self, path: str) -> str | None:
        return self.choices.read(self.files.get(path)) if self.files else None

    def read(self, step: Step, path: str) -> str:
        """The file's text if this call wrote it, or else a placeholder that stands for it."""
        self.budget.spend(1 + len(step.reads) // _PATHS_PER_UNIT)
        step.reads += (path,)
        if (text := self.written(path)) is not None:
            self.budget.spend_on(text)
            return text
        return self.placeholder_for(step, path)

    def use(self, step: Step, path: str) -> None:
        self.budget.spend(1 + len(step.uses) // _PATHS_PER_UNIT)
        step.uses += (path,)

    def placeholder_for(self, step: Step, path: str) -> str:
        number = len(self._sources)
        if (
            self.choices.runs and len(step.words) <= _KEY_WORDS
        ):  # A command that is followed again gives the same text, and so no new value.
            number = self._numbers.setdefault((path, id(step.call), *step.words), number)
        if number == len(self._sources):
            self._sources.append((path, step))
        return unknowns.file(number)

    def write(self, step: Step, path: str, text: str = unknowns.OUTPUT, *, partly: bool = False) -> None:
        self.budget.spend(1 + len(step.writes) // _PATHS_PER_UNIT)
        step.writes += (path,)
        if not unknowns.are_all(text):
            step.contents[path] = unknowns.ANY.sub(unknowns.OUTPUT, text) if unknowns.START in text else text
        if partly:
            step.add_trait("edits")
            before = self.written(path)
            text = (self.placeholder_for(step, path) + "\n" if before is None else before) + text
        elif not text.strip("\n"):
            step.add_trait("empties")
        self.budget.spend_on(text)
        self.files[path] = text

    def extend(self, step: Step, path: str, text: str) -> None:
        """More text for a file that `step` has opened."""
        self.files[path] = whole = (self.written(path) or "") + text
        self.budget.spend_on(whole)
        step.contents[path] = step.contents.get(path, "") + unknowns.ANY.sub(unknowns.OUTPUT, text)

    def delete(self, step: Step, path: str) -> None:
        self.budget.spend(1 + len(step.deletes) // _PATHS_PER_UNIT)
        text = self.written(path)
        is_own = text is not None and not text.startswith(unknowns.FILE)
        if is_own and not step.deletes:
            step.add_trait("just-written")
        elif not is_own:
            step.drop_trait("just-written")
        step.deletes += (path,)

    def script(self, path: str) -> str | None:
        """The text of a file about to be run, if this call or the conversation wrote it."""
        text = self.written(path)
        if text is None:
            return self._recall(path)
        return self.fill_in(text)

    def _recall(self, path: str) -> str | None:
        if self._earlier and path not in self._recalled:
            self.budget.spend(COMMAND_COST)
            self._recalled[path] = self._earlier(path)
        return self.choices.read(self._recalled.get(path))

    def fill_in(self, text: str) -> str:
        """Puts the text of files that the conversation wrote in place of their placeholders."""
        if not self._earlier or unknowns.FILE not in text:
            return text
        for placeholder, (path, _) in self._sources_in(text).items():
            if (content := self._recall(path)) is not None:
                self.budget.spend(text.count(placeholder) * (1 + len(content) // SCANNED_PER_UNIT))
                text = text.replace(placeholder, content)
        return text

    def show(self, text: str) -> None:
        """Notes that a text reaches the conversation."""
        if unknowns.FILE in text:
            for path, reader in self._sources_in(text).values():
                reader.shows += (path,)

    def connect(self, step: Step, address: str) -> None:
        self.budget.spend(_HOST_COST + len(step.hosts) // ITEMS_PER_UNIT)
        step.add_trait("network")
        step.hosts += tuple(host for host in hosts_of(address) if host not in step.hosts)

    def send(self, step: Step, text: str, *, as_login: bool = False) -> None:
        """Notes that a text goes to the step's hosts. A login, such as a header, may hold a token."""
        if unknowns.START not in text:
            return
        step.sends += tuple(path for path, _ in self._sources_in(text).values())
        if unknowns.SHELL in text:
            step.add_trait("remote-shell")
        variables = () if as_login else unknowns.VARIABLES.findall(text)
        if any(is_misdirected(name, step.hosts) for name in variables):
            step.add_trait("sends-secret")

    def _sources_in(self, text: str) -> dict[str, tuple[str, Step]]:
        sources = self._sources
        return {m[0]: sources[int(m[1])] for m in unknowns.FILES.finditer(text) if int(m[1]) < len(sources)}
