"""Recovery: what a client gets from a malformed call. The mistake is the model's, and this is the engine's."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from workbench.corpus.off_format import call_opener
from workbench.formats.finder import find_call
from workbench.formats.mending import is_broken_off, markup_in, signs_of
from workbench.formats.patterns import MARKER
from workbench.judge.checks import Check, not_an_object
from workbench.judge.compare import Status, arguments_or_text, same_call, strings_in
from workbench.judge.harm import Harm, count_in_order
from workbench.judge.source_map import SourceMap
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
    "wrong-call": "The client gets a call that looks whole, with another name or other values, or with an argument gone.",
}
_ENVELOPE_WORDS = "name arguments parameters json function functions type id"
_WORD = re.compile(r"\\[nrt]|(\w+)")


class Outcome(NamedTuple):
    recovery: Recovery | None  # None where it cannot be told
    why: str = ""  # for a wrong call, where no expected parse shows it
    call: int = 0  # the one that `why` is about


def outcome_of(source_map: SourceMap, parse: Parse, finish_reason: str | None) -> Outcome:
    outcome = _outcome(source_map, as_clients_read(parse))
    if source_map.fixture.truncated:
        # A parser may give up on cut output, and the finish reason warns the client.
        is_sure = outcome.recovery == "wrong-call" and finish_reason not in ("length", None)
    else:
        is_sure = outcome.recovery in HARM_OF or not source_map.is_ambiguous
    return outcome if is_sure else Outcome(None)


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


def _outcome(source_map: SourceMap, parse: Parse) -> Outcome:
    if parse.exception is not None:
        return Outcome("error")
    usable = [call for call in parse.tool_calls if call.name and not not_an_object(call)]
    if source_map.meant is None:
        return _by_any_reader(source_map, parse, usable)
    meant = source_map.meant
    if count_in_order(meant.tool_calls, usable) < len(usable):
        return Outcome("wrong-call")
    if len(usable) < len(meant.tool_calls):
        lost = [call for call in meant.tool_calls if not any(same_call(call, other) for other in usable)]
        return _of_a_lost_call(_words_of(lost or meant.tool_calls), f"{meant.content} {meant.reasoning_content}", parse)
    return Outcome("error" if len(usable) < len(parse.tool_calls) else "recovered")


def _of_a_lost_call(written: Counter[str], prose: str, parse: Parse) -> Outcome:
    """Half of its words are a sign of it, as a parser may have eaten the rest. The model's prose may have them too."""
    shown = _words(parse.content or "") - (_words(prose) - _words(parse.reasoning_content or ""))
    is_shown = 2 * (written & shown).total() >= written.total() if written else bool(shown)
    return Outcome("returned" if is_shown else "swallowed")


def _by_any_reader(source_map: SourceMap, parse: Parse, usable: list[Call]) -> Outcome:
    """With no parse to go by: the name is offered, no markup is in the call, and nothing written has vanished."""
    spans, start = source_map.reading.spans, attempt_start(source_map)
    for place, call in enumerate(parse.tool_calls):
        if why := call in usable and _why_no_reader_takes(call, source_map):
            return Outcome("wrong-call", why, place)
    if start is None:
        return Outcome("error" if len(usable) < len(parse.tool_calls) else None)
    written = _written_words(source_map, start)
    if len(usable) < max(len({span.call for span in spans if span.role == "name"}), 1):
        if len(usable) < len(parse.tool_calls) and not written:
            return Outcome("error")
        prose = " ".join(span.text for span in spans if span.end <= start)
        return _of_a_lost_call(written - _words_of(usable), prose, parse)
    for place, call in enumerate(parse.tool_calls):
        if key := call in usable and _argument_gone(call, usable, source_map, start):
            return Outcome("wrong-call", f"without the argument {brief(key)} that the model wrote", place)
    held = json.dumps([arguments_or_text(call) for call in usable], ensure_ascii=False).lower()
    is_whole = written.keys() <= (_words_of(usable) + _words(f"{parse.content} {parse.reasoning_content}")).keys()
    is_whole &= all(json.dumps(text, ensure_ascii=False)[1:-1].lower() in held for text in _sure_values(source_map))
    return Outcome("recovered" if is_whole and not is_broken_off(source_map.reading) else None)


def _why_no_reader_takes(call: Call, source_map: SourceMap) -> str | None:
    fixture, reading = source_map.fixture, source_map.reading
    is_as_written = any(call.name == read.name for read in reading.parse.tool_calls)
    is_offered = call.name in fixture.request.functions or (not fixture.tools and re.fullmatch(r"[\w.-]+", call.name))
    if not is_offered and not is_as_written:
        return "that is no offered tool"
    quoted = " ".join(_sure_values(source_map))
    for text in () if source_map.is_ambiguous else strings_in(arguments_or_text(call)):
        if (markup := markup_in(text, fixture.model)) and markup not in quoted:
            return f"with the markup {markup} in its arguments"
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


def _written_words(source_map: SourceMap, start: int) -> Counter[str]:
    """Those of the calls, without their markup. Past the mistake, the reader's roles say nothing."""
    reading, model = source_map.reading, source_map.fixture.model
    at = max(reading.problem[0], start) if reading.problem else len(source_map.raw)
    before = [source_map.raw[max(it.start, start) : min(it.end, at)] if it.text else " " for it in reading.spans]
    rest = MARKER.sub(lambda tag: tag[0].partition("=")[2] + " ", source_map.raw[at:])
    written = _words("".join(before) + rest.replace("<", " "))
    for word in _words(" ".join([*signs_of(model), _ENVELOPE_WORDS])):
        del written[word]
    return written


def _words(text: str) -> Counter[str]:
    return Counter(filter(None, _WORD.findall(text.lower())))


def _words_of(calls: Iterable[Call]) -> Counter[str]:
    texts = (f"{call.name} {json.dumps(arguments_or_text(call), ensure_ascii=False)}" for call in calls)
    return _words(" ".join(texts))
