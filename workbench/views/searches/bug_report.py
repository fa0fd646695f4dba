"""A bug report in Markdown. Whatever a model or an engine wrote stands inside code, where a tracker obeys nothing."""

import json
import re
import shlex
from dataclasses import dataclass, replace

from workbench.corpus.record import to_record
from workbench.corpus.tokens import APPROXIMATE, pieces_file
from workbench.judge.causes import signature
from workbench.judge.compare import parse_to_json
from workbench.searches.shrink import Shrunk, sample_of
from workbench.trace import NONSTREAM, Parse
from workbench.views.html import pretty, render
from workbench.views.repro import repro
from workbench.views.text import visible

_FINDINGS = 6


@dataclass(frozen=True)
class BugReport:
    markdown: str

    def __repr__(self) -> str:
        return self.markdown

    def _repr_html_(self) -> str:
        # As source, since it is there to be copied.
        return render("bug_report", markdown=self.markdown)._repr_html_()


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def block(text: str, language: str = "text") -> str:
    return f"{(fence := _fence(text, 3))}{language}\n{text}\n{fence}"


def code(text: object) -> str:
    fence = _fence(drawn := visible(str(text)), 1)
    return f"{fence}{(pad := ' ' * (len(fence) > 1))}{drawn}{pad}{fence}"


def bug_report(shrunk: Shrunk) -> BugReport:
    case, (fixture, tokenization) = shrunk.case, sample_of(shrunk.case)
    cause = signature(case)
    settings = {"engine": case.engine, "commit": shrunk.engine.commit, **shrunk.engine.details, **case.config}
    settings |= {"thinking": fixture.thinking, "prompt ends in": fixture.generation_prompt}
    settings |= {"output ended by": "max_tokens" if fixture.truncated else "a stop token"}
    observed: dict[str, list[str]] = {}
    for strategy, parse in case.parses.items():
        observed.setdefault(_drawn_parse(parse), []).append(strategy)
    command, advice = _repro(shrunk)
    parts = [
        f"# Tool call parsing: {cause.sentence.rstrip('.') if cause else shrunk.finding.kind}",
        "\n".join(f"- {name}: {code(value)}" for name, value in settings.items() if value is not None),
        "## Input",
        "The model's output. `·` is a space, `↵` a newline and `⇥` a tab.",
        block(visible(fixture.raw, breaks=True)),
        f"Its tokens{', split by rule for want of a tokenizer' * case.approximate}, with `│` between them:",
        block("│".join(visible(token.text) for token in tokenization.tokens)),
        "The request's tools:",
        block(json.dumps(fixture.tools), "json"),
        "## Expected",
        block(_drawn_parse(fixture.expected) if fixture.expected else "No call, as the output holds no whole one."),
        "## Observed",
        "\n".join(f"- {finding.kind}: {code(finding.message)}" for finding in case.findings[:_FINDINGS]),
        *(f"{_modes(strategies)}:\n\n{block(parse)}" for parse, strategies in observed.items()),
        "## Reproduce",
        " ".join(["This replays the tokens through the engine's own code, with no weights and no GPU.", *advice]),
        "It needs toolcall-workbench. The line of `fixture.jsonl` is the fixture record.",
        block(command, "sh"),
    ]
    return BugReport("\n\n".join(parts) + "\n")


def _modes(strategies: list[str]) -> str:
    streams = ", ".join(code(name) for name in strategies if name != NONSTREAM)
    modes = ["without streaming"] * (NONSTREAM in strategies) + [f"streamed as {streams}"] * bool(streams)
    return " and ".join(modes).capitalize()


def _drawn_parse(parse: Parse) -> str:
    lines = pretty(parse_to_json(parse)).split("\n")
    return "\n".join(line[: len(line) - len(text := line.lstrip(" "))] + visible(text) for line in lines)


def _repro(shrunk: Shrunk) -> tuple[str, list[str]]:
    """Shell commands that need no file. Each file is one line of ASCII JSON, so nothing can end it early."""
    fixture, tokenization = sample_of(shrunk.case)
    files = {"fixture.jsonl": to_record(fixture)}
    if tokenization.source != APPROXIMATE and fixture.tokenizer:
        files["pieces.json"] = pieces_file([(fixture.tokenizer, tokenization.tokens)])
    config = shrunk.case.config | ({"tokens": "pieces"} if "pieces.json" in files else {})
    case = replace(shrunk.case, fixture=replace(fixture, origin="path"), config=config)
    command, advice = repro(case, shrunk.engine)
    if fixture.strategies and "--strategy" not in command:
        command += f" --strategy {shlex.quote(fixture.strategies[0])}"
    lines = [f"cat > {name} <<'EOF'\n{json.dumps(content)}\nEOF" for name, content in files.items()]
    # The commands save the record themselves. An engine's own words for its build stay out of the prose.
    notes = [code(note) if "build" in note else note for note in advice if "fixture.jsonl" not in note]
    return "\n".join(['cd "$(mktemp -d)"', *lines, command]), notes
