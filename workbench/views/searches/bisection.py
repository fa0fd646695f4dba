"""What a bisection returns."""

from dataclasses import dataclass

from workbench.searches.bisect import Bisection
from workbench.text import shortened, visible
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.rows import Rows


@dataclass(frozen=True, repr=False)
class BisectView(Rows):
    bisection: Bisection
    columns = ("version", "outcome", "harm", "note")

    @property
    def changes(self) -> list[dict[str, str]]:
        return [
            {
                "from": old,
                "to": new,
                "before": change.before.shown_status,
                "after": change.after.shown_status,
                "change": change.change.value,
                "what": change.what,
            }
            for (old, new), change in self.bisection.changes.items()
        ]

    def rows(self) -> list[Json]:
        rows: list[Json] = []
        for version in self.bisection.versions:
            if case := self.bisection.cases.get(version):
                rows.append({"version": version, "outcome": case.shown_status, "harm": case.harm, "note": case.message})
            elif why := self.bisection.skipped.get(version):
                rows.append({"version": version, "outcome": "skipped", "harm": None, "note": why})
        return rows

    def to_json(self) -> Json:
        bad = [stretch._asdict() for stretch in self.bisection.bad_releases]
        return {"changes": self.changes, "bad_releases": bad, "skipped": self.bisection.skipped, "tried": self.rows()}

    @property
    def summary(self) -> list[str]:
        lines = [visible("{change} between {from} and {to}: {what}".format_map(change)) for change in self.changes]
        if not lines:
            lines.append("No change was found.")
        lines += [f"{stretch.harm}: {stretch.sentence}" for stretch in self.bisection.bad_releases]
        return [*lines, f"Tried {len(self.rows())} of {len(self.bisection.versions)} releases."]

    def __repr__(self) -> str:
        lines = self.summary
        for row in self.rows():
            verdict, note = row["harm"] or row["outcome"], shortened(visible(row["note"]))
            lines.append(f"  {row['version']:<10}{verdict:<14}{note}".rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("bisection", view=self)._repr_html_()
