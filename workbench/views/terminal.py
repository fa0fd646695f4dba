"""A case in a terminal. Everything is built as `Text`, so that no model output is read as markup."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

import msgspec
from rich.console import Console
from rich.text import Text

from workbench.diagnosis.request_faults import request_faults
from workbench.judge.case import Case
from workbench.judge.compare import parse_to_json
from workbench.judge.findings import PUBLIC_FIELDS, Finding
from workbench.judge.source_map import SourceMap
from workbench.judge.unjudged import outcome
from workbench.text import shortened, visible
from workbench.trace import NONSTREAM, Json, Parse, offsets
from workbench.views.notes import notes_on

_COLOURS = dict.fromkeys(("soft_pass", "harmless", "off-format", "returned"), "yellow")
_COLOURS |= {"pass": "green", "recovered": "green", "error": "magenta"}
_SHOWN, _AROUND = 12, 8  # findings, and tokens on each side of one
_WITHOUT_A_PLACE = ("modes-disagree", "request-refused")
_LONGEST_PARSE = 2000  # characters


def case_to_json(case: Case) -> Json:
    expected = case.fixture.expected if case.fixture else None
    meant = case.source_map.meant if case.is_malformed and case.source_map else None
    return {
        "verdict": case.verdict,
        "harm": case.harm,
        "recovery": case.recovery,
        "recoveries": case.recoveries,
        "prefix": case.prefix,
        "prefix_layer": case.prefix_layer,
        "prefix_byte": case.setup.prefix.byte if case.setup.prefix and case.prefix_layer else None,
        "prefix_message": case.setup.prefix.message(case.tokens) if case.setup.prefix else None,
        "harm_note": case.harm_note,
        "caveats": case.caveats,
        "assumptions": case.assumptions,
        "status": case.status,
        "cause": case.cause.sentence if case.cause else None,
        "mode": case.mode,
        "smallest_delta": case.smallest_delta,
        "model_fault": _finding_to_json(case.model_fault) if case.model_fault else None,
        "request_faults": [{"code": it.code, "where": it.where, "message": it.message} for it in request_faults(case)],
        "findings": list(map(_finding_to_json, case.findings)),
        "expected": parse_to_json(expected) if expected else None,
        "meant": parse_to_json(meant) if meant else None,
        "finish": "length" if case.fixture and case.fixture.truncated else "stop",
        "other_ending": msgspec.to_builtins(case.setup.other_ending),
        "observed": {strategy: parse_to_json(parse) for strategy, parse in case.parses.items()},
        "finish_reasons": {strategy: case.finish_reason_of(strategy) for strategy in case.parses},
        "fixture_id": case.fixture_id,
        "engine": case.engine,
        "api": case.api,
        "approximate": case.approximate,
        "reason": case.reason,
        "ignored": case.ignored,
        "format": case.setup.format,
    }


def _finding_to_json(finding: Finding) -> Json:
    return {name: getattr(finding, name) for name in PUBLIC_FIELDS}


def print_case(case: Case) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for line in (*_verdict(case), *_findings(case), *_parses(case)):
        console.print(line)


def _verdict(case: Case) -> Iterator[Text]:
    colour = _COLOURS.get(case.verdict, "red" if case.harm or case.status == "fail" else "blue")
    headline = Text.assemble(
        (case.verdict.replace("_", " "), f"bold {colour}"), f"  {case.fixture_id} on {case.engine}"
    )
    if case.recovery and case.recovery != case.verdict:
        headline.append(f" (recovery: {case.recovery})", "dim")
    elif case.harm and not case.recovery:
        headline.append(f" ({case.status.replace('_', ' ')} by the spec)", "dim")
    if case.is_unconfirmed:
        headline.append(", unconfirmed", "bold")
    yield headline
    if case.meaning:
        yield Text(case.meaning)
    if case.cause:
        yield Text(case.cause.sentence)
    for note in notes_on(case, may_quote=True):
        yield Text(visible(note))
    if case.reason and not case.refused:  # a refusal's words are its finding
        yield Text(visible(case.reason))


def _findings(case: Case) -> Iterator[Text]:
    for number, finding in enumerate(case.findings[:_SHOWN], 1):
        title = Text(f"\n{number}. {finding.kind}", "bold yellow" if finding.soft else f"bold {_colour(finding)}")
        yield Text.assemble(title, (f"  {_where(finding)}".rstrip(), "dim"), f"\n   {visible(finding.message)}")
        if case.source_map and finding.kind not in _WITHOUT_A_PLACE:
            yield _excerpt(case.source_map, finding)
    if more := case.findings[_SHOWN:]:
        yield Text(f"\nand {len(more)} more; --json lists all", "dim")


def _colour(finding: Finding) -> str:
    """The model's mistake must not look like the engine's damage."""
    return "blue" if finding.field == "raw_output" else "red"


def _where(finding: Finding) -> str:
    parts = []
    if finding.token is not None and finding.kind != "request-refused":
        parts.append(f"token {finding.token}")
    if finding.step is not None:
        parts.append(f"step {finding.step}")
    if finding.strategies:
        parts.append(", ".join(finding.strategies))
    return " · ".join(parts)


def _parses(case: Case) -> Iterator[Text]:
    if case.fixture is None or not case.parses:
        return
    if case.is_malformed or not case.checks:
        yield from _parses_by_mode(case)
        return
    telling = [*case.harmed_strategies, *(finding.strategy for finding in case.findings)]
    strategy = next((name for name in telling if name and name in case.parses), None)
    if strategy is None:
        return
    expected = _shown(case.fixture.expected) if case.fixture.expected else "no call"
    yield Text.assemble(("\nexpected: ", "bold"), expected)
    yield Text.assemble((f"got ({strategy}): ", "bold"), _shown(case.parses[strategy]))
    if reason := case.finish_reason_of(strategy):
        yield Text.assemble(("finish reason: ", "bold"), visible(reason))


def _parses_by_mode(case: Case) -> Iterator[Text]:
    """Each different thing that the engine makes of malformed output."""
    if case.is_malformed and case.source_map and case.source_map.meant:
        yield Text.assemble(("\nThe model meant:", "bold"), f"\n   {_shown(case.source_map.meant)}")
    alike: dict[tuple[str, str], list[str]] = {}
    for strategy, parse in case.parses.items():
        recovery = f" ({case.recoveries[strategy]})" if case.recoveries.get(strategy) else ""
        alike.setdefault((outcome(parse) + recovery, _shown(parse)), []).append(strategy)
    for (what, shown), strategies in alike.items():
        if strategies == [NONSTREAM]:
            when = "Without streaming"
        elif len(alike) == 1:
            when = "In every mode"
        elif set(strategies) == case.parses.keys() - {NONSTREAM}:
            when = "When streaming"
        else:
            when = f"With {', '.join(strategies)}"
        yield Text.assemble((f"\n{when}, {case.engine} {visible(what)}:", "bold"), f"\n   {shown}")


def _shown(parse: Parse) -> str:
    text = json.dumps(parse_to_json(parse), ensure_ascii=False)
    return visible(shortened(text, _LONGEST_PARSE))


def _excerpt(source_map: SourceMap, finding: Finding) -> Text:
    """The tokens around a fault, with the fault in brackets so that it shows without colour too."""
    edges = [source_map.character(byte) for byte in offsets(source_map.tokens)]
    token = finding.token or 0
    first, last = max(token - _AROUND, 0), min(token + 2 * _AROUND, len(source_map.tokens))
    start, end = source_map.character(finding.start), min(source_map.character(finding.end), edges[last])
    last = min(last, bisect_left(edges, end) + _AROUND // 2)

    text, style = Text("   …" if first else "   "), f"bold {_colour(finding)}"
    for left, right in pairwise(sorted({*edges[first : last + 1], start, end})):
        if left in edges and left != edges[first]:
            text.append("│", "dim")
        if left == start:
            text.append("⟦⟧" if start == end else "⟦", style)
        text.append(visible(source_map.raw[left:right]), f"{style} reverse" if start <= left < end else "")
        if right == end and start < end:
            text.append("⟧", style)
    if start == edges[last]:
        text.append("⟦⟧", style)
    if last < len(source_map.tokens):
        text.append("…")
    return text
