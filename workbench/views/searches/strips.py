"""A sweep as strips under the tokens, one group for each engine. A click on a cell opens it in the stepper."""

import shlex
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len

from workbench.judge.case import Case
from workbench.judge.harm import worst_harm
from workbench.searches.sweep import Point
from workbench.searches.variants import sample_of
from workbench.text import visible
from workbench.trace import NONSTREAM, Json
from workbench.views.html import render
from workbench.views.searches.rows import Rows

LEGEND = {
    "pass": (".", "pass"),
    "soft_pass": ("~", "soft pass"),
    "fail": ("x", "fail"),
    "handed": ("!", "an unfinished call has valid arguments"),
    "lie": ("F", "the finish reason hides the cut"),
    "unsupported": ("?", "not judged"),
}
_WIDTH = 72  # columns of tokens in a terminal


@dataclass(frozen=True)
class Cell:
    look: str  # a key of the legend
    number: int  # of its point
    title: str


class Strips(Rows):
    columns = (
        "engine",
        "axis",
        "at",
        "outcome",
        "harm",
        "handed_out",
        "false_finish",
        "message",
        "fixture_id",
        "strategy",
    )

    def __init__(self, points: list[Point]) -> None:
        self.points = points
        fixture, tokenization = sample_of(points[0].case)
        self.title, self.tokens = fixture.id, [token.text for token in tokenization.tokens]

    def rows(self) -> list[Json]:
        return [
            {
                "engine": point.case.engine,
                "axis": point.axis,
                "at": point.at,
                "outcome": point.outcome,
                "harm": point.harm,
                "handed_out": point.handed_out,
                "false_finish": point.false_finish,
                "message": point.message,
                "fixture_id": point.case.fixture_id,
                "strategy": point.strategy,
            }
            for point in self.points
        ]

    @cached_property
    def strips(self) -> dict[str, dict[str, dict[int, Cell]]]:
        """By engine, strip and place."""
        found: dict[str, dict[str, dict[int, Cell]]] = {}
        for number, point in enumerate(self.points):
            strips = found.setdefault(point.case.engine, {})
            title = f"{point.harm or point.outcome}. {point.message}".strip()
            if point.axis == "mistake":
                title = f"{_mistake_name(point)}: {title}"
            strips.setdefault(point.axis, {})[point.at] = Cell(_look(point), number, title)
            if point.axis == "truncate" and point.case.parses:
                said = f'It says "{point.false_finish}".' if point.false_finish else "No false finish reason."
                cell = Cell("lie" if point.false_finish else "pass", number, said)
                strips.setdefault("finish", {})[point.at] = cell
        return found

    def case_of(self, engine: str) -> Case:
        return next(point.case for point in self.points if point.case.engine == engine)

    def notes(self, engine: str) -> list[str]:
        strips, case = self.strips[engine], self.case_of(engine)
        if not case.parses:
            return [f"{case.shown_status}: {visible(str(case.reason))}"]
        counts = {
            "cuts fail": ("cut", "fail"),
            "truncations hand out an unfinished call": ("truncate", "handed"),
            "have a false finish reason": ("finish", "lie"),
            "mistakes of a model end in a harm": ("mistake", "fail"),
        }
        notes = []
        for what, (strip, look) in counts.items():
            looks = [cell.look for cell in strips.get(strip, {}).values()]
            if looks:
                notes.append(f"{looks.count(look)} of {len(looks)} {what}")
        if case.parses and len(strips["every"]) == 1:
            notes.append("it streams one token a delta")
        return notes

    @property
    def worst(self) -> Point:
        """The first of the most harmful points, where the model makes no mistake of ours."""
        points = [point for point in self.points if point.axis != "mistake"]
        harm = worst_harm(point.harm for point in points)
        return next(point for point in points if point.harm == harm)

    def __repr__(self) -> str:
        lines = [self.title]
        for engine, strips in self.strips.items():
            lines += [f"{engine}: {'; '.join(self.notes(engine))}"]
            lines += [f"  {visible(caveat)}" for caveat in self.case_of(engine).footnotes]
            sizes = "  ".join(f"{size} {LEGEND[cell.look][0]}" for size, cell in strips["every"].items())
            whole = "".join(f"  not streamed {LEGEND[cell.look][0]}" for cell in strips.get(NONSTREAM, {}).values())
            lines += [f"  tokens a delta: {sizes}{whole}"]
        for part in _lines_of(self.tokens):
            lines += ["", "│".join(visible(text) for _, text in part) + "│"]
            for engine, strips in self.strips.items():
                for name in (name for name in strips if name not in ("every", "mistake", NONSTREAM)):
                    marks = (_under(text, strips[name].get(at)) for at, text in part)
                    lines += [f"{''.join(marks)}  {engine} {name}"]
        lines += ["", "   ".join(f"{mark} {meaning}" for mark, meaning in LEGEND.values())]
        if self.worst.harm:
            words = shlex.join([self.worst.case.fixture_id, "--strategy", self.worst.strategy])
            lines.append(f"The worst is {self.worst.harm}, on {self.worst.case.engine}. Give `shrink` this: {words}")
        if harmed := [point for point in self.points if point.axis == "mistake" and point.harm]:
            lines.append("Where the model makes a mistake:")
            lines += [f"  {point.harm} on {point.case.engine}: {point.case.fixture_id}" for point in harmed]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("sweep", view=self, legend=LEGEND)._repr_html_()


def _mistake_name(point: Point) -> str:
    return point.case.fixture_id.rpartition(".mistake-")[2]


def _look(point: Point) -> str:
    if point.handed_out:
        return "handed"
    return point.outcome if point.outcome in LEGEND else "unsupported"


def _lines_of(tokens: list[str]) -> list[list[tuple[int, str]]]:
    """The tokens, each with the count that ends at it."""
    lines: list[list[tuple[int, str]]] = [[]]
    for at, text in enumerate(tokens, 1):
        if lines[-1] and sum(cell_len(visible(it)) + 1 for _, it in [*lines[-1], (at, text)]) > _WIDTH:
            lines.append([])
        lines[-1].append((at, text))
    return lines


def _under(token: str, cell: Cell | None) -> str:
    return " " * cell_len(visible(token)) + (LEGEND[cell.look][0] if cell else " ")
