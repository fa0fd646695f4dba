"""A case in a terminal. Everything is built as `Text`, so that no model output is read as markup."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from rich.console import Console
from rich.text import Text

from workbench.judge.case import Case
from workbench.judge.compare import parse_to_json
from workbench.judge.findings import PUBLIC_FIELDS, Finding
from workbench.judge.harm import HARM_MEANINGS
from workbench.judge.source_map import SourceMap
from workbench.judge.unjudged import outcome
from workbench.text import shortened, visible
from workbench.trace import NONSTREAM, Json, Parse, offsets
from workbench.views.notes import notes_on

_COLOURS = {"pass": "green", "soft_pass": "yellow", "harmless": "yellow", "off-format": "yellow", "error": "magenta"}
_SHOWN, _AROUND = 12, 8  # findings, and tokens on each side of one
_WITHOUT_A_PLACE = ("modes-disagree", "request-refused")
_LONGEST_PARSE = 2000  # characters


def case_to_json(case: Case) -> Json:
    expected = case.fixture.expected if case.fixture else None
    return {
        "verdict": case.verdict,
        "harm": case.harm,
        "harm_note": case.harm_note,
        "caveats": case.caveats,
        "assumptions": case.assumptions,
        "status": case.status,
        "cause": case.cause.sentence if case.cause else None,
        "mode": case.mode,
        "smallest_delta": case.smallest_delta,
        "model_fault": _finding_to_json(case.model_fault) if case.model_fault else None,
        "findings": list(map(_finding_to_json, case.findings)),
        "expected": parse_to_json(expected) if expected else None,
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
    if case.harm:
        headline.append(f" ({case.status.replace('_', ' ')} by the spec)", "dim")
    if case.is_unconfirmed:
        headline.append(", unconfirmed", "bold")
    yield headline
    if case.harm:
        yield Text(HARM_MEANINGS[case.harm])
    if case.cause:
        yield Text(case.cause.sentence)
    for note in notes_on(case):
        yield Text(visible(note))
    if case.reason and not case.refused:  # a refusal's words are its finding
        yield Text(visible(case.reason))


def _findings(case: Case) -> Iterator[Text]:
    for number, finding in enumerate(case.findings[:_SHOWN], 1):
        title = Text(f"\n{number}. {finding.kind}", "bold yellow" if finding.soft else "bold red")
        yield Text.assemble(title, (f"  {_where(finding)}".rstrip(), "dim"), f"\n   {visible(finding.message)}")
        if case.source_map and finding.kind not in _WITHOUT_A_PLACE:
            yield _excerpt(case.source_map, finding)
    if more := case.findings[_SHOWN:]:
        yield Text(f"\nand {len(more)} more; --json lists all", "dim")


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
    if not case.checks:
        yield from _unjudged_parses(case)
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


def _unjudged_parses(case: Case) -> Iterator[Text]:
    """Each different thing that the engine makes of output that has no right parse."""
    alike: dict[tuple[str, str], list[str]] = {}
    for strategy, parse in case.parses.items():
        alike.setdefault((outcome(parse), _shown(parse)), []).append(strategy)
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

    text = Text("   …" if first else "   ")
    for left, right in pairwise(sorted({*edges[first : last + 1], start, end})):
        if left in edges and left != edges[first]:
            text.append("│", "dim")
        if left == start:
            text.append("⟦⟧" if start == end else "⟦", "bold red")
        text.append(visible(source_map.raw[left:right]), "bold red reverse" if start <= left < end else "")
        if right == end and start < end:
            text.append("⟧", "bold red")
    if start == edges[last]:
        text.append("⟦⟧", "bold red")
    if last < len(source_map.tokens):
        text.append("…")
    return text
