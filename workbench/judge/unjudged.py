"""Findings that say why an engine's parser cannot be judged: the request, the grammar or the model came first."""

from workbench.judge.checks import not_an_object
from workbench.judge.findings import Finding, Kind, finding_at
from workbench.judge.source_map import SourceMap
from workbench.text import shortened
from workbench.trace import Parse, offsets

_QUOTED = 40  # characters of the output, at the most


def refusal(source_map: SourceMap, words: str) -> Finding:
    return finding_at(source_map, (0, 0), "request-refused", "request", "", words)


def block(source_map: SourceMap, token: int) -> Finding:
    """`token` is one past the last where the grammar does not let the output end."""
    starts = offsets(source_map.tokens)
    if token < len(source_map.tokens):
        text, end = source_map.tokens[token].text, starts[token + 1]
        message = f"The engine's grammar does not let the model write {text!r} here."
    else:
        text, end = "", starts[-1]
        message = "The engine's grammar does not let the model stop here."
    return Finding("blocked-by-grammar", "raw_output", text, starts[token], end, token, message)


def format_problem(source_map: SourceMap) -> Finding | None:
    """The first place at which the model left its format, or at which the format leaves a doubt."""
    if source_map.problem is None:
        return None
    at, problem, _ = source_map.problem
    line = source_map.raw.count("\n", 0, at) + 1
    column = at - source_map.raw.rfind("\n", 0, at)
    text = source_map.raw[at : at + _QUOTED].partition("\n")[0]
    kind: Kind = "off-format"
    message = f"The model's output is off format at line {line}, column {column}: {problem}."
    if source_map.is_ambiguous and source_map.reading.ambiguous:
        kind = "ambiguous"
        message = f"The format cannot say what the output means at line {line}, column {column}: {problem}."
    elif source_map.is_ambiguous:
        kind = "ambiguous"
        message = f"The format was learned only in part, and does not cover line {line}, column {column}: {problem}."
    if "\r\n" in source_map.raw:
        message += " It has CRLF line ends: are they the model's?"
    return finding_at(source_map, (at, at + len(text)), kind, "raw_output", text, message)


def outcome(parse: Parse) -> str:
    """What an engine does with an output, as the rest of a sentence about that engine."""
    if parse.exception is not None:
        return "answers with an error"
    if any(map(not_an_object, parse.tool_calls)):
        return "hands out a call whose arguments cannot be parsed"
    if parse.tool_calls:
        names = (shortened(call.name, _QUOTED) or "no name" for call in parse.tool_calls)
        return f"hands out a call to {' and '.join(names)}"
    return "hands out no call"
