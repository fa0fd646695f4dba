"""Altair charts, shown as SVG so that they need neither a network nor a script."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import altair as alt
import vl_convert

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.causes import place_of
from workbench.runs.run import Run
from workbench.trace import Json
from workbench.views.runs import Runs
from workbench.views.text import visible

# Mid-tones, which read on a light page and on a dark one.
INK = "#7d8794"
OUTCOMES = {
    "pass": "#3a9d5d",
    "soft_pass": "#d9a521",
    "fail": "#dc4b52",
    "error": "#9b59b6",
    "blocked": "#5b8fd6",
    "unsupported": "#aab2bd",
}
_DESTINATIONS = {
    "reasoning": "#4aa3a2",
    "content": "#3a9d5d",
    "call": "#4c7fd9",
    "markup": "#aab2bd",
    "lost": "#dc4b52",
}
_MAX_BARS = 200


@dataclass(frozen=True)
class Figure:
    chart: Any  # the Altair chart, to change or save

    def _repr_html_(self) -> str:
        text = {"labelColor": INK, "titleColor": INK}
        lines = {"gridColor": INK, "gridOpacity": 0.2, "domainColor": INK, "tickColor": INK}
        config = {"axis": text | lines, "legend": text, "header": text, "title": {"color": INK, "anchor": "start"}}
        spec = self.chart.to_dict(validate=False) | {
            "background": "transparent",
            "config": config | {"view": {"stroke": None}},
        }
        svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        return f'<div class="wb wb-figure mathjax_ignore tex2jax_ignore" style="overflow-x:auto">{svg}</div>'


def chart_of(rows: list[Json], title: str) -> Any:
    return alt.Chart({"values": rows}, title=title)


def colours(field: str, palette: dict[str, str], title: str | None = None) -> Any:
    return alt.Color(f"{field}:N", scale=alt.Scale(domain=list(palette), range=list(palette.values())), title=title)


def outcome_chart(run: Run) -> Figure:
    counts = Counter((case.family, case.shown_status) for case in run.cases)
    rows = [
        {"family": f, "outcome": o, "fixtures": n, "order": list(OUTCOMES).index(o)} for (f, o), n in counts.items()
    ]
    present = {name: colour for name, colour in OUTCOMES.items() if any(row["outcome"] == name for row in rows)}
    bars = chart_of(rows, "Outcomes by family").mark_bar()
    bars = bars.encode(
        x="fixtures:Q", y=alt.Y("family:N", title=None), color=colours("outcome", present), order="order:Q"
    )
    return Figure(bars.properties(width=380))


def fault_chart(runs: Runs) -> Figure:
    """Where leaks, drops and other damage to text occur, counted in fixtures."""
    faults = {
        (case.engine, case.fixture_id, finding.kind, place)
        for case in runs.all_cases
        for finding in (case.findings if case.status == "fail" else ())
        if not finding.soft and (place := place_of(finding))
    }
    counts = Counter((engine, f"{kind}: {place}") for engine, _, kind, place in faults)
    rows = [{"engine": engine, "fault": fault, "fixtures": count} for (engine, fault), count in counts.items()]
    engines = alt.Axis(labelAngle=0, orient="top", labels=len({row["engine"] for row in rows}) > 1, ticks=False)
    base = chart_of(rows, "Fixtures with leaks and drops, by place").encode(
        x=alt.X("engine:N", title=None, axis=engines), y=alt.Y("fault:N", title=None, axis=alt.Axis(labelLimit=250))
    )
    shade = alt.Opacity("fixtures:Q", scale=alt.Scale(range=[0.06, 0.35]), legend=None)
    cells = base.mark_rect(color=OUTCOMES["fail"]).encode(opacity=shade)
    numbers = base.mark_text(color=OUTCOMES["fail"], fontWeight="bold").encode(text="fixtures:Q")
    return Figure((cells + numbers).properties(width=alt.Step(105), height=alt.Step(20)))


def token_chart(case: Case, strategy: str | None = None) -> Figure:
    """Where each token went, and for how many steps the parser held it. Of a long output, the longest held."""
    strategy = strategy or next(iter(case.responses), "")
    if strategy not in case.traces:
        raise InputError(f"{case!r} has no such trace. Its traces: {', '.join(case.traces) or 'none'}.")
    response, rows = case.responses[strategy], []
    for number, (token, fate) in enumerate(zip(response.truth.tokens, response.fates, strict=True)):
        went = "call" if ":" in fate.to else fate.to.removesuffix("_content")
        held = 0 if fate.out is None else fate.out - fate.fed
        rows.append(
            {"token": f"{number} {visible(token.text)[:16]}", "number": number, "went to": went, "steps held": held}
        )
    rows = sorted(rows, key=lambda row: (row["went to"] != "lost", -int(str(row["steps held"]))))[:_MAX_BARS]
    base = chart_of(rows, f"{case.engine}, {strategy}: where each token went").encode(
        x=alt.X(
            "token:N", sort=alt.SortField("number"), title=None, axis=alt.Axis(labelAngle=-60, labelFont="monospace")
        ),
        y=alt.Y("steps held:Q", axis=alt.Axis(tickMinStep=1)),
        color=colours("went to", _DESTINATIONS, "went to"),
    )
    points = base.mark_point(filled=True, size=70, opacity=1).encode(
        shape=alt.Shape("went to:N", scale=alt.Scale(domain=list(_DESTINATIONS)))
    )
    return Figure((base.mark_bar(size=3) + points).properties(width=alt.Step(19), height=140))


def overview(runs: Runs) -> Figure | None:
    """The charts of a report, where they read faster than its tables."""
    run = runs.only
    shown = [outcome_chart(run).chart] if len({case.family for case in run.cases}) > 1 else []
    faults = fault_chart(runs).chart
    shown += [faults] if len(faults.data["values"]) > 4 else []
    return Figure(alt.hconcat(*shown, spacing=40)) if shown else None
