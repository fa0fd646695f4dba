"""What a shrink returns."""

import json
from dataclasses import dataclass

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import to_record
from workbench.judge.case import Case
from workbench.runs.replay import engine_behind
from workbench.runs.warm import borrow
from workbench.searches.evidence import gather
from workbench.searches.shrink import Shrunk
from workbench.searches.variants import sample_of
from workbench.text import visible
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.bug_report import MOST_FINDINGS, BugReport, bug_report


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
        """The strategy with the fewest cuts that shows the fault, or `nonstream` if no stream does."""
        return self.shrunk.fault.strategy

    @property
    def harm(self) -> str | None:
        return self.shrunk.fault.harm

    def bug_report(self) -> BugReport:
        engine = engine_behind(self.case.build)
        return bug_report(gather(engine and borrow(engine), self.shrunk))

    def to_json(self) -> Json:
        return {
            "harm": self.harm,
            "fixture": to_record(self.fixture),
            "tokens": self.tokens,
            "chunking": self.chunking,
            "findings": [finding.kind for finding in self.case.findings],
            "finished": self.shrunk.finished,
            "cause": cause.sentence if (cause := self.shrunk.fault.cause) else None,
        }

    @property
    def summary(self) -> str:
        fixture, tokenization = sample_of(self.shrunk.original)
        tokens = f"tokens from {len(tokenization.tokens)} to {len(self.tokens)}"
        tools = f"tools from {len(fixture.tools)} to {len(self.fixture.tools)}"
        text = f"{fixture.id} on {self.case.engine}: {tokens}, {tools}, in {self.shrunk.replays} replays."
        text += f" Chunking: {self.chunking}."
        if not self.shrunk.finished:
            text += " Stopped early, so it may shrink further."
        return text

    def __repr__(self) -> str:
        lines = [
            f"{self.harm or self.case.shown_status}  {self.summary}",
            f"output: {'│'.join(map(visible, self.tokens))}",
            f"tools: {json.dumps(self.fixture.tools)}",
        ]
        for finding in self.shrunk.fault.findings[:MOST_FINDINGS]:
            lines.append(f"  {finding.kind}: {visible(finding.message)}")
        return "\n".join([*lines, *map(visible, self.case.footnotes)])

    def _repr_html_(self) -> str:
        return render("shrunk", view=self)._repr_html_()
