"""Where the keys in a text are. `redact.py` masks them.

A key gives itself away by its place, such as a header, a flag or a variable, or by its maker's prefix. The place
decides how far it reaches, so a key may hold any character. Text may be escaped as in JSON, several times over.
"""

import re
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from typing import Literal

Span = tuple[int, int]
Secrecy = Literal["sure", "maybe"] | None

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_UNSPEAKABLE = re.compile(r"[^aeiouy\d]{6}|^[^aeiouy\d]{4}.*[aeiouy]", re.IGNORECASE)
_SECRET_WORDS = {"authorization", "password", "passwd", "passphrase", "pgpassword", "secret", "apikey", "authtoken"}
# The words before `key` or `token` that settle what it is.
_OF_A_SECRET = {
    *("api", "access", "secret", "subscription", "private", "auth", "bearer", "refresh", "security", "license"),
    *("master", "account", "functions", "virtual", "signing", "encryption", "hf"),
}
_OF_NO_SECRET = {
    *("primary", "foreign", "sort", "partition", "cache", "public", "idempotency", "socket", "hot", "page"),
    *("next", "continuation", "bos", "eos", "eot", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end"),
    *("special", "max", "min", "first", "last", "per"),
}
_SCHEMES = {"bearer", "basic", "token", "digest", "key", "api-key", "apikey", "negotiate", "aws4-hmac-sha256"}
_MAKERS = (
    *("sk-", "csk-", "sk_", "gsk_", "nvapi-", "xai-", "hf_", "AIza", "pplx-", "fw_", "tgp_v1_", "cpk_", "r8_"),
    *("ghp_", "gho_", "ghu_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", r"ya29\.", "ABSK", "bedrock-api-key-"),
)

_QUOTE = r"""(?:(?:\\(?:\\\\){0,3})?"|\\{0,7}['`])"""
_SPACE = r"(?:[ \t\xa0]|%20|\\{1,4}u0020)"
_GAP = r"(?:\s|\\{1,4}[nrt]){0,40}"
# A value with no quotes ends at a space, at a quote that closes the text around it, or at a model's marker.
_BARE = (
    r"""(?:[^\s"'`\\<\0]|(?<=\w)["'`](?=\w)|\\++(?![nrt"'\s\0]|u00(?:0.|2[027]|3[cC])|$)"""
    r"""|<(?![/|｜\]]|\w+[>=]))++"""
)
_PARAMETER = r"""[\w.-]+=(?:\\*"\w[^"\\\n]*\\*"|[^\s,;="'\\][^\s,;"'\\]*)"""
_LONGEST_NAME = 80
_NAME_BEFORE = re.compile(r"(?:\\+[nrt]|\\+u[0-9a-f]{4}|%[0-9A-Fa-f]{2}|[^\w-])(?P<name>[\w-]*)\Z", re.ASCII)
_MARKUP = (r"</\w*key>(?:\s|\\+n)*<\w*value>", r'(?:\\*" string=\\*"true)?(?:\\*")?>', r':<\|\\*"\|>')  # of models
# What may stand between a name and its value.
_LINKS = (
    rf"(?P<har>{_QUOTE},{_GAP}{_QUOTE}value{_QUOTE}: ?)(?={_QUOTE})",
    rf"(?P<pair>{_QUOTE},{_GAP}b?)(?={_QUOTE}[^\"']{{8}})",
    rf"(?P<field>{_QUOTE}\]?{_GAP}(?::|=>?){_GAP}(?:\[{_GAP})?b?)(?={_QUOTE})",
    rf"(?P<markup>(?:{'|'.join(_MARKUP)})(?:\n|\\+n)?+(?! ))",
    r"(?P<tight>=|%3[dD]|\\{1,4}u003[dD])(?![=\s>])",
    rf"(?P<loose>(?:: \w+ )?{_SPACE}*+(?::=|=>?)(?!=)|:|%3[aA]){_SPACE}{{0,40}}\[?(?:b(?={_QUOTE}))?",
    r"(?P<words>(?: provided| is| was)?:? +)",
)
_ENDINGS = ("key", "token", "secret", "pass", "auth", "cookie", "sig", "credential")
_REFERENCE = re.compile(
    r"\$\{?[A-Z_][A-Z0-9_]*\}?|\$\{?[a-z_]+\}?|\$[({].*|\{.*\}|\{[{\w.(]+|\{\{.*|[A-Z_]+_(?:KEY|TOKEN|SECRET)|<.*>|\[[A-Z_]+\]|%\w+%|%s"
    r"|(?i:your[\W_].*)|[\W_]*",
    re.DOTALL,
)


@cache  # compiled on first use, so that `--help` is quick
def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text)


