"""A case in a terminal. Everything is built as `Text`, so that no model output is read as markup."""

import json
from bisect import bisect_left
from itertools import pairwise

from rich.console import Console
from rich.text import Text

from workbench.judge.case import Case
from workbench.judge.compare import parse_to_json
from workbench.judge.findings import PUBLIC_FIELDS
from workbench.judge.truth import Truth
from workbench.trace import Json, offsets
from workbench.views.caveats import caveats
from workbench.views.text import visible

_COLOURS = {"pass": "green", "soft_pass": "yellow", "fail": "red", "error": "magenta"}
_SHOWN, _AROUND = 12, 8  # findings, and tokens on each side of one


def case_to_json(case: Case) -> Json:
    findings = [{name: getattr(finding, name) for name in PUBLIC_FIELDS} for finding in case.findings]
    about = {
        "fixture_id": case.fixture_id,
        "engine": case.engine,
        "approximate": case.approximate,
        "reason": case.reason,
        "ignored": case.ignored,
        "format": case.config.get("format"),
    }
    expected = parse_to_json(case.fixture.expected) if case.fixture and case.fixture.expected else None
    observed = {strategy: parse_to_json(parse) for strategy, parse in case.parses.items()}
    return {"status": case.status, "findings": findings, "expected": expected, "observed": observed} | about


def print_case(case: Case) -> None:
    console = Console(highlight=False, soft_wrap=True)
    status = (case.shown_status.replace("_", " "), f"bold {_COLOURS.get(case.status, 'blue')}")
    console.print(
        Text.assemble(
            status, f"  {case.fixture_id} on {case.engine}", (" (approximate tokens)" * case.approximate, "dim")
        )
    )
    if case.reason:
        console.print(Text(visible(case.reason)))
    for caveat in caveats(case):
        console.print(Text(visible(caveat), "dim"))
    for number, finding in enumerate(case.findings[:_SHOWN], 1):
        where = [f"{name} {value}" for name in ("token", "step") if (value := getattr(finding, name)) is not None]
        where += [", ".join(finding.strategies)] if finding.strategies else []
        kind = (f"\n{number}. {finding.kind}", "bold yellow" if finding.soft else "bold red")
        console.print(Text.assemble(kind, ("  " + " · ".join(where), "dim"), f"\n   {visible(finding.message)}"))
        if case.truth and finding.kind != "modes-disagree":
            console.print(_excerpt(case.truth, finding.start, finding.end, finding.token or 0))
    if more := case.findings[_SHOWN:]:
        console.print(Text(f"\nand {len(more)} more; --json lists all", "dim"))
    if case.fixture and (strategy := next((f.strategy for f in case.findings if f.strategy in case.parses), None)):
        parses = {"expected": case.fixture.expected, f"got ({strategy})": case.parses[strategy]}
        console.print()
        for label, parse in parses.items():
            text = json.dumps(parse_to_json(parse), ensure_ascii=False) if parse else "no call"
            console.print(
                Text.assemble(
                    (f"{label}: ", "bold"), visible(text if len(text) < 2000 else f"{text[:1200]}⋯{text[-600:]}")
                )
            )


def _excerpt(truth: Truth, start: int, end: int, token: int) -> Text:
    """The tokens around a fault, with the fault in brackets so that it shows without colour too."""
    edges = [truth.character(byte) for byte in offsets(truth.tokens)]
    first, last = max(token - _AROUND, 0), min(token + 2 * _AROUND, len(truth.tokens))
    start, end = truth.character(start), min(truth.character(end), edges[last])
    last = min(last, bisect_left(edges, end) + _AROUND // 2)
    text = Text("   " + "…" * bool(first))
    for left, right in pairwise(sorted({*edges[first : last + 1], start, end})):
        text.append("│" * (left in edges and left != edges[first]), "dim")
        text.append("⟦" * (left == start) + "⟧" * (left == start == end), "bold red")
        text.append(visible(truth.raw[left:right]), "bold red reverse" if start <= left < end else "")
        text.append("⟧" * (right == end > start), "bold red")
    return text.append("⟦⟧" * (start == edges[last]), "bold red").append("…" * (last < len(truth.tokens)))
