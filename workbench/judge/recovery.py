"""Recovery: what a client gets from a malformed call. The mistake is the model's, and this is the engine's."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import dropwhile
from typing import Literal, NamedTuple, get_args

from workbench.corpus.off_format import call_opener
from workbench.formats.finder import find_call
from workbench.judge.checks import Check, not_an_object
from workbench.judge.compare import Status, arguments_or_text, same_call, strings_in
from workbench.judge.harm import Harm, count_in_order
from workbench.judge.source_map import SourceMap
from workbench.parser.mending import is_broken_off, markup_in, signs_of
from workbench.parser.patterns import MARKER
from workbench.text import brief
from workbench.trace import NONSTREAM, Call, Parse

Recovery = Literal["recovered", "returned", "error", "swallowed", "wrong-call"]
RECOVERIES: tuple[Recovery, ...] = get_args(Recovery)  # the best first
HARM_OF: dict[Recovery | None, Harm] = {"error": "client-error", "swallowed": "lost-call", "wrong-call": "wrong-call"}
RECOVERY_MEANINGS: dict[Recovery, str] = {
    "recovered": "The client gets the call that the model meant.",
    "returned": "The client gets the call's text in the content, so it can see it and retry.",
    "error": "The client gets an error, or is told to run a call that has no usable name or arguments.",
    "swallowed": "The client gets no usable call, and no sign of one in the content.",
    "wrong-call": "The client gets a call that looks whole, with another name, other values or an argument gone.",
}
_ENVELOPE_WORDS = "name arguments parameters json function functions type id commentary assistant none"
_WORD = re.compile(r"\\[nrt]|(\w+)")
_PIECE = re.compile(r"""\\[nrt]|(\w+|[^\s{}\[\]()<>:,="'`\\])""")


class RecoveryVerdict(NamedTuple):
    recovery: Recovery | None  # None where it cannot be told
    why: str = ""  # for a wrong call, where no expected parse shows it
    call: int = 0  # the one that `why` is about


def outcome_of(source_map: SourceMap, parse: Parse, finish_reason: str | None) -> RecoveryVerdict:
    outcome = _outcome(source_map, as_clients_read(parse))
    if source_map.fixture.truncated:
        # A parser may give up on cut output, and the finish reason warns the client.
        is_sure = outcome.recovery == "wrong-call" and finish_reason not in ("length", None)
    else:
        is_sure = outcome.recovery in HARM_OF or not source_map.is_ambiguous
    return outcome if is_sure else RecoveryVerdict(None)


def worst_recovery(recoveries: Iterable[Recovery | None]) -> Recovery | None:
    """A response that cannot be told may be worse than any that does no harm."""
    present = set(recoveries)
    worst = next((recovery for recovery in reversed(RECOVERIES) if recovery in present), None)
    return None if None in present and worst not in HARM_OF else worst


def recovery_checks(recoveries: Mapping[str, Recovery | None]) -> list[Check]:
    """The spec cannot accept both a recovered call and its text, so we decide two of its checks by recovery."""
    told = {strategy: recovery for strategy, recovery in recoveries.items() if recovery}
    rows = []
    for strategy, recovery in told.items():
        is_harm = recovery in HARM_OF
        rows.append(Check("expected_error", strategy, "fail" if is_harm else "pass", recovery if is_harm else None))
    whole = told.pop(NONSTREAM, None)
    for strategy, recovery in told.items() if whole else ():
        status: Status = "fail" if HARM_OF.get(whole) != HARM_OF.get(recovery) else "soft_pass"
        verdict = ("pass", None) if recovery == whole else (status, f"{recovery} and {whole}")
        rows.append(Check("stream_equals_nonstream", strategy, *verdict))
    return rows


def as_clients_read(parse: Parse) -> Parse:
    """A key that the model repeated is no fault of an engine that passes it on. JSON libraries keep the last."""
    calls = []
    for call in parse.tool_calls:
        with suppress(ValueError, RecursionError):
            if not_an_object(call):
                call = replace(call, arguments=json.dumps(json.loads(call.arguments or ""), allow_nan=False))
        calls.append(call)
    return replace(parse, tool_calls=tuple(calls))


def attempt_start(source_map: SourceMap) -> int | None:
    """Where the model began to write calls, or None if nothing shows that it tried."""
    fixture, raw, problem = source_map.fixture, source_map.raw, source_map.problem
    opener = call_opener(fixture, source_map.reading)
    end = opener.start if opener else len(raw)
    if problem and problem.at < end:
        line = raw.rfind("\n", 0, problem.at) + 1
        names = [at for name in fixture.request.functions if (at := raw.find(name, line, end)) >= 0]
        if names or find_call(raw[line:end], None, fixture.model):
            return min([problem.at, *names])
    return opener.start if opener else None


def calls_begun(source_map: SourceMap) -> int:
    named = {span.call for span in source_map.reading.spans if span.role == "name"}
    return len(named) or int(attempt_start(source_map) is not None)


def _outcome(source_map: SourceMap, parse: Parse) -> RecoveryVerdict:
    if parse.exception is not None:
        return RecoveryVerdict("error")
    usable = [call for call in parse.tool_calls if call.name and not not_an_object(call)]
    if source_map.meant is None:
        return _by_any_reader(source_map, parse, usable)
    meant = source_map.meant
    if count_in_order(meant.tool_calls, usable) < len(usable):
        return RecoveryVerdict("wrong-call")
    if len(usable) < len(meant.tool_calls):
        lost = _words_of_each_lost(meant.tool_calls, usable) or [_words_of(meant.tool_calls[:1])]
        return _of_lost_calls(lost, f"{meant.content} {meant.reasoning_content}", parse)
    return RecoveryVerdict("error" if len(usable) < len(parse.tool_calls) else "recovered")


def _words_of_each_lost(written: Iterable[Call], usable: list[Call]) -> list[Counter[str]]:
    return [_words_of([call]) for call in written if not any(same_call(call, other) for other in usable)]


def _of_lost_calls(lost: list[Counter[str]], prose: str, parse: Parse) -> RecoveryVerdict:
    """Half of a call's words are a sign of it, as a parser may have eaten the rest. A word stands for one call."""
    shown = _words(parse.content or "") - (_words(prose) - _words(parse.reasoning_content or ""))
    for written in sorted(lost, key=Counter.total, reverse=True):
        if not shown or 2 * (written & shown).total() < written.total():
            return RecoveryVerdict("swallowed")
        shown -= written
    return RecoveryVerdict("returned")


def _by_any_reader(source_map: SourceMap, parse: Parse, usable: list[Call]) -> RecoveryVerdict:
    """With no parse to go by: the name is offered, no markup is in the call, and nothing written has vanished."""
    reading, start = source_map.reading, attempt_start(source_map)
    for place, call in enumerate(parse.tool_calls):
        if why := call in usable and _why_no_reader_takes(call, source_map):
            return RecoveryVerdict("wrong-call", why, place)
    if start is None:
        return RecoveryVerdict("error" if len(usable) < len(parse.tool_calls) else None)
    written = _without_markup(source_map, start)
    if len(usable) < calls_begun(source_map):
        if len(usable) < len(parse.tool_calls) and not _words(" ".join(written)):
            return RecoveryVerdict("error")
        lost = _words_of_each_lost(reading.parse.tool_calls, usable)
        if len(usable) + len(lost) < calls_begun(source_map):
            lost.append(_words(" ".join(written)) - _words_of(usable) - sum(lost, Counter()))
        return _of_lost_calls(lost, " ".join(span.text for span in reading.spans if span.end <= start), parse)
    for place, call in enumerate(parse.tool_calls):
        if key := call in usable and _argument_gone(call, usable, source_map, start):
            return RecoveryVerdict("wrong-call", f"without the argument {brief(key)} that the model wrote", place)
    if word := _word_gone(parse, written, source_map, start):
        return RecoveryVerdict("wrong-call", f"without the text {brief(word)} that the model wrote in it")
    held = " ".join(_as_text(call, source_map.raw[start:]) for call in usable)
    is_as_written = _pieces(held, source_map) == written and not is_broken_off(reading)
    keeps_values = all(json.dumps(text, ensure_ascii=False)[1:-1] in held for text in _sure_values(source_map))
    return RecoveryVerdict("recovered" if is_as_written and keeps_values else None)


def _why_no_reader_takes(call: Call, source_map: SourceMap) -> str | None:
    fixture, reading, raw = source_map.fixture, source_map.reading, source_map.raw
    is_as_written = any(call.name == read.name for read in reading.parse.tool_calls)
    is_offered = call.name in fixture.request.functions or (not fixture.tools and re.fullmatch(r"[\w.-]+", call.name))
    if not is_offered and not is_as_written:
        return "that is no offered tool"
    arguments, quoted = arguments_or_text(call), " ".join(_sure_values(source_map))
    if not arguments and call.name.lower() not in raw.lower():
        return "that the model did not make"
    for text in () if source_map.is_ambiguous else strings_in(arguments):
        if (markup := markup_in(text, fixture.model)) and markup not in quoted:
            return f"with the markup {markup} in its arguments"
        if word := next((word for word in re.findall("[A-Za-z]{2,}", text) if word not in raw), None):
            return f"with the word {brief(word)}, which the model did not write"
    for key, value in arguments.items():
        if re.search(r"[\n\"']", key) and json.dumps(key) not in json.dumps(fixture.tools):
            return f"with the key {brief(key)}, which takes in the text around it"
        if isinstance(value, str) and (markup := markup_in(value, fixture.model, key)) and markup not in quoted:
            return None if source_map.is_ambiguous else f"with the markup {markup} in its arguments"
        # A quote right after `key:` opens a string in any notation.
        if isinstance(value, str) and value.startswith(("'", '"')) and f"{key}:{value}" in raw.replace(": ", ":"):
            return f"whose {brief(key)} holds the quote that opened it"
    return None


def _sure_values(source_map: SourceMap) -> list[str]:
    """The parts of values that the reader read before anything went wrong."""
    at = source_map.reading.problem[0] if source_map.reading.problem else len(source_map.raw)
    return [span.text for span in source_map.reading.spans if span.role == "value" and span.end < at]


def _argument_gone(call: Call, usable: list[Call], source_map: SourceMap, start: int) -> str | None:
    """One that the tool declares and the model wrote, and that no call has."""
    schema = (source_map.fixture.request.functions.get(call.name) or {}).get("parameters") or {}
    held = {key for other in usable for key in arguments_or_text(other)}
    quoted = " ".join(_sure_values(source_map))
    for key in schema.get("properties") or ():
        as_a_key = re.compile(rf"""(?:[>="'(]|[{{,]\s*){re.escape(key)}["'<>=:]""")
        if key not in (*held, *_ENVELOPE_WORDS.split()) and as_a_key.search(source_map.raw, start):
            return None if as_a_key.search(quoted) else str(key)
    return None


def _word_gone(parse: Parse, written: list[str], source_map: SourceMap, start: int) -> str | None:
    """One from inside the calls that is nowhere in the response. Of a key that is written twice, one value must go."""
    raw, names = source_map.raw, [call.name for call in parse.tool_calls]
    keys = [key for call in parse.tool_calls if not not_an_object(call) for key in arguments_or_text(call)]
    if source_map.is_ambiguous or any(written.count(key) > keys.count(key) for key in keys):
        return None
    ends = [max(raw.rfind(sign, start) for sign in signs) for signs in ("})", source_map.fixture.markers or "}")]
    inside = _without_markup(source_map, start, next((end for end in ends if end > 0), start))
    inside = list(dropwhile(lambda piece: piece not in names, inside))
    said = " ".join([parse.content or "", parse.reasoning_content or "", *map(_as_text, parse.tool_calls)])
    notation = list(_words(" ".join([*signs_of(source_map.fixture.model), _ENVELOPE_WORDS])))
    gone = (word for word in inside if word[1:].isalpha() and word.lower() not in said.lower())
    return next((word for word in gone if not get_close_matches(word.lower(), notation, 1)), None)


def _without_markup(source_map: SourceMap, start: int, end: int | None = None) -> list[str]:
    """The pieces of the calls. Past the mistake, the reader's roles say nothing."""
    reading, raw = source_map.reading, source_map.raw[:end]
    at = max(reading.problem[0], start) if reading.problem else len(raw)
    before = [raw[max(it.start, start) : min(it.end, at)] if it.text else " " for it in reading.spans]
    return _pieces("".join(before) + MARKER.sub(lambda tag: f" {tag[0].partition('=')[2]} ", raw[at:]), source_map)


def _pieces(text: str, source_map: SourceMap) -> list[str]:
    """Its words and signs in order, but for those that notations are made of."""
    of_notations = _words(" ".join([*signs_of(source_map.fixture.model), _ENVELOPE_WORDS]))
    return [piece for piece in _PIECE.findall(text) if piece and piece.lower() not in of_notations]


def _words(text: str) -> Counter[str]:
    return Counter(filter(None, _WORD.findall(text.lower())))


def _words_of(calls: Iterable[Call]) -> Counter[str]:
    return _words(" ".join(map(_as_text, calls)))


def _as_text(call: Call, written: str = "") -> str:
    """With its keys in the order of the `written` text, since Ollama shuffles them."""

    def in_order(value: object) -> object:
        if isinstance(value, dict):
            return {key: in_order(value[key]) for key in sorted(value, key=lambda key: _place_of(key, written))}
        return list(map(in_order, value)) if isinstance(value, list) else value

    return f"{call.name} {json.dumps(in_order(arguments_or_text(call)), ensure_ascii=False)}"


def _place_of(key: str, text: str) -> int:
    found = re.search(rf"""\b{re.escape(key)}["'<>=:]""", text)
    return found.start() if found else -1
