"""Library calls that reach other machines."""

from typing import TYPE_CHECKING

from policy.actions import unknowns
from policy.actions.code.values import Options, Sink, Value, as_text, unknown
from policy.actions.hosts import file_of, is_url
from policy.actions.http_deletes import are_small_records

if TYPE_CHECKING:
    from policy.actions.code.library import Library


def request(library: "Library", arguments: list[Value], options: Options) -> Value:
    step = library.connection = library.new_step("network")
    texts = [each for each in (*arguments[:2], options.get("url")) if isinstance(each, str)]
    settings = arguments[0] if isinstance(arguments[0], dict) else options
    address = next((text for text in texts if is_url(text)), settings.get("hostname") or settings.get("host"))
    address = as_text(address or arguments[0])
    if unknowns.DOWNLOADED in address and unknowns.are_all(address):  # A request that was built just before.
        library.trace.steps.pop()
        return unknowns.DOWNLOADED
    if path := file_of(address):
        return library.shell.read(step, path)
    library.trace.connect(step, address)
    body = [library.exposed(value) for name, value in options.items() if name not in ("headers", "auth")]
    body += [library.exposed(value) for value in arguments if not isinstance(value, dict) or value != options]
    library.trace.send(step, unknown(*body) + "".join(each for each in body if isinstance(each, str)))
    methods = (library.name[-6:].upper(), as_text(options.get("method")).upper(), *texts[:1])
    if "DELETE" in methods and not are_small_records([address]):
        step.add_trait("http-delete")
    if library.name.endswith("urlretrieve") and arguments[1:]:
        library.shell.write(step, as_text(arguments[1]), unknowns.DOWNLOADED)
    return unknowns.DOWNLOADED


def maybe_request(library: "Library", arguments: list[Value], options: Options) -> Value:
    if any(isinstance(each, str) and each.startswith(("http://", "https://")) for each in arguments[1:3]):
        return request(library, arguments[1:], options)
    if isinstance(arguments[0], dict) and arguments[1:]:
        return library.item(arguments[0], arguments[1])
    return unknown(*arguments)


def connect(library: "Library", arguments: list[Value], options: Options) -> Value:
    """A socket is given a host with a port. A database or a signal is not."""
    flat = [part for each in arguments for part in (each if isinstance(each, list) else [each])]
    flat += [options.get("port"), options.get("host")] if "user" not in options else []
    hosts = [each for each in flat if isinstance(each, str)]
    if not hosts or not any(isinstance(each, int) for each in flat):
        return unknown(*arguments)
    library.connection = library.new_step()
    library.trace.connect(library.connection, hosts[-1])
    return Sink(library.connection)


def attach(library: "Library", arguments: list[Value], options: Options) -> Value:
    library.has_shell = True
    return None


EFFECTS = {"request": request, "maybe-request": maybe_request, "connect": connect, "attach": attach}
