"""Prompts beside the official one: as a view, a frame, text for a terminal, and a section of a run's report."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise, zip_longest
from typing import TYPE_CHECKING, Literal

from markupsafe import Markup

from workbench.diagnosis.symptoms import Symptom
from workbench.formats.models import Model
from workbench.prompts.check import PromptCheck, PromptFinding, Span
from workbench.prompts.side_by_side import Prompt
from workbench.text import counted, shortened, visible
from workbench.trace import Json
from workbench.views.html import Html, render
from workbench.views.repro import prompt_command
from workbench.views.runs import Runs

if TYPE_CHECKING:
    from workbench.views.frames import Frame

_JSON_START = re.compile(r'[{\[]\s*"')
_WORD = re.compile(r"\w+|.", re.DOTALL)
_LONGEST_WORD_DIFF = 2000  # characters in a line; the comparison takes quadratic time
_COLUMNS = ("engine", "kind", "path", "message", "layer", "line", "conversation")
_COUNTED = {
    "prompt-dropped": "dropped",
    "prompt-changed": "changed",
    "prompt-markers": "with wrong markers",
    "prompt-refused": "refused",
    "template-fault": "template fault",
}
_LONGEST_PRINTED = 4000  # characters of a prompt


@dataclass(frozen=True)
class Block:
    """Neighbouring lines that stand in one relation, each as the official prompt's and the engine's."""

    relation: Literal["same", "harmless", "different"]
    lines: list[tuple[Markup, Markup]]


@dataclass(frozen=True, repr=False)
class Prompts:
    """What `wb.prompt` gives. It shows each engine's prompt beside the official one.

    Attributes:
        model: Whose prompts they are.
        by_engine: Each engine's prompt, with what was found in it.
        builds: Each engine's name and version.
        request_faults: What the doctor finds in the request itself.
    """

    model: Model
    by_engine: Mapping[str, Prompt]
    builds: Mapping[str, str]
    request_faults: Sequence[Symptom] = ()

    def __repr__(self) -> str:
        return "\n".join(f"{self.builds[name]}: {headline(prompt.check)}" for name, prompt in self.by_engine.items())

    @property
    def owner(self) -> str:
        model = self.model
        is_lent = model.base is not None and model.template is None
        return f"{model.original.repo} in place of {model.repo}" if is_lent else model.repo

    @property
    def prompts(self) -> dict[str, str | None]:
        """The text on each engine, or None where it made none."""
        return {name: prompt.text for name, prompt in self.by_engine.items()}

    @property
    def official(self) -> str | None:
        """The text that the model's own template writes, or None without one."""
        return next(iter(self.by_engine.values())).official

    @property
    def findings(self) -> "Frame":
        """A row for each finding: `engine`, `kind`, `path`, `message`, `layer`, `line` and `conversation`."""
        from workbench.views.frames import Frame

        return Frame(self._rows(), columns=list(_COLUMNS))

    def _rows(self) -> list[Json]:
        rows = []
        for name, prompt in self.by_engine.items():
            for found in prompt.check.findings:
                rows.append({"engine": name} | {column: getattr(found, column) for column in _COLUMNS[1:]})
            for fault in self.request_faults:
                row = {
                    "engine": name,
                    "kind": fault.code,
                    "path": fault.where.rpartition(" ")[2],
                    "message": fault.message,
                }
                rows.append(dict.fromkeys(_COLUMNS) | row | {"layer": "request"})
        return rows

    def to_json(self) -> Json:
        return {
            "prompts": self.prompts,
            "findings": self._rows(),
            "official": self.official,
            "model": self.model.repo,
            "builds": dict(self.builds),
            "unchecked": {name: p.check.unchecked for name, p in self.by_engine.items() if p.check.unchecked},
        }

    def _repr_html_(self) -> str:
        panels = []
        for name, prompt in self.by_engine.items():
            panels.append({"name": self.builds[name], "prompt": prompt, "blocks": blocks_of(prompt, self.model)})
        return render(
            "prompts", owner=self.owner, panels=panels, headline=headline, faults=self.request_faults
        )._repr_html_()


def headline(check: PromptCheck) -> str:
    kinds: list[str] = [found.kind for found in check.findings]
    if any(found.kind == "prompt-refused" and not found.conversation for found in check.findings):
        return "refuses the request"
    if kinds:
        return ", ".join(
            counted(kinds.count(kind), words) if kind == "template-fault" else f"{kinds.count(kind)} {words}"
            for kind, words in _COUNTED.items()
            if kind in kinds
        )
    if check.identical and not check.unchecked:
        return "the same as the template's, byte for byte"
    return "not checked" if check.unchecked else "laid out differently, with no finding"


def blocks_of(prompt: Prompt, model: Model) -> list[Block]:
    """The two prompts line by line. A line that differs only in how it spells the same JSON is harmless."""
    findings = prompt.check.findings
    official = _Lines(prompt.official, model, [span for found in findings for span in found.official_spans], "lost")
    engine = _Lines(prompt.text, model, [span for found in findings for span in found.engine_spans], "wrong")
    rows: list[tuple[Literal["same", "harmless", "different"], Markup, Markup]] = []
    matcher = difflib.SequenceMatcher(None, official.meanings, engine.meanings)
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        for left, right in zip_longest(range(start, end), range(other_start, other_end)):
            if tag != "equal":
                own, other = _differing_words(official.text_at(left), engine.text_at(right))
                rows.append(("different", official.drawn(left, own), engine.drawn(right, other)))
            elif official.text_at(left) == engine.text_at(right):
                rows.append(("same", official.drawn(left), engine.drawn(right)))
            else:
                rows.append(("harmless", official.drawn(left), engine.drawn(right)))
    return [Block(relation, [row[1:] for row in run]) for relation, run in groupby(rows, key=lambda row: row[0])]


