"""The words of one command that hold a secret."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from policy.actions.budget import MAX_NAME
from policy.actions.programs.table import is_known, program_name, spec_of
from policy.actions.shell.located import Located
from proxy.detection import credentials
from proxy.detection.masking.names import is_written_out, may_be_secret, names_password, names_secret
from proxy.detection.masking.programs import NO_PASSWORDS, PROGRAMS, Program

Words = Sequence[Located]

VARIABLE = re.compile(r"\$\{?(\w++)\}?")
_is_option = re.compile(r"--?[A-Za-z][\w.-]*+").fullmatch
_is_keyword = re.compile(r"[A-Za-z][\w-]{1,63}+").fullmatch
_is_operand = re.compile(r"(?![-/\\]|\*$|\w:$)").match  # Not an option, a share, a drive or a prompt.
_is_bundle = re.compile(r"-(?![uh])[A-Za-z]{2,5}").fullmatch
_is_ports = re.compile(r"(?:[\d.]++:)*\d{1,5}(?:-\d++)?(?:/\w++)?").fullmatch
_takes_a_name = re.compile(r"-[\w-]*(?:name|path)").fullmatch
_user_and_password = re.compile(r"[^\s:%,]*+[:%,](?!//)(.+)").fullmatch
_connect_string = re.compile(r"(?:userid=)?\w++/([^\s@]++)").match
_prefixed = re.compile(r"pass:|[/-]([\w-]++):").match  # As OpenSSL and Windows programs write them.
_SETTING = re.compile(r"(?:^|(?<=[=&;,?:]))([\w.\[\]-]++)=(?!=)")
_NEXT_SETTING = re.compile(r"[&;,][\w. \[\]-]++=|;?$")
_SHELL_OPERATOR = re.compile(r"[\s;&|<>]|$")
_TAKE_ONE_SETTING = frozenset(
    {"-e", "--env", "--build-arg", "-var", "--data-urlencode", "-F", "export", "set"}
)
_USER_OPTIONS = frozenset({"-u", "-U", "--user", "--username", "-user", "-username", "--login", "/u", "/U"})
_takes_login = re.compile(r"-u|--(?:[a-z]++-)*(?:user|auth|creds|credentials?)").fullmatch
VALUE_OPTIONS = "--value --body --secret-string --secret-value --string-value"
_STORES = frozenset({"secret", "secrets", "secretsmanager", "SecureString"})
_STORING_VERBS = frozenset({"set", "put", "add", "create"})
_is_letters_and_digits = re.compile(r"(?=\S*?[A-Za-z])(?=\S*?\d)[^\s/=()]{6,}+").fullmatch
_SETTING_VERBS = frozenset({"set", "setx", "setenv", "config", "env", "modify"})
_PROSE = frozenset({"the", "a", "an", "is", "of", "for", "you", "this"})
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_MAX_PROGRAMS = 8  # In one command, such as `sudo docker exec db mysql`.


def secrets_in(words: Words) -> Iterator[Located]:
    """Parts of words. One may be a variable, such as `$P`, whose value is then the secret."""
    for program, start in _programs(words):
        yield from filter(_is_given, _by_table(program, words[start:]))
    yield from _by_name(words)
    if _names_a_secret(words):
        yield from filter(_could_be_given, _values_of(VALUE_OPTIONS, words))
    for own_words in _by_program(words):
        yield from _by_convention(own_words)


def reads_secret(words: Words) -> bool:
    """Whether the command takes a password on standard input."""
    if not _SHELLS.isdisjoint(words) and "-c" not in words:
        return False  # What a shell reads are commands, which a mask must never hide.
    for program, start in _programs(words):
        triggers = program.stdin.split()
        if any(
            trigger == "*" or _stands_for(word, trigger) for trigger in triggers for word in words[start:]
        ):
            return True
    stores_one = _names_a_secret(words) and not _STORING_VERBS.isdisjoint(words)
    return stores_one or "login" in words or any(map(_asks_for_stdin, words))


def _names_a_secret(words: Words) -> bool:
    """As `gh secret set` and `put-parameter --name db/password` do."""
    return any(
        word in _STORES or (word[:1] != "-" and names_password(str(word[-MAX_NAME:]))) for word in words
    )


def _asks_for_stdin(word: str) -> bool:
    """As `--password-stdin` and `--passphrase-fd 0` do."""
    name = re.sub(r"(?:-from)?-(?:stdin|fd)(?:=0)?$", "", word)
    return word.startswith("--") and name != word and names_secret(name)


def _name_of(word: str) -> str:
    return program_name(str(word[-MAX_NAME:]))


def _programs(words: Words) -> list[tuple[Program, int]]:
    """Any word may start a program, which sees through every wrapper, and through `RUN` in a Dockerfile."""
    found = [
        (program, at)
        for at, word in enumerate(words)
        if (program := PROGRAMS.get(_name_of(word), NO_PASSWORDS)) != NO_PASSWORDS
        and not (at and _takes_a_name(words[at - 1]))
    ]
    return found[:_MAX_PROGRAMS]


def _is_given(value: str) -> bool:
    return is_written_out(value) or VARIABLE.fullmatch(value) is not None


def _could_be_given(value: str) -> bool:
    return may_be_secret(value) or VARIABLE.fullmatch(value) is not None


def _stands_for(word: str, option: str) -> bool:
    """Also at the end of a bundle, as `-su` ends in `-u`."""
    return word == option or (len(option) == 2 and word[-1:] == option[1] and _is_bundle(word) is not None)


def _values_of(options: str, words: Words, *, joined_only: bool = False) -> Iterator[Located]:
    """The first value of each option. A later one belongs to another program, as in `sshpass ... ssh -p`."""
    for option in options.split():
        for at, word in enumerate(words):
            if word.startswith(f"{option}=" if option[1] == "-" else option) and word != option:
                yield word.part(len(option) + (word[len(option)] == "="))
                break
            if not joined_only and _stands_for(word, option):
                yield from (value for value in words[at + 1 : at + 2] if not _is_option(value))
                break


def _password_of(login: Located) -> Iterator[Located]:
    if found := _user_and_password(login):
        yield login.part(found.start(1))


def _by_table(program: Program, words: Words) -> Iterator[Located]:
    values = [*_values_of(program.options, words), *_values_of(program.joined, words, joined_only=True)]
    yield from (value for value in values if not (":" in value and _is_ports(value)))
    for login in _values_of(program.logins, words):
        yield from _password_of(login)
    if program.connect_string:
        yield from (word.part(*found.span(1)) for word in words[1:3] if (found := _connect_string(word)))
    for trigger, number in program.operands.items():
        at = next((at for at, word in enumerate(words) if _is_trigger(word, trigger)), len(words))
        operands = [word for word in words[at + 1 :] if _is_operand(word)]
        yield from operands[-1:] if number == "last" else operands[int(number) - 1 : int(number)]


def _is_trigger(word: str, trigger: str) -> bool:
    is_bundled = trigger[0] == "-" and _is_bundle(word) is not None and trigger[1] in word
    return trigger in ("*", word.lower()) or is_bundled


def _by_name(words: Words) -> Iterator[Located]:
    """`--db-password x`, `PASS=x`, `/password:x` and `config set db.password x`, for any program."""
    takes_options = bool(words) and "local" not in spec_of(_name_of(words[0])).traits  # Not `grep` or `rm`.
    may_be_prose = not _PROSE.isdisjoint(map(str.lower, words))
    sets = False
    for at, word in enumerate(words):
        previous = words[at - 1] if at else ""
        if "=" in word:
            yield from filter(_could_be_given, _assigned(word, previous))
        if (prefix := _prefixed(word)) and names_password(prefix[1] or "pass"):
            yield from filter(_could_be_given, [word.part(prefix.end())])
        elif takes_options and _announces(previous, word):
            is_setting = not may_be_prose and (sets or _looks_like_setting(words, at))
            if is_setting or _is_option(previous):
                yield word
        sets = sets or previous.lower() in _SETTING_VERBS or word.lower() in _SETTING_VERBS


def _looks_like_setting(words: Words, at: int) -> bool:
    """As `reset-password x`, `password s3cret` and the whole line `requirepass x` do."""
    name, value = words[at - 1], words[at]
    if not (_is_keyword(name) and names_password(str(name))):
        return False
    is_whole_line = len(words) == 2 and name.islower() and not value.endswith((",", ":", "."))
    return "-" in name or is_whole_line or _is_letters_and_digits(value) is not None


def _announces(name: str, value: str) -> bool:
    if "=" in name or " " in name or not names_secret(str(name[-MAX_NAME:])):
        return False
    if name in ("--secret", "secret"):  # More often followed by the name of one.
        return "=" not in value and credentials.is_random(value)
    return _could_be_given(value)


def _assigned(word: Located, previous: str) -> Iterator[Located]:
    """The secrets in `a=b`, `--set=a=b`, `a=b&c=d` and `a=b;c=d`."""
    done = 0
    for setting in _SETTING.finditer(word):
        if setting.start() < done or not names_secret(setting[1][-MAX_NAME:]) or setting[1] == "--secret":
            continue
        # In `sh -c 'PASS=x reboot'` the word is a whole script, of which only the value may be masked.
        may_be_script = word.starts_quoted and previous not in _TAKE_ONE_SETTING
        ends = [_NEXT_SETTING, _SHELL_OPERATOR] if may_be_script else [_NEXT_SETTING]
        done = min(found.start() for end in ends if (found := end.search(word, setting.end())))
        if word[setting.end() : setting.end() + 1] not in "'\"":  # Quoted again: found one level down.
            yield word.part(setting.end(), done)


def _by_program(words: Words) -> Iterator[Words]:
    """Splits `sudo -u app mkdir -p x`, so that the options of two programs are not taken together."""
    start = 0
    for at, word in enumerate(words):
        is_value = at > 0 and (words[at - 1] in _USER_OPTIONS or words[at - 1] in ("-p", "-P", "-h"))
        if not is_value and word != "exec" and (is_known(word) or _name_of(word) in PROGRAMS):
            yield words[start:at]
            start = at
    yield words[start:]


def _by_convention(words: Words) -> Iterator[Located]:
    """Most programs that take `-u user` or `login` take the password as `-p`, or as `-u user:password`."""
    if len(words) < 3:
        return
    name = _name_of(words[0])
    is_exempt = name in PROGRAMS or "local" in spec_of(name).traits
    pairs = list(pairwise(words))
    has_user = any(option in _USER_OPTIONS and not _is_option(value) for option, value in pairs)
    if "login" in words or (has_user and not is_exempt):
        values = [value for option, value in pairs if option in ("-p", "-P", "/p", "/P")]
        yield from [value for value in values if _could_be_given(value) and not _is_ports(value)][:1]
    if is_exempt:
        return
    if any(word[:3].lower() == "/u:" for word in words):
        yield from (word.part(3) for word in words if word[:3].lower() == "/p:" and is_written_out(word[3:]))
    logins = [value for option, value in pairs if _takes_login(option)]
    logins += [
        word.part(word.find("=") + 1)
        for word in words
        if _takes_login(word.partition("=")[0]) and "=" in word
    ]
    for login in logins:
        yield from (each for each in _password_of(login) if _could_be_given(each) and not _is_ports(each))