@lru_cache(maxsize=4096)
def secrecy(name: str, is_setting: bool = False) -> Secrecy:
    """What a name says of its value. A setting is a header, a flag, a URL's parameter or a shell's variable."""
    words = ["", "", *(word.lower() for word in _WORD.findall(name))]
    if words[-1] in ("id", "keys") and {"access", "api"} & {*words[-3:-1]} and {"key", "keys"} & {*words[-2:]}:
        return "sure"
    before, last = words[-2:]
    if last in _SECRET_WORDS:
        return "sure"
    if last not in ("key", "token"):
        is_secret = last in ("auth", "cookie", "sig", "signature", "credential", "credentials", "pass")
        return "maybe" if is_secret and is_setting else None
    if before in _OF_NO_SECRET:
        return None
    if before in _OF_A_SECRET or (is_setting and (last == "token" or name.lower().startswith("x-"))):
        return "sure"
    return "maybe" if is_setting or last == "token" or name.isupper() else None


def is_words(text: str) -> bool:
    """Whether it reads as a name that a person chose, such as `searchModelsByTask` or `create_ipv4_rule`."""
    words = _WORD.findall(re.sub(r"(?<=[_.-])v\d+\b", "", text))
    if re.search(r"\d{5}|[^\w\s.:/-]", text):
        return False
    if any(len(word) > 15 or _UNSPEAKABLE.search(word) for word in words):
        return False
    least = 4.5 if re.search("[A-Za-z0-9]{30}", text) else 3.2  # letters in a word, on average
    odd = sum(not re.search("(?i)[aeiouy]", word) for word in words)
    return odd <= max(1, (len(words) + 1) // 3) and (len(words) < 4 or len(text) >= least * len(words))


def _is_code(value: str) -> bool:
    """Whether a value reads as a word, a number or an expression. `hunter2` does not, and `config.key_v2` does."""
    head = re.match(r"[A-Za-z_][\w.]*(?=[(\[,;)]|$)", value)
    text = head[0] if head else value
    if head and "." in text and value.startswith("(", head.end()):
        return True
    if not head and re.fullmatch(r"-?[\d.]{1,11}", value):
        return True
    return is_words(text) and not (text.isalnum() and not text.isalpha())


def is_secret(name: str, value: str, is_setting: bool = False, is_literal: bool = True) -> bool:
    """Whether the value under that name is a key. One that is not `is_literal` may be a program's variable."""
    kind = secrecy(name, is_setting)
    if kind is None or _REFERENCE.fullmatch(value) or value.lower() in ("none", "null", "true", "false"):
        return False
    if kind == "sure":
        return is_literal or not _is_code(value)
    if is_setting or name.isupper():
        return len(value) >= 8 and not _is_code(value)
    return any(not is_words(run) for run in re.findall(r"[A-Za-z0-9]{12,}", value))


def credential_spans(name: str, value: str) -> Iterator[Span]:
    """The secret parts of a whole value, which leaves out an `Authorization` header's scheme and a cookie's name."""
    if name.lower().endswith("cookie"):
        cookies = re.finditer(r"=([^\s;]{8,})", value)
        yield from (cookie.span(1) for cookie in cookies if not _is_code(cookie[1]))
        return
    scheme = _pattern(rf"([A-Za-z][\w-]{{1,23}})(?:{_SPACE}|\+)+(?=\S)").match(value)
    is_header = name.lower().endswith(("authorization", "auth"))
    has_scheme = scheme and (scheme[1].lower() in _SCHEMES or (is_header and _is_code(scheme[1])))
    start = scheme.end() if scheme and has_scheme else 0
    if is_header and not has_scheme and _is_code(value):  # as in `"authorization": "pending"`
        return
    if not _REFERENCE.fullmatch(value[start:]):
        yield start, len(value)


def key_spans(text: str, names: Collection[str] = ()) -> Iterator[Span]:
    """The keys that the text gives away. Spans may overlap. No prefix makes a key of one of the tools' `names`."""
    for found in _shaped(text):
        if not any(found[0] in name for name in names):
            yield found.span(1)
    lowered = text.encode("ascii", "replace").lower().decode()  # unlike `str.lower`, this keeps the length
    yield from _in_commands(text, lowered)
    # A pattern that starts with plain text is found many times faster, so each ending gets its own.
    for ending in _ENDINGS:
        if ending in lowered:
            for found in _pattern(ending + r"""(?!": ?"[^"\\]{0,2}")[a-z]{0,9}(?:_?id)?(?![\w-])""").finditer(lowered):
                yield from _after_name(text, found.start(), found.end())


def _shaped(text: str) -> Iterator[re.Match[str]]:
    for maker in _MAKERS:
        if maker.replace("\\", "") in text:
            body = r"((?:[\w*-]|\\+u00(?:2[adAD]|3\d|[46][1-9a-fA-F]|[57][\daA]|5[fF])){16,}+)"
            for found in _pattern(f"(?a){_at_word_start(maker)}{body}").finditer(text):
                if not is_words(found[1]) and not re.fullmatch("[a-z_-]+_[a-z_-]+", found[1]):
                    yield found
    for pattern in (
        _at_word_start("eyJ") + r"([\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}+)",  # a JSON Web Token
        *(_at_word_start(kind) + r"([A-Z0-9]{16})\b" for kind in ("AKIA", "ASIA")),  # the id of an AWS key
        r"PRIVATE KEY-----(?:\s|\\+[nr])+((?:[A-Za-z0-9+/=]{2,}+(?:\s|\\+[nr/])*+)++)",
    ):
        yield from _pattern(pattern).finditer(text)


def _at_word_start(prefix: str) -> str:
    """An escaped line break or space ends a word too."""
    return rf"{prefix}(?:(?<![A-Za-z0-9_]{prefix})|(?<=\\[nrt]{prefix})|(?<=%20{prefix})|(?<=\\u00..{prefix}))"


def _in_commands(text: str, lowered: str) -> Iterator[Span]:
    """The places that have no name: a URL's password, curl's user, and a scheme on its own."""
    for found in _pattern(r"""://[^\s/:@"'\\\0]{0,80}:([^\s/"'\\\0]{1,200})@""").finditer(text):
        if not _REFERENCE.fullmatch(found[1]):
            yield found.span(1)
    for found in _pattern(r"-u(?:(?<=\s-u) *|(?<=\s--u)ser[ =]+)").finditer(text) if "curl" in lowered else ():
        start, end, _ = _value_at(text, found.end())
        user, colon, password = text[start:end].partition(":")
        # Some APIs take the key as the user, with no password.
        span = (end - len(password), end) if password else (start, start + len(user))
        is_curl = "curl" in lowered[max(start - 4000, 0) : start]
        if is_curl and (colon or text.startswith(":", end)) and not _REFERENCE.fullmatch(text[slice(*span)]):
            yield span
    for found in _pattern(rf"bearer(?:{_SPACE}|\+)+").finditer(lowered):
        start, end, _ = _value_at(text, found.end())
        if is_secret("bearer_key", text[start:end], is_literal=False) and end - start >= 8:
            yield start, end


def _after_name(text: str, ending: int, name_end: int) -> Iterator[Span]:
    link = _pattern("|".join(_LINKS)).match(text, name_end)
    if not link:
        return
    before = " " + text[max(ending - _LONGEST_NAME, 0) : ending]
    found = _NAME_BEFORE.search(before)
    assert found
    name, before = found["name"] + text[ending:name_end], before[: found.start("name")]
    if link.lastgroup == "pair" and not _pattern(rf"[(\[]{_GAP}b?{_QUOTE}$").search(before):
        return  # two items of a longer list
    is_flag, is_header = name.startswith("--"), "-" in name or name.lower() in ("authorization", "cookie")
    if link.lastgroup == "words":
        yield from _after_flag(text, name, link.end()) if is_flag else _in_sentence(text, before + name, link.end())
        return
    if link.lastgroup == "markup" and not before.endswith(("<", ">", "{", ",", "parameter=", '"')):
        return
    in_url = before.endswith(("?", "&", "&amp;", "u0026", "%26", "%3F"))
    is_assigned = link.lastgroup == "tight" and (in_url or name.isupper() or name in ("Signature", "Credential"))
    is_setting = is_flag or is_header or is_assigned
    if not secrecy(name, is_setting):
        return
    start, end, is_quoted = _value_at(text, link.end())
    if in_url:
        end = start + len(re.split(r"[&#]|\\+u0026|%26", text[start:end], maxsplit=1)[0])
    elif link.lastgroup == "markup":
        start = link.end()
        end = start + len(_pattern(r"[<\n\0]|\\+(?:n|u003[cC])|\\*\"").split(text[start : start + 4096], 1)[0])
    elif is_header and not is_quoted:
        end = _end_of_header(text, start, end)
    is_literal = link.lastgroup != "pair" and (is_setting or is_quoted or link.lastgroup == "markup")
    if is_secret(name, text[start:end], is_setting, is_literal):
        yield from ((start + left, start + right) for left, right in credential_spans(name, text[start:end]))


def _value_at(text: str, start: int) -> tuple[int, int, bool]:
    """Where the value that begins here starts and ends, and whether it is in quotes."""
    quote = _pattern(_QUOTE).match(text, start)
    if quote:
        start, closer = quote.end(), re.escape(quote[0])
        if _pattern(r"\s|[,)}\]]|[:;+](?:\s|$)|\\+n").match(text, start):
            return start, start, False  # the quote closes the text that held the name
        backslash = r"\\" * len(quote[0])  # at the depth of this quote
        ends_json_string = r'"\s*[,:}\]]'  # which may stand around it
        char = rf"{backslash}(?:{backslash}|{closer})|[^\n\0]"
        inside = rf"(?:(?!{closer}|{ends_json_string})(?:{char})){{0,4096}}+(?={closer}|\0|\Z)"
        if value := _pattern(inside).match(text, start):
            return start, value.end(), True
    bare = _pattern(_BARE).match(text, start)
    return start, start + len(bare[0].rstrip(".,;:)]}")) if bare else start, False


def _end_of_header(text: str, start: int, end: int) -> int:
    """A scheme is followed by its key, or by a list of parameters. Other words may be a log's own."""
    first = text[start:end]
    if text[end : end + 1] in (" ", "\xa0") and (first.lower() in _SCHEMES or _is_code(first)):
        left, right, _ = _value_at(text, end + 1)
        if first.lower() in _SCHEMES or not _is_code(text[left:right]):
            start, end = left, right
    parameters = _pattern(rf"{_PARAMETER}(?:[,;] ?{_PARAMETER})*").match(text, start)
    return max(parameters.end(), end) if parameters else end


def _after_flag(text: str, name: str, start: int) -> Iterator[Span]:
    """A flag may take several keys. Past the first, a plain word is taken for the sentence around the command."""
    is_first = True
    while True:
        left, right, is_quoted = _value_at(text, start)
        value = text[left:right]
        if value.startswith("--") or not is_secret(name, value, True, is_first and not value.isalpha()):
            return
        yield left, right
        space = _pattern(rf"(?:{_QUOTE})? +(?!-)" if is_quoted else " +(?!-)").match(text, right)
        if not space:
            return
        start, is_first = space.end(), False


def _in_sentence(text: str, lead: str, start: int) -> Iterator[Span]:
    """As in "Incorrect API key provided: …"."""
    if re.search(r"(?i)(api[ _-]|invalid |incorrect )(key|token)$", lead):
        start, end, _ = _value_at(text, start)
        if end - start >= 12 and is_secret("api_key", text[start:end], is_literal=False):
            yield start, end
