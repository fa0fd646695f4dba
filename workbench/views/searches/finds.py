"""What a hunt returns."""

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.judge.causes import footnotes_among
from workbench.judge.fault import Cause
from workbench.judge.harm import HARMS
from workbench.searches.hunt import Find, Hunt
from workbench.text import counted, visible
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.rows import Rows
from workbench.views.searches.shrunk import ShrinkView


@dataclass(frozen=True, repr=False)
class HuntView(Rows):
    hunts: list[Hunt]
    columns = ("engine", "harm", "cause", "new", "fixture_id", "chunking", "raw_output", "argument")

    @staticmethod
    def causes(hunt: Hunt) -> dict[Cause, list[Find]]:
        """The new ones first, and of those the most harmful."""
        groups: dict[Cause, list[Find]] = {}
        for find in sorted(hunt.finds, key=lambda it: (not it.new, HARMS.index(it.cause.harm), it.cause.sentence)):
            groups.setdefault(find.cause, []).append(find)
        return groups

    def _in_order(self) -> Iterator[tuple[Hunt, Find]]:
        for hunt in self.hunts:
            for group in self.causes(hunt).values():
                yield from ((hunt, find) for find in group)

    @property
    def finds(self) -> list[ShrinkView]:
        """In the order of the frame's rows."""
        return [ShrinkView(find.shrunk) for _, find in self._in_order()]

    def rows(self) -> list[Json]:
        return [
            {
                "engine": hunt.engine,
                "harm": find.cause.harm,
                "cause": find.cause.sentence,
                "new": find.new,
                "fixture_id": find.shrunk.fixture.id,
                "chunking": find.shrunk.fault.strategy,
                "raw_output": find.shrunk.fixture.raw,
                "argument": find.argument,
            }
            for hunt, find in self._in_order()
        ]

    def to_json(self) -> Json:
        hunts = [
            {"engine": it.engine, "examples": it.outcomes, "skipped": it.skipped, "compared_with": it.compared_with}
            for it in self.hunts
        ]
        finds = [row | find.to_json() for row, find in zip(self.rows(), self.finds, strict=True)]
        return {"hunts": hunts, "finds": finds}

    def summary(self, hunt: Hunt) -> list[str]:
        causes = self.causes(hunt)
        compared = "and no run to compare with"
        if hunt.compared_with:
            compared = (
                f"{sum(bool(group[0].new) for group in causes.values())} new against {', '.join(hunt.compared_with)}"
            )
        examples = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in hunt.outcomes.most_common())
        found = f"{counted(len(hunt.finds), 'find')} with {counted(len(causes), 'cause')}"
        if malformed := sum(find.shrunk.case.is_malformed for find in hunt.finds):
            found += f" ({malformed} on malformed output)"
        lines = [f"{hunt.engine}: {found}, {compared}.", f"Examples: {examples or 'none'}."]
        arguments = sorted({find.argument for find in hunt.finds if find.argument})
        if arguments:
            lines.append(f"Damaged, of your tools: {', '.join(map(visible, arguments))}.")
        lines += map(visible, footnotes_among(find.shrunk.case for find in hunt.finds))
        if hunt.folder and hunt.finds:
            lines.append(f"Saved in {hunt.folder}.")
        by_reason: dict[str, list[str]] = {}
        for repo, why in hunt.skipped.items():
            by_reason.setdefault(why, []).append(repo)
        return lines + [f"Skipped {', '.join(repos)}: {visible(why)}" for why, repos in by_reason.items()]

    def __repr__(self) -> str:
        lines = []
        for hunt in self.hunts:
            lines += self.summary(hunt)
            for cause, group in self.causes(hunt).items():
                lines += ["", f"{cause.harm}  {'new: ' if group[0].new else ''}{cause.sentence}"]
                for find in group:
                    suffix = "" if find.shrunk.finished else " (partly shrunk)"
                    about = f"{visible(find.argument)}: " if find.argument else ""
                    lines.append(f"  {about}{find.shrunk.fixture.id}{suffix}")
                    lines.append(f"    {visible(find.shrunk.fixture.raw)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("hunt", view=self)._repr_html_()
