"""The spec's eight checks."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from workbench.corpus.fixture import PASTED, Fixture
from workbench.corpus.strategies import is_realistic
from workbench.judge.compare import (
    Status,
    argument_strings,
    arguments_or_text,
    call_names,
    compare,
    compare_text,
    decode_arguments,
    same_arguments,
    strings_in,
    worst,
)
from workbench.schema import BrokenSchema, argument_problems
from workbench.text import brief
from workbench.trace import NONSTREAM, Call, Parse

ALL_STREAMS = "*"
CHECKS = (
    "expected_match",
    "expected_error",
    "stream_equals_nonstream",
    "split_invariance",
    "no_leakage",
    "arguments_json",
    "arguments_schema",
    "parallel_order",
)
AGREEMENT_CHECKS = ("stream_equals_nonstream", "split_invariance")  # the others are of one parse
CheckResult = tuple[Status, str | None]


@dataclass(frozen=True, slots=True)
class Check:
    check: str
    strategy: str
    status: Status
    detail: str | None = None


def counts(strategy: str, synthetic: Collection[str]) -> bool:
    """Whether a user of the engine can meet this strategy's result."""
    return strategy not in synthetic and is_realistic(strategy)


def status_of(checks: Iterable[Check], synthetic: Collection[str] = ()) -> Status:
    return worst(check.status for check in checks if counts(check.strategy, synthetic))


def run_checks(fixture: Fixture, parses: Mapping[str, Parse], synthetic: Collection[str] = ()) -> list[Check]:
    """A row for each check and each parse that it applies to. `parses` are keyed by strategy or `nonstream`."""
    parses = {strategy: without_ids(parse) for strategy, parse in parses.items()}
    streams = {strategy: parse for strategy, parse in parses.items() if strategy != NONSTREAM}
    rows = []
    for name, check in _OF_ONE_PARSE.items():
        verdicts = {parse: check(fixture, parse) for parse in set(parses.values())}  # most chunkings agree
        for strategy, parse in parses.items():
            if verdict := verdicts[parse]:
                rows.append(Check(name, strategy, *verdict))
    if NONSTREAM in parses:
        for strategy, parse in streams.items():
            verdict = _agree(fixture, parses[NONSTREAM], parse, NONSTREAM)
            rows.append(Check("stream_equals_nonstream", strategy, *verdict))
    realistic = {strategy: parse for strategy, parse in streams.items() if counts(strategy, synthetic)}
    if len(realistic) > 1:
        rows.append(Check("split_invariance", ALL_STREAMS, *_split_invariance(fixture, realistic)))
    return sorted(rows, key=lambda row: CHECKS.index(row.check))


def without_ids(parse: Parse) -> Parse:
    return replace(parse, tool_calls=tuple(Call(call.name, call.arguments) for call in parse.tool_calls))


def _unless(problems: Iterable[str]) -> CheckResult:
    detail = "; ".join(dict.fromkeys(problems))
    return ("fail", detail) if detail else ("pass", None)


def _agree(fixture: Fixture, reference: Parse, parse: Parse, label: str) -> CheckResult:
    # From spec 0.2 on, modes may differ in what they leave over from broken output.
    lenient = fixture.expected is None and fixture.spec_version not in ("0.0", "0.1")
    return compare(reference, parse, label, text_at_worst="soft_pass" if lenient else "fail")


def _split_invariance(fixture: Fixture, streams: Mapping[str, Parse]) -> CheckResult:
    reference = next(strategy for strategy in ("one", "token", *streams) if strategy in streams)
    verdicts = {strategy: _agree(fixture, streams[reference], parse, reference) for strategy, parse in streams.items()}
    details = [f"[{strategy}] {detail}" for strategy, (_, detail) in verdicts.items() if detail]
    return worst(status for status, _ in verdicts.values()), " ".join(details) or None


def _expected_match(fixture: Fixture, parse: Parse) -> CheckResult | None:
    if fixture.expected is None:
        return None
    if parse.exception is not None:
        return "fail", f"the parser raised {brief(parse.exception)}"
    return compare(fixture.expected, parse, "expected")


