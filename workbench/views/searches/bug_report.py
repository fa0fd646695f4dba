"""A bug report in Markdown. Whatever a model or an engine wrote stands inside code, where a tracker obeys nothing."""

import json
import re
from dataclasses import dataclass

from workbench.judge.case import Case
from workbench.judge.caveats import CAVEAT_MEANINGS
from workbench.judge.compare import parse_to_json
from workbench.judge.fault import Fault
from workbench.judge.harm import HARM_MEANINGS
from workbench.redact import mask
from workbench.searches.shrink import Shrunk, needs_its_key
from workbench.searches.variants import sample_of
from workbench.text import visible
from workbench.trace import NONSTREAM, Parse
from workbench.views.html import pretty, render
from workbench.views.repro import repro

MOST_FINDINGS = 6
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9 .,'-]+")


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
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def code(text: object) -> str:
    drawn = visible(str(text))
    fence = _fence(drawn, 1)
    if len(fence) > 1:
        drawn = f" {drawn} "
    return f"{fence}{drawn}{fence}"


def bug_report(shrunk: Shrunk) -> BugReport:
    if shrunk.case.masked:
        raise needs_its_key(shrunk.case)
    parts = [*_heading(shrunk), *_input(shrunk), *_outcome(shrunk.case, shrunk.fault), *_reproduction(shrunk)]
    return BugReport("\n\n".join(parts) + "\n")


def _heading(shrunk: Shrunk) -> list[str]:
    fault, case, fixture = shrunk.fault, shrunk.case, shrunk.fixture
    title = fault.cause.sentence.rstrip(".") if fault.cause else fault.finding.kind
    parts = [f"# Tool call parsing: {title}"]
    if fault.harm:
        parts.append(f"Harm: `{fault.harm}`. {case.meaning if fault.harm == case.harm else HARM_MEANINGS[fault.harm]}")
    if case.is_unconfirmed:
        parts.append(f"Unconfirmed. {' '.join(CAVEAT_MEANINGS[caveat] for caveat in case.caveats)}")
    if case.harm_note:
        parts.append(f"Note: {code(case.harm_note)}")
    settings = {
        "engine": case.engine,
        "commit": case.build.commit,
        **case.build.details,
        **case.config,
        "thinking": fixture.thinking,
        "prompt ends in": fixture.generation_prompt,
        "output ended by": "max_tokens" if fixture.truncated else "a stop token",
    }
    lines = [f"- {name}: {code(mask(str(value)))}" for name, value in settings.items() if value is not None]
    return [*parts, "\n".join(lines)]


def _input(shrunk: Shrunk) -> list[str]:
    fixture, tokenization = sample_of(shrunk.case)
    parts = [
        "## Input",
        "The model's output. `·` is a space, `↵` a newline and `⇥` a tab.",
        block(visible(fixture.raw, breaks=True)),
        "Its tokens, with `│` between them:",
        block("│".join(visible(token.text) for token in tokenization.tokens)),
    ]
    if fixture.request.beyond_tools:
        about = "The request. The fault needs more of it than the tools, so read it before you post this:"
        return [*parts, about, block(json.dumps(fixture.request.body), "json")]
    return [*parts, "The request's tools:", block(json.dumps(fixture.tools), "json")]


def _outcome(case: Case, fault: Fault) -> list[str]:
    """The response with the fault comes first. One with some other fault would only confuse."""
    expected = case.source_map.meant if case.source_map else None
    wanted = [block(_drawn_parse(expected) if expected else "No call, as the output holds no whole one.")]
    if case.is_malformed:
        mistake = code(case.model_fault.message) if case.model_fault else "The output is malformed."
        if expected:
            wanted = [f"{mistake} The client should get the call that the model meant, or else its text.", *wanted]
        else:
            wanted = [f"{mistake} Unless the call can be recovered, the client should get its text."]
    findings = [f"- {finding.kind}: {code(finding.message)}" for finding in fault.findings[:MOST_FINDINGS]]
    observed: dict[str, list[str]] = {}
    for strategy in sorted(case.parses, key=lambda name: name != fault.strategy):
        if strategy in (fault.strategy, NONSTREAM, *fault.finding.strategies) or not case.harms.get(strategy):
            observed.setdefault(_drawn_parse(case.parses[strategy]), []).append(strategy)
    return [
        "## Expected",
        *wanted,
        "## Observed",
        "\n".join(findings),
        *(f"{_modes(strategies)}:\n\n{block(parse)}" for parse, strategies in observed.items()),
    ]


def _reproduction(shrunk: Shrunk) -> list[str]:
    command, advice = repro(shrunk.case, shrunk.fault.strategy, standalone=True, is_whole=True)
    # Advice may quote a version or the names of a request's fields.
    notes = [note if _PLAIN_WORDS.fullmatch(note) else code(note) for note in advice]
    if shrunk.fixture.model.without_template is not shrunk.fixture.model:
        notes.append("The fault needs the model's chat template, so these commands hold it. Read it before you post.")
    return [
        "## Reproduce",
        " ".join(["This replays the tokens through the engine's own code, with no weights and no GPU.", *notes]),
        block(command, "sh"),
    ]


def _modes(strategies: list[str]) -> str:
    streams = ", ".join(code(name) for name in strategies if name != NONSTREAM)
    if not streams:
        return "Without streaming"
    if NONSTREAM in strategies:
        return f"Without streaming, and streamed as {streams}"
    return f"Streamed as {streams}"


def _drawn_parse(parse: Parse) -> str:
    """As JSON, with all whitespace drawn but the indentation."""
    lines = []
    for line in pretty(parse_to_json(parse)).split("\n"):
        text = line.lstrip(" ")
        lines.append(line.removesuffix(text) + visible(text))
    return "\n".join(lines)
