"""A bug report in Markdown. Whatever a model or an engine wrote stands inside code, where a tracker obeys nothing."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from workbench.judge.case import Case
from workbench.judge.caveats import CAVEAT_MEANINGS
from workbench.judge.compare import parse_to_json
from workbench.judge.fault import Fault
from workbench.judge.harm import HARM_MEANINGS
from workbench.redact import mask
from workbench.searches.evidence import Evidence
from workbench.searches.variants import sample_of
from workbench.text import printable, shortened, visible
from workbench.trace import NONSTREAM, Parse
from workbench.views.html import pretty, render
from workbench.views.repro import repro
from workbench.wire.protocols import PATHS

MOST_FINDINGS = 6
_MOST_PLACES = 4
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9 .,'-]+")
_WORKBENCH = (
    "This was found with toolcall-workbench, a Python tool that feeds a given model output to the engine's own server "
    "in place of a model, with no weights and no GPU. It installs from source with `pip install .`. "
    "The script below writes the input above to a temporary folder, and sends it through the whole server."
)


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


def code(text: str, draw: Callable[[str], str] = visible) -> str:
    drawn = draw(text)
    fence = _fence(drawn, 1)
    if len(fence) > 1:
        drawn = f" {drawn} "
    return f"{fence}{drawn}{fence}"


def _sentence(text: str) -> str:
    """One of ours, which may quote a version, a model or the names of a request's fields."""
    return text if _PLAIN_WORDS.fullmatch(text) else code(text, printable)


def bug_report(found: Evidence) -> BugReport:
    case, fault = found.case, found.fault
    parts = [*_heading(case, fault), *_input(case, fault), *_outcome(case, fault), *_place(found), *_test(found)]
    return BugReport("\n\n".join([*parts, *_replay(case, fault)]) + "\n")


def _heading(case: Case, fault: Fault) -> list[str]:
    fixture, setup, build = sample_of(case).fixture, case.setup, case.build
    parser = setup.tool_parser or setup.parser
    where = f"parser {code(parser, printable)}" if parser else code(build.name)
    symptom = fault.cause.sentence.rstrip(".") if fault.cause else code(shortened(fault.finding.message, 100))
    parts = [f"# {code(mask(fixture.model.repo))} with {where}: {symptom}"]
    if fault.harm:
        parts.append(case.meaning if fault.harm == case.harm else HARM_MEANINGS[fault.harm])
    settings = {
        "Engine, as a local build" if build.own_code else "Engine": f"{build.name} {build.version}",
        "Commit": build.commit,
        "llama-server": build.details.get("llama_server"),
        "Model": fixture.model.repo,
        "Tool parser": parser,
        "Reasoning parser": setup.reasoning_parser or None,
        "Chat template": setup.template.file or build.go_template,
        "Other server settings": " ".join(build.flags) or None,
        "Endpoint": PATHS[case.api],
        "Thinking": {True: "on", False: "off", None: None}[fixture.thinking],
        "The prompt ends in": fixture.generation_prompt or None,
        "The output ends by": "max_tokens" if fixture.truncated else "a stop token",
    }
    parts.append(
        "\n".join(f"- {name}: {code(mask(str(value)), printable)}" for name, value in settings.items() if value)
    )
    doubts = [*(CAVEAT_MEANINGS[caveat] for caveat in case.caveats), *case.assumptions]
    doubts += [case.harm_note] if case.harm_note else []
    if doubts:
        parts += ["A real deployment may differ in these points:", "\n".join(f"- {_sentence(it)}" for it in doubts)]
    return parts


