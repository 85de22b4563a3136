"""Turns a fuzzer's bytes into choices, and into damage to JSON that keeps it JSON."""

import copy
import json

ODD = [
    *(None, True, False, 0, 1, -1, 7, 2**70, 1.5, "", "0", "x", "a\nb", "\ud83d", "\0", "ann@example.com"),
    *([], [None], [[]], [{}], ["x"], [1], {}, {"a": 1}, {"type": []}, {"text": 1}, {"content": [{}]}),
]
DEEP = {"LISTS": ("[", "]"), "BLOCKS": ('[{"content":', "}]")}  # Too deep for Python to copy or write.
DEPTHS = (100, 300, 440, 480, 900, 970, 5000)


class Dice:
    """Each choice takes two bytes. Once they have run out, it is always the first."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def below(self, limit):
        self._at += 2
        return int.from_bytes(self._data[self._at - 2 : self._at]) % limit

    def pick(self, options):
        return options[self.below(len(options))]

    def pieces(self, data):
        cuts = sorted(self.below(len(data) + 1) for _ in range(self.below(8)))
        return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True) if a < b]


def places(value):
    """Every container with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(dice, value, spares):
    """A copy with values changed, dropped, repeated and moved. `spares` are places to borrow from."""
    value = json.loads(json.dumps(value))
    for _ in range(dice.pick([0, 1, 1, 1, 2, 2, 3, 6])):
        if not (own := list(places(value))):
            break
        holder, key = dice.pick(own)
        lender, lent = dice.pick(dice.pick([own, spares]))
        match dice.below(9):
            case 0 | 1:
                holder[key] = copy.deepcopy(dice.pick(ODD))
            case 2:
                del holder[key]
            case 3:
                holder[key] = copy.deepcopy(lender[lent])
            case 4:
                alike = [other[name] for other, name in own + spares if name == key]
                holder[key] = copy.deepcopy(dice.pick(alike))
            case 5 if isinstance(holder, dict):
                holder[str(lent)] = copy.deepcopy(dice.pick([lender[lent], dice.pick(ODD)]))
            case 6:
                holder[key] = f"{dice.pick(list(DEEP))}{dice.pick(DEPTHS)}"
            case _ if lists := [(other, name) for other, name in own if isinstance(other, list)]:
                items, at = dice.pick(lists)
                item = dice.pick([items.pop, lambda at, items=items: copy.deepcopy(items[at])])(at)
                if dice.below(3):
                    items.insert(dice.below(len(items) + 1), item)
    return value


def written(value):
    text = json.dumps(value)
    for name, (opening, closing) in DEEP.items():
        for depth in DEPTHS if name in text else ():
            text = text.replace(f'"{name}{depth}"', f"{opening * depth}0{closing * depth}")
    return text.encode()


def spliced(rng, samples):
    """One of `samples`, with parts of itself and of the others cut out, repeated and put in."""
    text = rng.choice(samples)
    for _ in range(rng.randrange(4)):
        other = rng.choice([text, rng.choice(samples)])
        start, at = rng.randrange(len(other) + 1), rng.randrange(len(text) + 1)
        piece = other[start : start + rng.choice([0, 1, 2, 5, 30])] * rng.choice([1, 1, 1, 2, 60])
        text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 4]) :]
    return text
