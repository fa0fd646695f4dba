"""What a shrink, a bisection, a hunt and cost curves return. Each shows in a notebook, and prints in a terminal."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import to_record
from workbench.judge.case import Case
from workbench.judge.causes import Signature
from workbench.judge.harm import HARMS
from workbench.searches.bisect import Bisection
from workbench.searches.shrink import Shrunk, sample_of
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.bug_report import BugReport, bug_report
from workbench.views.text import visible

if TYPE_CHECKING:
    from workbench.searches.cost import Curve
    from workbench.searches.hunt import Find, Hunt
    from workbench.views.frames import Frame


class Rows:
    """A result whose rows are also a frame."""

    columns: ClassVar[tuple[str, ...]]

    def rows(self) -> list[Json]:
        raise NotImplementedError

    def to_json(self) -> Json:
        return {"points": self.rows()}

    @property
    def frame(self) -> "Frame":
        from workbench.views.frames import Frame

        return Frame(self.rows(), columns=list(self.columns))


@dataclass(frozen=True, repr=False)
class ShrinkView:
    shrunk: Shrunk

    @property
    def case(self) -> Case:
        return self.shrunk.case

    @property
    def fixture(self) -> Fixture:
        return self.shrunk.fixture

    @property
    def tokens(self) -> list[str]:
        return [token.text for token in sample_of(self.case).tokenization.tokens]

    @property
    def chunking(self) -> str:
        return self.shrunk.chunking

    def bug_report(self) -> BugReport:
        return bug_report(self.shrunk)

    def to_json(self) -> Json:
        facts = {"findings": [finding.kind for finding in self.case.findings], "finished": self.shrunk.finished}
        return {"fixture": to_record(self.fixture), "tokens": self.tokens, "chunking": self.chunking} | facts

    @property
    def summary(self) -> str:
        fixture, tokenization = sample_of(self.shrunk.original)
        return (
            f"{fixture.id} on {self.case.engine}: tokens from {len(tokenization.tokens)} to {len(self.tokens)}"
            f"{' (approximate)' * self.case.approximate}, tools from {len(fixture.tools)} "
            f"to {len(self.fixture.tools)}, in {self.shrunk.replays} replays. Chunking: {self.chunking}."
            f"{' Stopped early, so it may shrink further.' * (not self.shrunk.finished)}"
        )

    def __repr__(self) -> str:
        findings = [f"  {finding.kind}: {visible(finding.message)}" for finding in self.case.findings[:6]]
        output, tools = "│".join(map(visible, self.tokens)), json.dumps(self.fixture.tools)
        return "\n".join([self.summary, f"output: {output}", f"tools: {tools}", *findings])

    def _repr_html_(self) -> str:
        return render("shrunk", view=self)._repr_html_()


@dataclass(frozen=True, repr=False)
class BisectView(Rows):
    bisection: Bisection
    columns = ("version", "outcome", "note")

    @property
    def changes(self) -> list[dict[str, str]]:
        return self.bisection.changes

    def rows(self) -> list[Json]:
        found = self.bisection
        outcomes = dict.fromkeys(found.skipped, "skipped") | {name: it.shown_status for name, it in found.cases.items()}
        notes = found.skipped | {name: it.findings[0].message for name, it in found.cases.items() if it.findings}
        return [
            {"version": it, "outcome": outcomes[it], "note": notes.get(it, "")}
            for it in found.versions
            if it in outcomes
        ]

    def to_json(self) -> Json:
        return {"changes": self.changes, "skipped": self.bisection.skipped, "tried": self.rows()}

    @property
    def summary(self) -> list[str]:
        lines = ["{before} to {after} between {from} and {to}".format_map(change) for change in self.changes]
        tried = f"Tried {len(self.rows())} of {len(self.bisection.versions)} releases."
        return [*(lines or ["No change was found."]), tried]

    def __repr__(self) -> str:
        rows = [
            f"  {row['version']:<10}{row['outcome']:<11}{visible(row['note'])[:200]}".rstrip() for row in self.rows()
        ]
        return "\n".join([*self.summary, *rows])

    def _repr_html_(self) -> str:
        return render("bisection", view=self)._repr_html_()


@dataclass(frozen=True, repr=False)
class HuntView(Rows):
    hunts: list["Hunt"]
    columns = ("engine", "cause", "new", "fixture_id", "chunking", "raw_output")

    @property
    def finds(self) -> list[ShrinkView]:
        """In the order of the frame's rows."""
        return [ShrinkView(find.shrunk) for hunt in self.hunts for _, group in self.causes(hunt) for find in group]

    @staticmethod
    def causes(hunt: "Hunt") -> list[tuple[Signature, list["Find"]]]:
        """The new ones first, and of those the most harmful."""
        groups: dict[Signature, list[Find]] = {}
        for find in sorted(hunt.finds, key=lambda it: (not it.new, HARMS.index(it.cause.harm), it.cause.sentence)):
            groups.setdefault(find.cause, []).append(find)
        return list(groups.items())

    def rows(self) -> list[Json]:
        return [
            {"engine": hunt.engine, "cause": cause.sentence, "new": find.new, "fixture_id": find.shrunk.fixture.id}
            | {"chunking": find.shrunk.chunking, "raw_output": find.shrunk.fixture.raw}
            for hunt in self.hunts
            for cause, group in self.causes(hunt)
            for find in group
        ]

    def to_json(self) -> Json:
        about = [
            {"engine": it.engine, "examples": it.outcomes, "skipped": it.skipped, "compared_with": it.compared_with}
            for it in self.hunts
        ]
        return {"hunts": about, "finds": [row | it.to_json() for row, it in zip(self.rows(), self.finds, strict=True)]}

    def summary(self, hunt: "Hunt") -> list[str]:
        causes = self.causes(hunt)
        examples = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in hunt.outcomes.most_common())
        new = f"{sum(bool(group[0].new) for _, group in causes)} new against {', '.join(hunt.compared_with)}"
        compared = new if hunt.compared_with else "and no run to compare with"
        lines = [f"{hunt.engine}: {len(causes)} cause{'s' * (len(causes) != 1)}, {compared}."]
        lines += [f"Examples: {examples or 'none'}."]
        lines += ["Some tokens are approximate; --hub DIR gives real ones."] * any(
            find.shrunk.case.approximate for find in hunt.finds
        )
        lines += [f"Saved in {hunt.folder}."] * bool(hunt.folder and hunt.finds)
        return lines + [f"Skipped {repo}: {visible(why)}" for repo, why in hunt.skipped.items()]

    def __repr__(self) -> str:
        lines = []
        for hunt in self.hunts:
            lines += self.summary(hunt)
            for cause, group in self.causes(hunt):
                lines += ["", f"{'new: ' * bool(group[0].new)}{cause.sentence}"]
                for shrunk in (find.shrunk for find in group):
                    lines += [f"  {shrunk.fixture.id}{' (partly shrunk)' * (not shrunk.finished)}"]
                    lines += [f"    {visible(shrunk.fixture.raw)}"]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("hunt", view=self)._repr_html_()


@dataclass(frozen=True, repr=False)
class CostView(Rows):
    curves: list["Curve"]
    columns = ("engine", "model", "carrier", "exponent", "tokens", "ms_per_token", "held")

    def rows(self) -> list[Json]:
        return [
            {"engine": curve.engine, "model": curve.model, "carrier": curve.carrier, "exponent": curve.exponent}
            | {"tokens": it.tokens, "ms_per_token": 1000 * it.seconds / it.tokens, "held": it.held}
            for curve in self.curves
            for it in curve.measures
        ]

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
