"""Finding keys in text, and masking them.

A mask is as long as its key. So JSON stays JSON, and masked fragments still join to the masked whole.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote

_QUOTE = r"""\\{0,7}["'`]"""
# A character of a key, which JSON or a URL may have escaped.
_ESCAPED = r"(?:\\{1,4}/|\\{1,4}u00(?:2[bdefBDEF]|3[0-9dD]|[46][1-9a-fA-F]|[57][0-9aA]|5[fF])|%(?:2[bdefBDEF]|3[dD]))"
_CHAR = rf"(?:[A-Za-z0-9_.~+/*-]|{_ESCAPED})"
_HAS_DIGIT = rf"(?={_CHAR}{{0,80}}?[\d*])"
_SPACE = r"(?:[ \t]|%20|\\{1,4}u0020)"
_GAP = r"(?:\s|\\{1,4}[nrt]){0,40}"
# What stands between a name and its value. In JSON only a quoted value is taken: a masked number is JSON no more.
_IS = (
    rf"(?:{_QUOTE},{_GAP}{_QUOTE}value{_QUOTE}: ?{_QUOTE}"  # a HAR file
    rf"|{_QUOTE}\]?{_GAP}(?::|=>?|,(?=\s*b?{_QUOTE}[^\"']{{8}})){_GAP}(?:\[{_GAP})?b?{_QUOTE}"
    rf"|(?::|%3a| ?=>?){_SPACE}{{0,40}}\[?(?:{_QUOTE})?)"
)
_SCHEME = rf"(?:bearer|basic|token|api-?key|key|dpop)(?:{_SPACE}|\+)+"


def _after(name: str, *befores: str) -> str:
    """`name` where one of `befores` leads up to it. A pattern that starts with plain text is found much faster."""
    return name + "(?:" + "|".join(f"(?<={before}{name})" for before in befores) + ")"


def _at_word_start(prefix: str) -> str:
    """An escaped line break or space ends a word too."""
    return rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%20{prefix})|(?<=\\u00..{prefix}))"


def _compiled(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.ASCII) for pattern in patterns]


# These are searched for in the text in lower case.
_PLACES = _compiled(
    rf"authorization{_IS}(?:{_SCHEME}|{_HAS_DIGIT})({_CHAR}{{4,}}+=*)",
    rf"bearer(?:{_SPACE}|\+)+{_HAS_DIGIT}({_CHAR}{{8,}}+=*)",
    _after("key", "api-", "subscription-") + rf"{_IS}({_CHAR}{{4,}}+=*)",
    _after("key", "api", "api_", "secret_", "secret", "access_", "access", "auth-", "subscription_", "functions-")
    + rf"{_IS}{_HAS_DIGIT}({_CHAR}{{8,}}+=*)",
    # In a sentence, as in "Incorrect API key provided: …", or as an option of a command.
    _after("key", "api ", "api-", "api_", "invalid ", "incorrect ")
    + rf"(?: provided| is| was)?:? +(?:{_QUOTE})?{_HAS_DIGIT}({_CHAR}{{11,}}[A-Za-z0-9*]=*)",
    _after("key", "[?&]", "[?&]api", "[?&]api[_-]", r"\\u0026", r"\\u0026api", "&amp;") + rf"=({_CHAR}{{8,}}+=*)",
    _after("token", "[?&]", r"\\u0026", "&amp;") + rf"=({_CHAR}{{8,}}+=*)",
    _after("token", "api[_-]", "access[_-]", "access", "auth[_-]", "auth", "security-", "session_", "refresh_")
    + rf"{_IS}{_HAS_DIGIT}({_CHAR}{{8,}}+=*)",
    _after("secret", "client_", "api_", "[?&]") + rf"{_IS}{_HAS_DIGIT}({_CHAR}{{8,}}+=*)",
    r"://[^\s/:@\"'\\]{0,80}:([^\s/@\"'\\]{1,200})@",
)
_MAKERS = (
    *("sk-", "csk-", "sk_", "gsk_", "nvapi-", "xai-", "hf_", "AIza", "pplx-", "fw_", "tgp_v1_", "cpk_", "r8_"),
    *("ghp_", "gho_", "ghu_", "github_pat_", r"ya29\.", "ABSK", "bedrock-api-key-"),
)
# These depend on case: variables of the environment, and keys that show their maker.
_SHAPES = _compiled(
    rf"_(?:KEY|TOKEN|SECRET){_IS}{_HAS_DIGIT}({_CHAR}{{8,}}+=*)",
    *(rf"{_at_word_start(maker)}(?=[\w-]{{0,80}}[\dA-Z*])((?:[\w*-]|{_ESCAPED}){{16,}}+)" for maker in _MAKERS),
    _at_word_start("eyJ") + r"([\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}+)",  # a JSON Web Token
)
_SCRAP = 6  # characters
_MOST = 50  # keys that are also looked for away from the place that gave them away


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES:
        yield from (match.span(1) for match in shape.finditer(text))
    lowered = text.encode("ascii", "replace").lower().decode()  # unlike `str.lower`, this keeps the length
    for place in _PLACES:
        yield from (match.span(1) for match in place.finditer(lowered))


def find_keys(texts: Iterable[str]) -> list[str]:
    """The keys that their place or their prefix gives away. If there are none, `mask` would change nothing."""
    spellings: dict[str, None] = {}
    for text in texts:
        spellings.update(dict.fromkeys(text[start:end] for start, end in _spans(text)))
    keys = dict.fromkeys(map(_unescaped, spellings))
    return sorted(keys, key=_is_ordinary)[:_MOST]


def _unescaped(spelling: str) -> str:
    plain = re.sub(r"\\+u00(..)", lambda escape: chr(int(escape[1], 16)), spelling)
    return unquote(plain.replace("\\", "")).rstrip(".")


def _is_ordinary(key: str) -> bool:
    """A short key, a word or a number is masked only in its place, as elsewhere it means something else."""
    return len(key) < 8 or key.isdigit() or (key.isalpha() and len(key) < 16)


def mask(text: str, keys: Iterable[str] = ()) -> str:
    """Mask the keys that the text gives away, and the given ones wherever and however they are spelled."""
    parts, end = [], 0
    for start, stop in sorted(_spans(text)):
        if stop > end:
            start = max(start, end)
            parts += [text[end:start], "*" * (stop - start)]
            end = stop
    return mask_given("".join([*parts, text[end:]]), keys)


def are_all_findable(keys: Collection[str]) -> bool:
    """Whether `mask_given` is enough for a text in which `find_keys` found these."""
    return len(keys) < _MOST and not any(map(_is_ordinary, keys))


def mask_given(text: str, keys: Iterable[str]) -> str:
    has_escapes = any(escape in text for escape in ("\\/", "\\u00", "%", "\\\\", '\\"'))
    for key in sorted(keys, key=len, reverse=True):
        if _is_ordinary(key):
            continue
        text = text.replace(key, "*" * len(key))
        if has_escapes:
            for pattern in _spellings(key):
                text = re.sub(pattern, lambda match: "*" * len(match[0]), text)
    return text


def _spellings(key: str) -> list[str]:
    """Patterns for the key with any of its characters escaped: one for each way to write the first, for speed."""

    def ways(char: str) -> list[str]:
        code = f"(?i:{ord(char):02x})"
        found = [re.escape(char), rf"\\\\{{0,3}}u00{code}", f"%{code}"]
        if char in '/"\\':
            found.append(rf"\\\\{{0,6}}{re.escape(char)}")
        return found

    rest = "".join(f"(?:{'|'.join(ways(char))})" for char in key[1:])
    return [first + rest for first in ways(key[0])]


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
