"""What one team may use at the provider: its allowed models and, under a held key, the objects it created."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote

from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.dialects.created_ids import CreatedIds
from proxy.dialects.history import is_random
from proxy.dialects.referenced_ids import ITEM, ReferencedIds
from proxy.settings.identity import TeamSettings
from proxy.store.owners import Owners
from proxy.transport.routes import Route

FINE_TUNED = "ft:"
MAX_IDS = 100_000
MAX_ID_LENGTH = 1024

# The providers' REST collections. Every path below an id belongs to that id's owner.
COLLECTION = re.compile(
    r"(?P<name>files|uploads|vector_stores|containers|skills|conversations|responses|fine_tuning/jobs"
    r"|audio/voices|audio/voice_consents|videos/characters|videos/(?:edits|extensions)$|videos"
    r"|(?:.*/)?cachedContents(?=/))"
    r"(?:/(?P<id>[^/]+)(?P<below>/.*)?)?"
)
_MODEL_CALLS = re.compile(
    r"completions|embeddings|moderations|rerank|(de)?tokenize|api/(show|embed|embeddings)"
    r"|audio/(speech|transcriptions|translations)|images/(generations|edits|variations)"
)
_HARMLESS = re.compile(r"|models(/.*)?|health|api/(hello|tags|version|ps)")
_CREATES_WITH_MODEL = ("videos", "fine_tuning/jobs")
_DEPLOYMENT = re.compile(r"/(?:deployments|engines)/([^/]+)/")  # Azure's place for the model's name.


def calls_a_model(route: Route) -> bool:
    return route.takes_history or bool(route.model or _MODEL_CALLS.fullmatch(route.name))


class Tenant:
    def __init__(self, caller: Caller, team: TeamSettings, owners: Owners | None) -> None:
        """`owners` is None where the caller brings its own provider key, and so sees what that key sees."""
        self._name = f"team {caller.team}" if caller.team else f"agent {caller.agent}"
        self._team = team
        self._owners = owners
        self.is_isolated = owners is not None
        self.has_model_list = team.models is not None

    async def check_route(self, method: str, route: Route) -> None:
        if calls_a_model(route):
            return
        if (found := COLLECTION.fullmatch(route.name)) and (found["id"] or method in ("GET", "POST")):
            await self._check_ids([found["id"]] if found["id"] else [])
        elif method in ("GET", "HEAD") and _HARMLESS.fullmatch(route.name):
            if route.name.startswith("models/"):
                await self._check_models([route.name.removeprefix("models/")])
        elif self.has_model_list or (self.is_isolated and "*" not in self._team.resources):
            message = f"{method} /{route.name} is refused: it cannot be kept to one team's models and data"
            raise ProxyError(403, "shared_route", message)

    async def check_body(self, route: Route, referenced: ReferencedIds) -> None:
        models = referenced.models + _DEPLOYMENT.findall(unquote(route.path))
        if route.model:
            models.append(route.model)
        if self.has_model_list and not models and (calls_a_model(route) or route.name in _CREATES_WITH_MODEL):
            raise self._model_refusal("a request must name its model")
        if self.has_model_list or FINE_TUNED in "".join(models):
            await self._check_models(models)
        if referenced.ids or referenced.item_ids:
            await self._check_ids(referenced.ids, unless_unowned=referenced.item_ids)

    async def _check_models(self, models: list[str]) -> None:
        for model in models:
            if not self._allows(model):
                raise self._model_refusal(f"the model {model[:200]!r} is not allowed")
            if model.startswith(FINE_TUNED):
                await self._check_ids((), unless_unowned=[model])

    def _allows(self, model: str) -> bool:
        return self._team.models is None or _matches(model, self._team.models)

    def _model_refusal(self, why: str) -> ProxyError:
        allowed = ", ".join(self._team.models or ["none"])
        return ProxyError(403, "model_not_allowed", f"{why}. The {self._name} may use: {allowed}")

    async def _check_ids(self, ids: Collection[str], unless_unowned: Collection[str] = ()) -> None:
        if forbidden := await self._forbidden_ids(ids, unless_unowned):
            # The error does not reveal whether the id exists.
            name = min(forbidden).removeprefix(ITEM)[:200]
            raise ProxyError(404, "not_found", f"the {self._name} has nothing stored under the id {name!r}")

    async def _forbidden_ids(self, ids: Collection[str], unless_unowned: Collection[str] = ()) -> set[str]:
        """Those of `ids` that this team does not own, and those of `unless_unowned` that another owns."""
        if self._owners is None:
            return set()
        named = (*ids, *unless_unowned)
        if len(named) > MAX_IDS or max(map(len, named), default=0) > MAX_ID_LENGTH:
            limits = f"{MAX_IDS} ids of up to {MAX_ID_LENGTH} characters"
            raise ProxyError(400, "invalid_request", f"a request may name at most {limits}")
        owners = await self._owners.of(ids)
        forbidden = [name for name, owner in owners.items() if owner != self._name]
        # A cached miss will do: a random id that had no owner is unlikely to become another team's.
        owners = await self._owners.of(unless_unowned, afresh=False)
        taken = [name for name, owner in owners.items() if owner and owner != self._name]
        # An id such as `msg_0` is reused, so its owner means nothing.
        forbidden += [name for name in taken if name.startswith(FINE_TUNED) or is_random(name)]
        return {name for name in forbidden if not _matches(name.removeprefix(ITEM), self._team.resources)}

    async def hidden(self, route: Route, ids: Collection[str]) -> set[str]:
        """Those of a list's entries that this team is not to see."""
        if route.name != "models":
            return await self._forbidden_ids(ids)
        fine_tuned = [model for model in ids if model.startswith(FINE_TUNED)]
        return {model for model in ids if not self._allows(model)} | await self._forbidden_ids((), fine_tuned)

    async def claim(self, created: CreatedIds) -> None:
        if self._owners:
            await self._owners.claim(self._name, created.lasting, created.transient)


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
