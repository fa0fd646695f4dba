"""Finding keys in text, and masking them.

A mask is as long as its key. So JSON stays JSON, and masked fragments still join to the masked whole.
"""

import re
from collections.abc import Iterable

_QUOTE = r"""\\{0,7}["']"""
_CHARS = r"[A-Za-z0-9_.~+/*-]"
# In JSON only a quoted value is taken, as a masked number or `null` would be JSON no more.
_IS = rf"(?:{_QUOTE}: ?b?{_QUOTE}|(?::| ?=) ?(?:{_QUOTE})?)"
_NO_WORD = rf"(?={_CHARS}{{0,80}}[\d*])"
_PLACES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"uthorization{_IS}(?:(?i:bearer|basic|token) +|{_NO_WORD})({_CHARS}{{4,}}+=*)",
        rf"earer +{_NO_WORD}({_CHARS}{{8,}}+=*)",
        rf"-[Kk]ey(?<=[Aa][Pp][Ii]-...){_IS}({_CHARS}{{4,}}+=*)",
        rf"(?:api_key|apiKey|secret_key|(?:api|access|auth)_token|_KEY|_TOKEN){_IS}{_NO_WORD}({_CHARS}{{8,}}+)",
        rf"key=(?<=[?&]key=)({_CHARS}{{8,}}+)",
        r"://[^\s/:@\"'\\]{0,80}:([^\s/@\"'\\]{1,200})@",
        # Keys that show their maker. They start a word, perhaps after an escaped line break.
        *(
            rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix}))(?=[\w-]{{0,80}}[\dA-Z*])([\w*-]{{16,}}+)"
            for prefix in ("sk-", "gsk_", "nvapi-", "xai-", "hf_", "AIza")
        ),
    )
]
_SCRAP = 6  # characters
_MOST = 50  # keys that are also looked for away from the place that gave them away


def find_keys(texts: Iterable[str]) -> list[str]:
    """The keys that their place or their prefix gives away. If there are none, `mask` would change nothing."""
    found: dict[str, None] = {}
    for text in texts:
        for place in _PLACES:
            found.update(dict.fromkeys(match[1] for match in place.finditer(text)))
    return sorted(found, key=_is_ordinary)[:_MOST]


def _is_ordinary(key: str) -> bool:
    """A short key, a word or a number is masked only in its place, as elsewhere it means something else."""
    return len(key) < 8 or key.isdigit() or (key.isalpha() and len(key) < 16)


def mask_scraps(text: str, keys: Iterable[str]) -> str:
    """Mask the parts of keys that are left where a short text quotes a longer one."""
    scraps = set()
    for key in keys:
        scraps |= {key[start : start + _SCRAP] for start in range(len(key) - _SCRAP + 1)}
    masked = list(text)
    for start in range(len(text)):
        scrap = text[start : start + _SCRAP]
        if scrap in scraps and not re.fullmatch(r"[a-z_-]+", scrap):
            masked[start : start + _SCRAP] = "*" * _SCRAP
    return "".join(masked)


def mask(text: str, keys: Iterable[str] = ()) -> str:
    for place in _PLACES:
        text = place.sub(lambda match: match[0].replace(match[1], "*" * len(match[1])), text)
    for key in sorted(keys, key=len, reverse=True):
        if not _is_ordinary(key):
            text = text.replace(key, "*" * len(key))
    return text
