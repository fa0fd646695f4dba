"""What `make_parser` returns."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.engines.made_parser import OLDEST
from workbench.formats.models import Model
from workbench.formats.response_template import ResponseTemplate
from workbench.judge.case import Case
from workbench.judge.caveats import CAVEAT_MEANINGS
from workbench.judge.harm import HARMFUL, HARMS_TO_CALLS
from workbench.judge.recovery import HARM_OF
from workbench.searches.making_parser import Served
from workbench.text import shortened, visible
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.fits import FitView
from workbench.views.searches.rows import Rows

TEMPLATE_FILE = "response_template.json"
_MEASURES = {
    "sound": "Sound outputs replayed",
    "harmed_calls": "  with a call wrong, lost or blocked",
    "damaged_text": "  with only text damaged",
    "cut_calls": "  cut short, with a call that looks whole",
    "malformed": "Malformed outputs replayed",
    "recovered": "  recovered",
    "returned": "  returned as text",
    "mishandled": "  swallowed, wrong or an error",
    "prevented": "  prevented by a grammar",
}
_LIMITS = (
    "The parser knows what the chat template writes. No weights were run, so the model may write other things.",
    "Try it on a log of the model's real output with `workbench run --outputs FILE --parser DIR`.",
)
_README = """\
{name} reads the reasoning and the tool calls of {repo}.
toolcall-workbench made it from the model's chat template, for vLLM from {vllm} and SGLang from {sglang}.
The format is in model.json. Start to read at stream.py, which also works without an engine:

    from {name}.served import ServedModel
    from {name}.stream import parse

    model = ServedModel.load()
    parse(output, model.format, model.markers, {{"tool name": parameters}}, in_reasoning=False)

