"""For each kind of key, a look-up from one value of a step to the rules whose patterns it meets."""

from collections import defaultdict
from fnmatch import fnmatchcase
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Protocol

from policy.actions import hosts
from policy.actions.globs import GlobSet, has_wildcard
from policy.actions.match.keys import name_in
from policy.actions.paths import emptied_folder
from policy.actions.step import Step

Rules = set[int] | frozenset[int]
NO_RULES: Rules = frozenset()


class Lookup(Protocol):
    def add(self, pattern: str, rule: int) -> None: ...

    def find(self, value: str, step: Step, surely: bool) -> Rules:
        """Unless `surely`, also the rules that the value may meet, as a wildcard or a whole folder may."""


class WordLookup:
    def __init__(self) -> None:
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._globs: list[tuple[str, int]] = []

    def add(self, pattern: str, rule: int) -> None:
        for choice in pattern.split("|"):
            if has_wildcard(choice):
                self._globs.append((choice, rule))
            else:
                self._exact[choice].add(rule)

    def find(self, value: str, step: Step, surely: bool) -> Rules:
        rules = self._exact.get(value, NO_RULES)
        if self._globs:
            rules = rules | {rule for glob, rule in self._globs if fnmatchcase(value, glob)}
        return rules


class PathLookup:
    def __init__(self) -> None:
        self._places: dict[str, set[int]] = defaultdict(set)
        self._globs: GlobSet[int] | None = None

    def add(self, pattern: str, rule: int) -> None:
        if place := name_in(pattern):
            self._places[place].add(rule)
        else:
            self._globs = self._globs or GlobSet()
            self._globs.add(pattern, rule)

    def find(self, value: str, step: Step, surely: bool) -> Rules:
        places = step.resolver.places(value)
        takes_all_below = not surely and step.removes_whole(value)
        if takes_all_below:
            places = places | step.resolver.places_below(value)
        rules: set[int] = set()
        for place in places:
            rules |= self._places.get(place, NO_RULES)
        if self._globs:
            spellings = step.resolver.spellings(value)
            rules |= self._globs.naming(spellings)
            if not surely and has_wildcard(value):
                rules |= self._globs.reached_by_wildcard(spellings)
            if takes_all_below:
                rules |= self._globs.below(step.resolver.spellings(emptied_folder(value)))
        return rules


class HostLookup:
    def __init__(self) -> None:
        self._exact: dict[str, set[int]] = defaultdict(set)  # Hosts, `<groups>` and `*.suffixes`.
        self._globs: list[tuple[str, int]] = []
        self._networks: dict[int, dict[IPv4Network | IPv6Network, set[int]]] = defaultdict(dict)

    def add(self, pattern: str, rule: int) -> None:
        if "/" in pattern:
            network = ip_network(pattern)
            self._networks[network.prefixlen].setdefault(network, set()).add(rule)
        elif has_wildcard(pattern.removeprefix("*.")):
            self._globs.append((pattern.lower(), rule))
        else:
            self._exact[hosts.normal_host(pattern)].add(rule)

    def find(self, value: str, step: Step, surely: bool) -> Rules:
        if surely and hosts.UNKNOWN in value:
            return set()
        labels = value.split(".")
        suffixes = (".".join(["*", *labels[start:]]) for start in range(1, len(labels)))
        rules = {rule for glob, rule in self._globs if fnmatchcase(value, glob)}
        for key in (value, *suffixes, *(f"<{group}>" for group in hosts.groups_of(value))):
            rules |= self._exact.get(key, NO_RULES)
        if self._networks and (address := hosts.parse_address(value)):
            for length, networks in self._networks.items():
                if length <= address.max_prefixlen:
                    rules |= networks.get(ip_network((address, length), strict=False), NO_RULES)
        return rules
