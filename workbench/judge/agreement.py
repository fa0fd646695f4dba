"""Findings that belong to several responses together: each fault once, and where the modes disagree."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from workbench.judge.checks import AGREEMENT_CHECKS, Check
from workbench.judge.compare import exception_type
from workbench.judge.findings import Finding, finding_at
from workbench.judge.response import Response
from workbench.judge.source_map import SourceMap
from workbench.trace import NONSTREAM, Parse

_ENVELOPE_FIELDS = ("tool_calls", "finish_reason")


def merged(responses: Iterable[Response]) -> list[Finding]:
    """Each fault once, with all the strategies that show it. Those that leave the message whole come last."""
    alike: dict[tuple[object, ...], dict[str, Finding]] = {}
    for response in responses:
        for finding in response.findings:
            alike.setdefault(_identity(finding), {}).setdefault(response.strategy, finding)
    found = []
    for by_strategy in alike.values():
        first = next(iter(by_strategy.values()))
        found.append(replace(first, strategies=tuple(by_strategy)))
    return sorted(found, key=lambda finding: (finding.soft, finding.field in _ENVELOPE_FIELDS, finding.start))


def _identity(finding: Finding) -> tuple[object, ...]:
    if finding.kind == "parser-error" or finding.field == "tool_calls":
        return finding.kind, finding.field  # where these show depends on how the stream was cut
    return finding.kind, finding.field, finding.start, finding.text


def disagreement(
    source_map: SourceMap, faults: Sequence[Check], parses: Mapping[str, Parse], found: Sequence[Finding]
) -> Finding | None:
    """What the checks on agreement object to, placed at the first fault that only one side has."""
    failed = [row for row in faults if row.check in AGREEMENT_CHECKS]
    rows = [row for row in failed if not _end_in_one_error(row, parses)]
    if not rows:
        is_unexplained = bool(failed) and all(finding.soft for finding in found)
        return _text_before_the_error(source_map, failed[0], parses) if is_unexplained else None

    def most_telling(row: Check) -> tuple[bool, bool, bool]:
        return row.status != "fail", row.strategy not in parses, row.strategy != "token"

    row = min(rows, key=most_telling)
    place = finding_at(source_map, source_map.end, "modes-disagree", "message", "", "")
    for finding in found:
        if (row.strategy in finding.strategies) != (NONSTREAM in finding.strategies):
            place = finding
            break
    modes = f"Streaming ({row.strategy}) and not streaming" if row.strategy in parses else "Chunkings"
    return replace(
        place,
        kind="modes-disagree",
        message=f"{modes} give different results: {row.detail}.",
        got=None,
        wanted=None,
        soft=row.status == "soft_pass",
        strategy=row.strategy,
        step=place.step if place.strategy == row.strategy else None,
        strategies=tuple(row.strategy for row in rows if row.strategy in parses),
    )


def _compared(row: Check, parses: Mapping[str, Parse]) -> list[str]:
    if row.check == "split_invariance":
        return [strategy for strategy in parses if strategy != NONSTREAM]
    return [strategy for strategy in (row.strategy, NONSTREAM) if strategy in parses]


def _end_in_one_error(row: Check, parses: Mapping[str, Parse]) -> bool:
    """Then the modes agree, since what a stream has sent before its error is no result."""
    errors = {exception_type(parses[strategy]) for strategy in _compared(row, parses)}
    return len(errors) == 1 and None not in errors


def _text_before_the_error(source_map: SourceMap, row: Check, parses: Mapping[str, Parse]) -> Finding:
    strategies = tuple(_compared(row, parses))
    error = parses[strategies[0]].exception or ""
    message = "Every mode ends in an error, which is accepted here. The spec objects to the text streamed before it."
    finding = finding_at(source_map, source_map.end, "parser-error", "exception", error, message)
    return replace(finding, soft=row.status == "soft_pass", strategy=strategies[0], strategies=strategies)