def graceful_failure(fixture: Fixture, parse: Parse) -> CheckResult | None:
    if fixture.expected_error is None:
        return None
    accept, reason = fixture.expected_error.accept, fixture.expected_error.reason
    if parse.tool_calls:
        return "fail", f"handed out {call_names(parse)} although: {reason}"
    accepted = f"accepted: {', '.join(accept)}"
    if parse.exception is not None:
        return ("pass", None) if "exception" in accept else ("fail", f"raised {brief(parse.exception)}; {accepted}")
    if "no_tool_calls" in accept:
        return "pass", None
    status = compare_text(fixture.raw, parse.content) if "content_passthrough" in accept else "fail"
    details = {
        "soft_pass": "passed the text on with other whitespace",
        "fail": f"gave no call and no error; {accepted}",
    }
    return status, details.get(status)


def no_leakage(fixture: Fixture, parse: Parse) -> CheckResult | None:
    if not fixture.markers:
        return None
    # Broken output may be passed on as content, markers and all.
    wanted = fixture.expected or Parse(content=" ".join(fixture.markers))
    wanted_strings = argument_strings(wanted)
    fields: list[tuple[str, list[str], list[str]]] = [
        ("content", [parse.content or ""], [wanted.content or ""]),
        ("reasoning_content", [parse.reasoning_content or ""], [wanted.reasoning_content or ""]),
    ]
    for place, call in enumerate(parse.tool_calls):
        fields.append((f"tool_calls[{place}].name", [call.name], []))
        fields.append((f"tool_calls[{place}].arguments", list(strings_in(arguments_or_text(call))), wanted_strings))
    problems = []
    for name, texts, allowed in fields:
        for marker in fixture.markers:
            if any(marker in text for text in texts) and not any(marker in text for text in allowed):
                problems.append(f"{name} contains {marker!r}")
    return _unless(problems)


def not_an_object(call: Call) -> str | None:
    """Why a client cannot use the call's arguments, if it cannot."""
    try:
        return None if isinstance(decode_arguments(call.arguments), dict) else "not a JSON object"
    except ValueError as error:
        return f"not JSON ({error})"


def _arguments_json(fixture: Fixture, parse: Parse) -> CheckResult | None:
    if not parse.tool_calls:
        return None
    problems = []
    for place, call in enumerate(parse.tool_calls):
        if problem := not_an_object(call):
            problems.append(f"tool_calls[{place}].arguments are {problem}: {brief(call.arguments)}")
    return _unless(problems)


def _arguments_schema(fixture: Fixture, parse: Parse) -> CheckResult | None:
    if not parse.tool_calls:
        return None
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in fixture.tools}
    wanted = fixture.expected.tool_calls if fixture.expected else ()
    problems, broken = [], []
    for place, call in enumerate(parse.tool_calls):
        if call.name not in schemas:
            problems.append(f"tool_calls[{place}]: no tool is named {brief(call.name)}")
        elif problem := not_an_object(call):
            problems.append(f"tool_calls[{place}].arguments are {problem}")
        else:
            try:
                faults = argument_problems(schemas[call.name], decode_arguments(call.arguments))
            except BrokenSchema as error:
                broken.append(f"the fixture's schema for {call.name} is broken: {error}")
                continue
            # What the model itself wrote is not the engine's fault.
            if not (place < len(wanted) and same_arguments(wanted[place], call)):
                problems += [f"tool_calls[{place}].arguments at {fault}" for fault in faults]
    if broken and not problems and PASTED not in fixture.tags:  # a real request may have any schema
        return "error", "; ".join(broken)
    return _unless(problems)


def _parallel_order(fixture: Fixture, parse: Parse) -> CheckResult | None:
    if fixture.expected is None or len(fixture.expected.tool_calls) < 2:
        return None
    wanted, got = call_names(fixture.expected), call_names(parse)
    return ("pass", None) if got == wanted else ("fail", f"expected {wanted}, got {got}")


_OF_ONE_PARSE: dict[str, Callable[[Fixture, Parse], CheckResult | None]] = {
    "expected_match": _expected_match,
    "expected_error": graceful_failure,
    "no_leakage": no_leakage,
    "arguments_json": _arguments_json,
    "arguments_schema": _arguments_schema,
    "parallel_order": _parallel_order,
}
