"""Altair charts, shown as SVG images so that they need no network, no script and no trust."""

import base64
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import altair as alt
import vl_convert
from markupsafe import escape

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.text import shortened, visible
from workbench.trace import Json
from workbench.views.payload import telling_strategy
from workbench.views.runs import Runs

# Mid-tones, which read on a light page and on a dark one.
INK = "#7d8794"
_RED = "#dc4b52"
_DESTINATIONS = {"reasoning": "#b07cd8", "content": "#3a9d5d", "call": "#4c7fd9", "markup": "#aab2bd", "lost": _RED}
_MOST_BARS = 40  # what fits a notebook's width
_WIDEST_GRID = 500  # with its labels; a notebook scales a wider chart down, and its text with it
_LABEL_LENGTH = 16
# Labels are measured here and drawn in the reader's browser, whose font may be wider.
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
_MARGIN = {"left": 36, "right": 36, "top": 6, "bottom": 26}


@dataclass(frozen=True, repr=False)
class Figure:
    chart: Any  # the Altair chart, to change or save

    def __repr__(self) -> str:
        return f"Figure({self._title!r})"

    @property
    def _title(self) -> str:
        return self.chart.title if isinstance(self.chart.title, str) else "A chart"

    @cached_property
    def svg(self) -> str:
        text = {"labelColor": INK, "titleColor": INK, "labelFontSize": 12}
        lines = {"gridColor": INK, "gridOpacity": 0.2, "domainColor": INK, "tickColor": INK}
        config = {
            "font": _FONT,
            "axis": text | lines,
            "legend": text,
            "header": text,
            "title": {"color": INK, "anchor": "start"},
            "view": {"stroke": None},
        }
        spec = self.chart.to_dict(validate=False) | {"background": "transparent", "padding": _MARGIN, "config": config}
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        # In a notebook that is not trusted, JupyterLab shows an SVG only as the source of an image.
        source = "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()
        return f'<img class="wb-figure" alt="{escape(self._title)}" src="{source}">'


def chart_of(rows: list[Json], title: str) -> Any:
    return alt.Chart({"values": rows}, title=title)


def colours(field: str, palette: dict[str, str], title: str | None = None) -> Any:
    return alt.Color(f"{field}:N", scale=alt.Scale(domain=list(palette), range=list(palette.values())), title=title)


def fault_chart(runs: Runs) -> Figure:
    """Where leaks, drops and other damage to text occur, counted in fixtures. `.chart` is the Altair chart.

    Args:
        runs: The runs to count. Each gets a column.
    """
    counts: Counter[tuple[str, str]] = Counter()
    for case in runs.all_cases:
        counts.update((case.engine, fault) for fault in case.leaks_and_drops)
    rows = [{"engine": engine, "fault": fault, "fixtures": count} for (engine, fault), count in counts.items()]
    faults = Counter[str]()
    for (_, fault), count in counts.items():
        faults[fault] += count
    commonest_first = [fault for fault, _ in faults.most_common()]
    title = "Fixtures with leaks and drops, by place"
    base = chart_of(rows, title).encode(y=alt.Y("fault:N", title=None, sort=commonest_first).axis(labelLimit=250))
    if len(runs) == 1:
        bars = base.encode(x=alt.X("fixtures:Q").axis(None))
        numbers = bars.mark_text(color=INK, align="left", dx=4).encode(text="fixtures:Q")
        return Figure((bars.mark_bar(color=_RED, opacity=0.7) + numbers).properties(width=260, title=title))

    names = alt.Axis(labelAngle=-40, labelLimit=250, labelOverlap=False)
    base = base.encode(x=alt.X("engine:N", title=None, axis=names, sort=[run.name for run in runs.members]))
    shade = alt.Opacity("fixtures:Q", scale=alt.Scale(range=[0.06, 0.35]), legend=None)
    cells = base.mark_rect(color=_RED).encode(opacity=shade)
    width = min(76 * len({engine for engine, _ in counts}), _WIDEST_GRID)
    numbers = base.mark_text(color=_RED, fontWeight="bold").encode(text="fixtures:Q")
    return Figure((cells + numbers).properties(width=width, height=alt.Step(20), title=title))


def token_chart(case: Case, strategy: str | None = None) -> Figure:
    """Where each token went, and for how many steps the parser held it. `.chart` is the Altair chart.

    Of a long output it shows the tokens that were lost, and those that were held longest.

    Args:
        case: One case, such as `runs.case(fixture_id, "ollama")`.
        strategy: The chunking. The default is the one that the stepper opens on.
    """
    strategy = strategy or telling_strategy(case)
    if strategy not in case.traces:
        raise InputError(f"{case!r} has no such trace. Its traces: {', '.join(case.traces) or 'none'}.")
    response = case.responses[strategy]
    rows: list[Json] = []
    for number, (token, destination) in enumerate(zip(response.source_map.tokens, response.destinations, strict=True)):
        rows.append(
            {
                "token": f"{number} {shortened(visible(token.text), _LABEL_LENGTH)}",
                "number": number,
                "went to": "call" if ":" in destination.to else destination.to.removesuffix("_content"),
                "steps held": 0 if destination.out is None else destination.out - destination.fed,
            }
        )
    title = f"{case.engine}, {strategy}: where each token went"
    if len(rows) > _MOST_BARS:
        title += f" ({_MOST_BARS} of {len(rows)}: the lost, and the longest held)"
        notable = sorted(rows, key=lambda row: (row["went to"] != "lost", -row["steps held"]))
        rows = sorted(notable[:_MOST_BARS], key=lambda row: row["number"])
    present = {name: colour for name, colour in _DESTINATIONS.items() if any(row["went to"] == name for row in rows)}
    # Layers drop a sort by field, and would fall back to the labels' own order: 0, 1, 10, 11.
    in_order = alt.Scale(domain=[row["token"] for row in rows])
    base = chart_of(rows, title).encode(
        x=alt.X("token:N", scale=in_order, title=None).axis(labelAngle=-55, labelOverlap=False),
        y=alt.Y("steps held:Q").axis(tickMinStep=1, format="d"),
        color=colours("went to", present, "went to"),
    )
    shapes = alt.Shape("went to:N", scale=alt.Scale(domain=list(present)))
    points = base.mark_point(filled=True, size=70, opacity=1).encode(shape=shapes)
    step = 26 if len(rows) < 26 else 17
    return Figure((base.mark_bar(size=3) + points).properties(width=alt.Step(step), height=140, title=title))
