"""What `cost` returns."""

from dataclasses import dataclass
from typing import Any

from workbench.searches.cost import Curve
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.rows import Rows


@dataclass(frozen=True, repr=False)
class CostView(Rows):
    curves: list[Curve]
    columns = ("engine", "model", "carrier", "exponent", "tokens", "ms_per_token", "held")

    def rows(self) -> list[Json]:
        rows = []
        for curve in self.curves:
            about = {"engine": curve.engine, "model": curve.model, "carrier": curve.carrier, "exponent": curve.exponent}
            for measure in curve.measures:
                each = 1000 * measure.seconds / measure.tokens
                rows.append(about | {"tokens": measure.tokens, "ms_per_token": each, "held": measure.held})
        return rows

    @property
    def longest(self) -> list[Json]:
        """The last row of each curve."""
        return list({(row["engine"], row["model"], row["carrier"]): row for row in self.rows()}.values())

    @property
    def chart(self) -> Any:
        import altair as alt

        from workbench.views.charts import INK, chart_of

        rows = [row | {"of": f"{row['engine']}, {row['model'].partition('/')[2]}"} for row in self.rows()]
        tokens = alt.X("tokens:Q", scale=alt.Scale(type="log", nice=False, padding=12), title="tokens of output")
        base = chart_of(rows, "").encode(
            x=tokens.axis(values=[it.tokens for it in self.curves[0].measures]),
            color=alt.Color("of:N", title=None, legend=alt.Legend(labelLimit=300)),
        )
        dashes = alt.StrokeDash("carrier:N", title="text as", legend=alt.Legend(symbolStrokeColor=INK))
        curves = (base.mark_line().encode(strokeDash=dashes) + base.mark_circle()).properties(width=280, height=200)
        time = curves.encode(y=alt.Y("ms_per_token:Q", scale=alt.Scale(type="log"), title="ms"))
        held = curves.encode(y=alt.Y("held:Q", title="steps")).properties(title="Longest that a token is held")
        return alt.hconcat(time.properties(title="Time for each token (level is linear)"), held, spacing=30)

    def __repr__(self) -> str:
        line = (
            "{engine}, {model}, as {carrier}: exponent {exponent:.2f}; at {tokens} tokens, {ms_per_token:.3f} ms each"
        )
        return "\n".join(f"{line.format_map(row)}, held for up to {row['held']} steps" for row in self.longest)

    def _repr_html_(self) -> str:
        from workbench.views.charts import Figure

        return render("cost", rows=self.longest)._repr_html_() + Figure(self.chart)._repr_html_()