class _Lines:
    """A prompt cut after each newline and before each marker that opens a turn, as some templates use no newlines."""

    def __init__(self, text: str | None, model: Model, faults: Sequence[Span], style: str) -> None:
        self._text, self._faults, self._style = text or "", faults, style
        self._markers = model.marker_pattern
        special = {token.text for token in model.tokens if token.kind == "special"} - set(model.stops[:1])
        cuts = {0, len(self._text), *(found.end() for found in re.finditer("\n", self._text))}
        line_start = 0
        for found in self._markers.finditer(self._text):
            line_start = max(line_start, self._text.rfind("\n", line_start, found.start()) + 1)
            if found[0] in special and self._markers.sub("", self._text[line_start : found.start()]):
                cuts.add(line_start := found.start())
        self._spans = list(pairwise(sorted(cuts)))
        self.meanings = [_meaning(self._text[start:end]) for start, end in self._spans]

    def text_at(self, line: int | None) -> str:
        return "" if line is None else self._text[slice(*self._spans[line])]

    def drawn(self, line: int | None, differing: Sequence[Span] = ()) -> Markup:
        if line is None:
            return Markup()
        (offset, end), text = self._spans[line], self.text_at(line)
        faults = [(left - offset, right - offset) for left, right in self._faults if left < end and right > offset]
        styles = [""] * len(text)
        markers = [found.span() for found in self._markers.finditer(text)]
        for style, spans in (("marker", markers), ("other", differing), (self._style, faults)):
            for left, right in spans:
                left, right = max(left, 0), min(right, len(text))
                styles[left:right] = [style] * (right - left)
        parts, start = [], 0
        for style, run in groupby(styles):
            stop = start + len(list(run))
            tag = "mark" if style == self._style else "span"
            piece = visible(text[start:stop])
            parts.append(Markup('<{0} class="{1}">{2}</{0}>').format(tag, style, piece) if style else piece)
            start = stop
        return Markup().join(parts)


def _meaning(line: str) -> str:
    """The line with its JSON in one spelling."""
    found = _JSON_START.search(line)
    if not found:
        return line
    try:
        value, end = json.JSONDecoder().raw_decode(line, found.start())
    except (ValueError, RecursionError):
        return line
    return line[: found.start()] + json.dumps(value, sort_keys=True) + line[end:]


def _differing_words(one: str, other: str) -> tuple[list[Span], list[Span]]:
    """None in JSON, where the order of keys would mark nearly every word and bury the findings."""
    if max(len(one), len(other)) > _LONGEST_WORD_DIFF or (_meaning(one) != one and _meaning(other) != other):
        return [], []
    words = [[found.span() for found in _WORD.finditer(text)] for text in (one, other)]
    matcher = difflib.SequenceMatcher(None, _WORD.findall(one), _WORD.findall(other), autojunk=False)
    own: list[Span] = []
    others: list[Span] = []
    for tag, start, end, other_start, other_end in matcher.get_opcodes():
        if tag != "equal":
            own += words[0][start:end]
            others += words[1][other_start:other_end]
    return own, others


def terminal_lines(prompts: Prompts, whole: bool = False) -> Iterator[str]:
    """The verdicts and the findings, and then each different prompt once, unless it would push those off the screen."""
    for name, prompt in prompts.by_engine.items():
        yield f"{prompts.builds[name]}: {headline(prompt.check)}"
        if prompt.check.unchecked:
            yield f"  {prompt.check.unchecked}"
        for found in prompt.check.findings:
            yield f"  {found.kind} {found.path} [{found.layer}{f', line {found.line}' if found.line else ''}]"
            yield f"    {found.message}"
            if found.conversation:
                yield f"    messages: {shortened(json.dumps(found.conversation), 700)}"
    for fault in prompts.request_faults:
        yield from (f"{fault.code} {fault.where} [request]", f"  {fault.message}")
    owners: dict[str, list[str]] = {}
    if prompts.official is not None:
        owners[prompts.official] = ["the template"]
    for name, text in prompts.prompts.items():
        if text is not None:
            owners.setdefault(text, []).append(prompts.builds[name])
    if not whole and max(map(len, owners), default=0) > _LONGEST_PRINTED:
        yield f"The longest prompt has {max(map(len, owners)):,} characters. --whole prints each."
        return
    for text, names in owners.items():
        yield from ("", f"--- {prompts.owner}, as written by {' and '.join(names)}")
        yield from visible(text, breaks=True).split("\n")


def prompt_section(runs: Runs) -> Html:
    """What the run found in each model's prompt. Models with the same result share an entry."""
    run = runs.only
    groups: dict[object, list[PromptCheck]] = {}
    for check in sorted(run.prompts, key=lambda check: (not check.findings, bool(check.unchecked), check.model)):
        groups.setdefault((headline(check), *_said(check.findings)), []).append(check)
    command = partial(prompt_command, run.engine)
    return render("prompt_checks", groups=list(groups.values()), headline=headline, command=command)


def _said(findings: Iterable[PromptFinding]) -> list[tuple[str, str]]:
    return [(found.path, found.message) for found in findings]