def _input(case: Case, fault: Fault) -> list[str]:
    fixture, tokenization = sample_of(case)
    pieces, unit = [token.text for token in tokenization.tokens], "tokens"
    if fault.strategy not in (NONSTREAM, "token"):
        pieces, unit = case.fed_texts(fault.strategy), "deltas, of several tokens as speculative decoding gives"
    parts = [
        "## Input",
        "The smallest model output that was found to show it. "
        "`·` is a space, `↵` a newline, `␍` a return and `⇥` a tab.",
        block(visible(fixture.raw, breaks=True)),
        f"Its {unit}, with `│` between them:",
        block("│".join(map(visible, filter(None, pieces)))),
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
    # That the modes disagree shows in the responses themselves.
    findings = [finding for finding in fault.findings if finding.kind != "modes-disagree"][:MOST_FINDINGS]
    modes = {fault.strategy: "streamed in those deltas", "token": "streamed token by token", NONSTREAM: "not streamed"}
    observed: dict[str, list[str]] = {}
    for strategy, words in modes.items():
        is_telling = strategy in (NONSTREAM, *fault.finding.strategies) or not case.harms.get(strategy)
        if strategy in case.parses and is_telling:
            observed.setdefault(_drawn_parse(case.parses[strategy]), []).append(words)
    return [
        "## Expected",
        *wanted,
        "## Observed",
        *(f"- {code(finding.message)}" for finding in findings),
        *(f"{' or '.join(words).capitalize()}:\n\n{block(parse)}" for parse, words in observed.items()),
    ]


def _place(found: Evidence) -> list[str]:
    """Only what was observed. Nothing here can tell which line is to blame."""
    parts, diff = [], found.lines
    if (trace := found.case.traces.get(found.fault.strategy)) and trace.traceback:
        traceback = "\n".join(map(printable, mask(trace.traceback).splitlines()))
        parts = ["The engine raises or logs this exception:", block(traceback)]
    elif diff and diff.fork:
        numbers: dict[str, list[str]] = {}
        for line in diff.only_here or diff.only_there:
            numbers.setdefault(f"{code(line.function)} in {code(line.file)}", []).append(str(line.line))
        runs = "runs these lines, and the other never does" if diff.only_here else "never reaches these lines"
        parts = [
            f"The parser was traced on this input and on a similar one that it gets right. This input {runs}. "
            "That is where the two part, and the cause may lie elsewhere.",
            "\n".join(f"- {place}: line {', '.join(them)}" for place, them in list(numbers.items())[:_MOST_PLACES]),
        ]
    elif files := found.files or (diff and dict.fromkeys(line.file for line in diff.lines)):
        names = ", ".join(map(code, files))
        parts = [f"The parser's code is in {names}. The fault was not traced to a line, and may lie elsewhere."]
    return ["## In the source", *parts] if parts else []


def _test(found: Evidence) -> list[str]:
    if not (test := found.test):
        return []
    state = "This test was generated, and has not been run. The results above come from the running server."
    if test.was_run:
        state = f"Its check fails on {code(found.case.engine)}, where it gets the same result as the server."
    if test.path.startswith("tools/") and not found.case.setup.template.is_fallback:
        state += " It holds the model's Go template, so read it before you post this."
    return [
        "## Test",
        f"Save this as `{test.path}`, and run `{test.command}`. It needs no model and no GPU. {state}",
        block(test.text.rstrip("\n"), "go" if test.path.endswith(".go") else "python"),
    ]


def _replay(case: Case, fault: Fault) -> list[str]:
    command, advice = repro(case, fault.strategy, standalone=True, is_whole=True)
    model = sample_of(case).fixture.model
    if model.without_template is not model:
        advice.append("The fault needs the model's chat template, so these commands hold it. Read it before you post.")
    return ["## Replay on the whole server", " ".join([_WORKBENCH, *map(_sentence, advice)]), block(command, "sh")]


def _drawn_parse(parse: Parse) -> str:
    """As JSON, with all whitespace drawn but the indentation."""
    lines = []
    for line in pretty(parse_to_json(parse)).split("\n"):
        text = line.lstrip(" ")
        lines.append(line.removesuffix(text) + visible(text))
    return "\n".join(lines)
