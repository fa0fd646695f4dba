"""Strategies: how a stream groups tokens into deltas."""

import random
import re
from collections.abc import Iterable, Sequence

from workbench.errors import InputError
from workbench.trace import Token

DEFAULT_STRATEGIES = ("one", "special", "token", *(f"rand:{seed}:8" for seed in range(1, 6)))
_COUNT = "[1-9][0-9]{0,18}"
_SEED = f"(0|-?{_COUNT})"
_FORM = re.compile(f"one|special|token|rand:{_SEED}:{_COUNT}|char:{_SEED}|every:{_COUNT}|cuts:{_COUNT}(,{_COUNT})*")


def strategies_named(names: Iterable[str]) -> tuple[str, ...]:
    """Checked, completed and without repeats. No names means the default set."""
    names = [f"{name}:8" if re.fullmatch(r"rand:[^:]+", name) else name for name in names]
    for name in names:
        if not _FORM.fullmatch(name):
            known = "one, special, token, rand:SEED:MAX, char:SEED, every:N or cuts:3,7"
            raise InputError(f"Unknown chunking strategy {name!r}. Use {known}.")
    return tuple(dict.fromkeys(names)) or DEFAULT_STRATEGIES


def is_realistic(strategy: str, multi_token: bool = True) -> bool:
    """Whether a server can stream like this. None splits a token, and some never join two."""
    if strategy.startswith("char:"):
        return False
    return multi_token or re.fullmatch(r"token|every:1|rand:.+:1", strategy) is not None


def units(strategy: str, tokens: Sequence[Token]) -> Sequence[Token]:
    """What the strategy groups, and so what its trace counts: tokens, or characters for `char`."""
    if is_realistic(strategy):
        return tokens
    text = b"".join(token.data for token in tokens).decode(errors="replace")
    return [Token(char.encode()) for char in text]


def chunk_ends(strategy: str, tokens: Sequence[Token]) -> list[int]:
    """How many units have been fed after each chunk."""
    count = len(units(strategy, tokens))
    cuts: Iterable[int]
    match strategy.split(":"):
        case ["one"]:
            cuts = ()
        case ["token"] | ["char", "0"]:
            cuts = range(count)
        case ["special"]:
            specials = [at for at, token in enumerate(tokens) if token.kind == "special"]
            cuts = [*specials, *(at + 1 for at in specials)]
        case ["every", size]:
            cuts = range(0, count, int(size))
        case ["cuts", places]:
            cuts = map(int, places.split(","))
        case ["rand", seed, longest]:
            cuts = _random_cuts(count, int(seed), int(longest))
        case ["char", seed]:
            cuts = _random_cuts(count, int(seed), 8)
        case _:
            raise ValueError(f"unchecked strategy {strategy!r}")
    return sorted(cut for cut in {*cuts, count} if 0 < cut <= count)


def _random_cuts(count: int, seed: int, longest: int) -> list[int]:
    source, cuts = random.Random(seed), [0]
    while cuts[-1] < count:
        cuts.append(cuts[-1] + source.randint(1, longest))
    return cuts
