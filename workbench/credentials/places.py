"""Where a text gives a key away: by its place, such as a header, a flag or a variable, or by its maker's prefix.

The place decides how far a key reaches, so it may hold any character. Text may be escaped as in JSON, many times over.
"""

import re
from collections.abc import Collection, Iterator
from functools import cache

from workbench.credentials.names import MENTIONS_A_KEY, is_code, is_random, is_reference, is_secret, is_words, secrecy

Span = tuple[int, int]

_SCHEMES = {"bearer", "basic", "token", "digest", "key", "api-key", "apikey", "negotiate", "aws4-hmac-sha256"}
_MAKERS = (
    *("sk-", "csk-", "sk_", "gsk_", "nvapi-", "xai-", "hf_", "AIza", "pplx-", "fw_", "tgp_v1_", "cpk_", "r8_"),
    *("ghp_", "gho_", "ghu_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "dckr_pat_", "npm_", "pypi-"),
    *("ya29.", "hvs.", "ABSK", "bedrock-api-key-"),
)
# For a program, its option that takes a password.
_OPTIONS = {
    "curl": r"(?:-[a-zA-Z]{0,4}[uU] *|--(?:proxy-)?user[ =]+)",
    "mysql": r"-p(?=\S)",
    "sshpass": "-p *",
    "docker login": "-p +",
}
_ENDINGS = ("key", "token", "secret", "pass", "pwd", "auth", "cookie", "sig", "credential")  # of a secret's name
_LONGEST_NAME, _LONGEST_VALUE = 80, 16384

_QUOTE = r"""(?:(?:\\(?:\\\\){0,3})?"|\\{0,7}['`])"""
_SPACE = r"(?:[ \t\xa0]|%20|\\{1,4}u0020)"
_NEWLINE = r"(?:\n|\\{1,4}n)"
_GAP = r"(?:\s|\\{1,4}[nrt]){0,40}"
# A value with no quotes ends at a space, the next assignment, a model's marker, or a quote that closes the text.
_IN_A_BARE_VALUE = (
    r"""[^\s"'`“”\\<\0,;&]""",
    r"[,;&](?![\w.]{1,40}=[^=\s])",
    r"<(?![/|｜\]]|\w{1,40}[>=])",
    r"""(?<=\w)["'`](?=\w)""",
    r"""\\++(?![nrt"'\s\0]|u00(?:0.|2[027]|3[cC])|$)""",
)
_AFTER_A_STRING = r"[\s)}\]]|[,:;+](?!\w)|[,:](?:\d[\d.eE+-]*|null|true|false)[,}\]]|\\+n"
_PARAMETER = r"""[\w.-]+=(?:\\*"\w[^"\\\n]*\\*"|[^\s,;="'\\][^\s,;"'\\]*)"""
_MARKUP = (r"</\w*key>(?:\s|\\+n)*<\w*value>", r'(?:\\*" string=\\*"true)?(?:\\*")?>', r':<\|\\*"\|>')  # of models
# What may stand between a name and its value.
_LINKS = (
    rf"(?P<entry>(?:{_QUOTE},{_GAP}{_QUOTE}value{_QUOTE}|{_NEWLINE} +value): ?|: [>|]-?{_NEWLINE} +)",  # HAR or YAML
    rf"(?P<default>{_QUOTE}: ?\{{[^{{}}]{{0,300}}?{_QUOTE}(?:default|const){_QUOTE}: ?)(?={_QUOTE})",  # in a schema
    rf"(?P<pair>{_QUOTE},{_GAP}b?)(?={_QUOTE}[^\"']{{8}})",
    rf"(?P<field>{_QUOTE}\]?{_GAP}(?::|=>?){_GAP}(?:\[{_GAP})?b?)(?={_QUOTE})",
    rf"{_QUOTE}: ?(?P<number>\d{{6,}})(?=[\s,}}])",
    rf"(?P<markup>(?:{'|'.join(_MARKUP)}){_NEWLINE}?+(?![ `]))",
    r"(?P<tight>=|%3[dD]|\\{1,4}u003[dD])(?![=\s>])",
    rf"(?P<loose>(?:: \w+ )?{_SPACE}*+(?::=|=>?)(?!=)|:|%3[aA]){_SPACE}{{0,40}}\[?(?:b(?={_QUOTE}))?",
    r"(?P<words>(?: provided| is| was)?:? +)",
)

_pattern = cache(re.compile)  # on first use, so that `--help` is quick


def key_spans(text: str, names: Collection[str] = ()) -> Iterator[Span]:
    """Spans may overlap. No prefix makes a key of one of the tools' `names`."""
    yield from (found.span(1) for found in _by_shape(text) if found[0] not in names)
    lowered = text.encode("ascii", "replace").lower().decode()  # unlike `str.lower`, this keeps the length
    yield from _without_a_name(text, lowered)
    # A pattern that starts with plain text is found many times faster, so each ending gets its own.
    for ending in (ending for ending in _ENDINGS if ending in lowered):
        name = _pattern(ending + r"""(?!": ?"[^"\\]{0,2}")[a-z]{0,9}(?:_[a-z0-9]{1,9})?(?![\w-])""")
        at = 0
        while found := name.search(lowered, at):
            spans, at = _after_name(text, found.start(), found.end())
            yield from spans


def secret_parts(name: str, value: str) -> Iterator[Span]:
    """Of a whole value. That leaves out an `Authorization` header's scheme, and the names of cookies."""
    if name.lower().endswith("cookie"):
        yield from (cookie.span(1) for cookie in re.finditer(r"=([^\s;]{8,})", value) if not is_code(cookie[1]))
        return
    is_header = name.lower().endswith(("authorization", "auth"))
    scheme = _pattern(rf"([A-Za-z][\w-]{{1,23}})(?:{_SPACE}|\+)+(?=\S)").match(value)
    if scheme and (scheme[1].lower() in _SCHEMES or (is_header and is_words(scheme[1]))):
        if not is_reference(value[scheme.end() :]):
            yield scheme.end(), len(value)
    elif not (is_header and is_code(value.strip()) and len(value) < 12):  # as in `"authorization": "pending"`
        yield 0, len(value)


def _by_shape(text: str) -> Iterator[re.Match[str]]:
    body = r"((?:[\w*-]|\\+u00(?:2[adAD]|3\d|[46][1-9a-fA-F]|[57][\daA]|5[fF])){16,}+)"
    for maker in (maker for maker in _MAKERS if maker in text):
        for found in _pattern(f"(?a){_at_word_start(maker)}{body}").finditer(text):
            is_a_name = is_words(found[1]) or re.fullmatch("[a-z-]*_[a-z_-]*", found[1])
            is_a_chosen_key = maker == "sk-" and MENTIONS_A_KEY.search(found[1])  # for a proxy of one's own
            if is_a_chosen_key or not is_a_name:
                yield found
    for shape in _shapes():
        yield from shape.finditer(text)


@cache
def _shapes() -> list[re.Pattern[str]]:
    shapes = (
        _at_word_start("eyJ") + r"([\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]{10,}+)",  # a JSON Web Token
        *(_at_word_start(kind) + r"([A-Z0-9]{16})\b" for kind in ("AKIA", "ASIA")),  # the id of an AWS key
        r"PRIVATE KEY-----(?:\s|\\+[nr])+((?:[A-Za-z0-9+/=]++(?:\s|\\+[nr/])*+)++)",
        r"hooks\.slack\.com/services/\w+/\w+/(\w{16,})",
    )
    return [re.compile(shape) for shape in shapes]


def _at_word_start(prefix: str) -> str:
    """An escaped line break or space ends a word too."""
    prefix = re.escape(prefix)
    return rf"{prefix}(?:(?<![A-Za-z0-9_]{prefix})|(?<=\\[nrt]{prefix})|(?<=%20{prefix})|(?<=\\u00..{prefix}))"


def _without_a_name(text: str, lowered: str) -> Iterator[Span]:
    """A URL's password, a program's short option, and a scheme on its own."""
    for found in _pattern(r"""://([^\s/:@"'\\\0]{0,200})(?::([^\s/"'\\\0]{1,200}))?@""").finditer(text):
        is_web = text.endswith(("http", "https"), 0, found.start())  # where a token may stand as the user
        if not is_reference(found[2] or found[1]) and (found[2] or (is_web and is_random(found[1], 16))):
            yield found.span(2 if found[2] else 1)
    for program, option in _OPTIONS.items():
        if program in text:
            yield from _of_an_option(text, program, option)
    at = 0
    while bearer := _pattern(rf"bearer(?:{_SPACE}|\+)+").search(lowered, at):
        start, at, _ = _value_at(text, bearer.end())
        value = text[start:at]
        is_prose = is_words(value) and not re.search(r"\d", value)  # as in "bearer token-based"
        if len(value) >= 8 and not is_prose and is_secret("bearer_key", value, is_literal=False):
            yield start, at


def _of_an_option(text: str, program: str, option: str) -> Iterator[Span]:
    for found in _pattern(f" {option}").finditer(text):
        command = re.split(r"[|;&\0]|(?<!\\)\n", text[max(found.start() - 4000, 0) : found.start()])[-1]
        start, end, _ = _value_at(text, found.end())
        if program == "curl":  # it takes USER:PASSWORD, and some APIs take their key as the user
            user, colon, password = text[start:end].partition(":")
            start, end = (end - len(password), end) if password else (start, start + len(user))
            if not (colon or text.startswith(":", end)) or "curl" not in text[max(start - 4000, 0) : start]:
                continue
        elif program not in command:
            continue
        if not is_reference(text[start:end]):
            yield start, end


def _after_name(text: str, ending: int, name_end: int) -> tuple[list[Span], int]:
    """The keys under the name that ends here, and where the search for names goes on."""
    link = _pattern("|".join(_LINKS)).match(text, name_end)
    if not link:
        return [], name_end
    before, name = _name_before(text, ending, name_end)
    kind, is_flag = link.lastgroup, name.startswith("--")
    if kind == "words":
        return _after_flag(text, name, link.end()) if is_flag else _in_a_sentence(text, name, before, link), name_end
    if kind == "number":
        return [link.span(kind)] if "pass" in name.lower() and secrecy(name) else [], name_end
    if kind == "pair" and not is_flag and not _pattern(rf"[(\[]{_GAP}b?{_QUOTE}$").search(before):
        return [], name_end  # two items of a longer list
    if kind == "markup" and not _pattern(r'(?:[<>{,]|parameter=|name=\\*")$').search(before):
        return [], name_end

    is_header = kind != "markup" and ("-" in name or name.lower() in ("authorization", "cookie"))
    in_url = before.endswith(("?", "&", "&amp;", "u0026", "%26", "%3F"))
    is_assigned = kind == "tight" and (in_url or name[0].isupper())
    is_setting = is_header or is_assigned or kind == "entry"
    names_quote = _pattern(_QUOTE).match(link[0])
    is_alike = bool(names_quote and text.startswith(names_quote[0], link.end()))  # and so at the same depth of JSON
    start, end, is_quoted = _value_at(text, link.end(), surely_opens=is_alike and kind != "pair")
    is_literal = kind != "pair" and (is_setting or is_quoted or kind == "markup")
    if in_url:
        end = start + len(re.split(r"[&#]|\\+u0026|%26", text[start:end], maxsplit=1)[0])
    elif kind == "markup":
        start, end = link.end(), _end_of_line(text, link.end(), '[<"]|\\\\+"|\\\\+u003[cC]')
    elif is_header and not is_quoted:
        end = _end_of_header(text, start, end)
    elif link[0].startswith(":") and not is_literal and _pattern(rf"(?:^|\0|{_NEWLINE})[ -]*$").search(before):
        # A line of YAML, unless it is a parameter's type or description.
        line_end = _end_of_line(text, start, r' #|\\*"|</')
        line = text[start:line_end]
        if re.fullmatch(r"[a-z][\w .-]*|\w{6,}", line) and not MENTIONS_A_KEY.search(line):
            end, is_literal = line_end, True

    value = text[start:end]
    is_another_name = kind == "pair" and is_words(value)
    is_expression = kind == "loose" and not is_quoted and bool(re.match(r"[\w.]*[(\[]|\{\*", value)) and is_code(value)
    if is_another_name or is_expression or not is_secret(name, value, is_setting, is_literal):
        return [], end if end - start > 256 else name_end  # so that a long value is read once
    return [(start + left, start + right) for left, right in secret_parts(name, value)], max(end, name_end)


def _name_before(text: str, ending: int, name_end: int) -> tuple[str, str]:
    """What leads up to the whole name, and that name."""
    before = "\0" + text[max(ending - _LONGEST_NAME, 0) : ending]
    found = _pattern(r"(?a)(?:\\+[nrt]|\\+u[0-9a-f]{4}|%[0-9A-Fa-f]{2}|[^\w-])((?:(?i:api) )?[\w-]*)\Z").search(before)
    assert found
    return before[: found.start(1)], found[1] + text[ending:name_end]


def _value_at(text: str, start: int, surely_opens: bool = False) -> tuple[int, int, bool]:
    """Where the value that begins here starts and ends, and whether it is in quotes."""
    quote = _pattern(_QUOTE).match(text, start)
    if quote:
        start, closer = quote.end(), re.escape(quote[0])
        # As in `input("Password:")`, the quote may close the text that holds the name.
        if not surely_opens and _pattern(_AFTER_A_STRING).match(text, start):
            return start, start, False
        backslash = r"\\" * len(quote[0])  # at the depth of this quote
        ends_json_string = r'"\s*[,:}\]]'  # which may stand around it
        char = rf"{backslash}(?:{backslash}|{closer})|[^\n\0]"
        inside = rf"(?:(?!{closer}|{ends_json_string})(?:{char})){{0,{_LONGEST_VALUE}}}+(?={closer}|\0|\Z)"
        if value := _pattern(inside).match(text, start):
            return start, value.end(), True
    bare = _pattern(f"(?:{'|'.join(_IN_A_BARE_VALUE)})*+").match(text, start)
    assert bare
    return start, start + len(bare[0].rstrip(".,;:)]}")), False


def _end_of_line(text: str, start: int, or_else: str) -> int:
    limit = min(start + _LONGEST_VALUE, len(text))
    end = _pattern(rf"[\r\n\0]|(?<!\\)(?:\\++[nr]|{or_else})").search(text, start, limit)
    return end.start() if end else limit


def _end_of_header(text: str, start: int, end: int) -> int:
    """A scheme is followed by its key, or by a list of parameters. Other words may be a log's own."""
    first = text[start:end]
    if text[end : end + 1] in (" ", "\xa0") and (first.lower() in _SCHEMES or is_words(first)):
        left, right, _ = _value_at(text, end + 1)
        if first.lower() in _SCHEMES or not (is_code(text[left:right]) or is_words(text[left:right])):
            start, end = left, right
    parameters = _pattern(rf"{_PARAMETER}(?:[,;] ?{_PARAMETER})*").match(text, start)
    return max(parameters.end(), end) if parameters else end


def _after_flag(text: str, name: str, start: int) -> list[Span]:
    """A flag may take several keys. A plain word may be the sentence around the command."""
    spans: list[Span] = []
    while True:
        left, right, is_quoted = _value_at(text, start)
        value = text[left:right]
        is_literal = not spans and (len(value) >= 8 or not value.isalpha())
        if value.startswith(("--", "~/", "./")) or not is_secret(name, value, True, is_literal):
            return spans
        spans.append((left, right))
        space = _pattern(rf"(?:{_QUOTE})? +(?!-)" if is_quoted else " +(?!-)").match(text, right)
        if not space:
            return spans
        start = space.end()


def _in_a_sentence(text: str, name: str, before: str, link: re.Match[str]) -> list[Span]:
    """As in "Incorrect API key provided: …", SQL's `PASSWORD '…'`, or a Dockerfile's `ENV TOKEN …`."""
    is_named = re.search(r"(?i)(api[ _-]|invalid |incorrect )(key|token)$|password$", before[-10:] + name)
    if not (is_named or (before.endswith("ENV ") and secrecy(name, is_setting=True))):
        return []
    start, end, is_quoted = _value_at(text, link.end())
    value = text[start:end]
    is_key = (is_quoted and name == "PASSWORD") or (len(value) >= 8 and re.search(r"\d", value) and not is_code(value))
    return [(start, end)] if (is_key or is_random(value, 16)) and not is_reference(value) else []