This is how it did when it was made.
"""


def _counts(sound: list[Case], malformed: list[Case]) -> dict[str, int]:
    harms = Counter("lost-call" if case.blocked or case.refused else case.harm for case in sound)
    recoveries = Counter(case.recovery for case in malformed)
    return {
        "sound": len(sound),
        "harmed_calls": sum(harms[harm] for harm in HARMS_TO_CALLS),
        "damaged_text": harms["damaged-text"],
        "cut_calls": harms["cut-call"],
        "malformed": sum(bool(case.parses) or case.blocked for case in malformed),
        "recovered": recoveries["recovered"],
        "returned": recoveries["returned"],
        "mishandled": sum(recoveries[recovery] for recovery in HARM_OF if recovery),
        "prevented": sum(case.blocked for case in malformed),
    }


@dataclass(frozen=True, repr=False)
class MadeParserView(Rows):
    """`frame` has a row for each engine with the made parser, and one with its built-in parser."""

    model: Model
    folder: Path
    name: str
    pairs: list[tuple[Served, Served]]  # for each engine, with the made parser and with the built-in one
    template: ResponseTemplate
    template_cases: list[Case]
    skipped: dict[str, str]  # the scenarios that the template cannot write, and why
    columns = ("engine", "parser", "is_made", *_MEASURES, "command")

    @property
    def harms_calls(self) -> bool:
        """Whether the made parser does a confirmed harm to a call, on sound or malformed output."""
        cases = [case for made, _ in self.pairs if made.advice for case in (*made.advice.trial.cases, *made.malformed)]
        return any(case.harm in HARMS_TO_CALLS and not case.caveats for case in cases)

    def _row(self, side: Served, is_made: bool) -> Json:
        row: Json = {"engine": side.fit.engine, "is_made": is_made, "obstacle": side.obstacle or None}
        if not (advice := side.advice):
            return row | {"parser": None, "command": None}
        return row | {
            "parser": advice.trial.parsers.tool,
            **_counts(advice.trial.judged, list(side.malformed)),
            "command": side.fit.command(advice),
            "breaks": {case.fixture_id: case.verdict for case in advice.trial.broken},
            "enforces": {rule[8:]: holds for rule, holds in advice.safeguards.items() if rule.startswith("enforce ")},
        }

    def rows(self) -> list[Json]:
        return [self._row(side, side is pair[0]) | {"build": pair[1].fit.build} for pair in self.pairs for side in pair]

    def to_json(self) -> Json:
        template = {"file": TEMPLATE_FILE if self.template.data else None, "limits": self.template.limits}
        about = {"model": self.model.repo, "folder": str(self.folder), "name": self.name}
        return about | {"engines": self.rows(), "response_template": template, "limits": self.limits}

    @property
    def limits(self) -> list[str]:
        cases = [case for made, _ in self.pairs if made.advice for case in made.advice.trial.cases]
        shown = [case for case in cases if case is cases[0] or case.harm in HARMFUL]
        limits = [*_LIMITS, f"Only the {cases[0].api} endpoint was tried. Choose another with --api."]
        if skipped := ", ".join(id.partition("--")[2] for id in self.skipped):
            limits.append(shortened(f"Not tried, as the template loses them or was not understood: {skipped}.", 300))
        caveats = dict.fromkeys(caveat for case in shown for caveat in case.caveats)
        return [*limits, *(f"{it}: {CAVEAT_MEANINGS[it]}" for it in caveats)]

    def _engine_lines(self, made: Served, usual: Served, folder: str) -> Iterator[str]:
        if not made.advice:
            yield f"{usual.fit.build} cannot serve with it: {shortened(visible(made.obstacle), 300)}"
            return
        ours, theirs = self._row(made, True), self._row(usual, False)
        table = [(usual.fit.build, "made", f"built-in {theirs['parser']}" if usual.advice else "built-in")]
        for key, words in _MEASURES.items():
            if ours[key] or theirs.get(key) or key in ("harmed_calls", "mishandled"):
                table.append((f"  {words}", str(ours[key]), str(theirs.get(key, "–"))))
        answers = {True: "yes", False: "no", None: "–"}
        for rule, holds in ours["enforces"].items():
            table.append((f"  Enforces {rule}", answers[holds], answers[theirs.get("enforces", {}).get(rule)]))
        yield from (f"{words:<46}{made_value:>5}  {usual_value}" for words, made_value, usual_value in table)
        if not usual.advice:
            yield f"  No built-in parser fits: {shortened(visible(usual.obstacle), 300)}"
        if breaks := FitView.breaks(made.fit, made.advice):
            yield "  Still breaks:"
            yield from (f"    {cases[0].verdict:<13}{words}" for cases, words in breaks)
        if ours["command"]:
            install = shlex.join(["pip", "install", folder])
            yield from ("  To serve with it, in the engine's environment:", f"    {install}", f"    {ours['command']}")
        else:
            yield "  No command is given, as the tools never reach the prompt. Use a template that writes them."

    def _template_lines(self) -> Iterator[str]:
        if not self.template.data:
            yield "No response template was written for transformers and trl."
        else:
            sound = [case for case in self.template_cases if case.parses and not case.is_malformed]
            unharmed = sum(case.harm not in HARMFUL for case in sound)
            yield f"{TEMPLATE_FILE} leaves {unharmed} of {len(sound)} sound outputs unharmed on {sound[0].engine}."
            yield "  For transformers and trl, put it into tokenizer_config.json as `response_template`."
        yield from (f"  {shortened(visible(limit), 300)}" for limit in self.template.limits)

    def _results(self, folder: str) -> str:
        engines = ["\n".join(self._engine_lines(*pair, folder)) for pair in self.pairs]
        return "\n\n".join([*engines, "\n".join(self._template_lines()), "\n".join(self.limits)])

    def readme(self) -> str:
        about = _README.format(name=self.name, repo=self.model.repo, **OLDEST)
        return f"{about}\n{self._results('.')}\n"

    def __repr__(self) -> str:
        wrote = f"Wrote the parser {self.name} for {self.model.repo} to {visible(str(self.folder))}."
        return f"{wrote}\n\n{self._results(str(self.folder.absolute()))}"

    def _repr_html_(self) -> str:
        return render("made_parser", text=repr(self))._repr_html_()
