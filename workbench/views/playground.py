"""The playground: edit raw output, replay it on a warm engine, and keep the case as a fixture."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from workbench.corpus.fixture import Fixture
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.saving import save_fixture
from workbench.engines.registry import list_engines
from workbench.errors import InputError, WorkbenchError
from workbench.formats.models import model_named, models
from workbench.judge.case import Case
from workbench.runs.live import LiveEngine
from workbench.runs.replay import replay_case
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.stepper import Stepper
from workbench.wire.request import plain_request

_WIDE, _SNUG = (
    {"width": "auto"},
    {"layout": {"width": "auto", "margin": "2px 14px 2px 2px"}, "style": {"description_width": "initial"}},
)


class Playground(widgets.VBox):  # type: ignore[misc]
    """Starts from a case or from raw output. `case` is the latest replay, and `close()` stops the engines."""

    def __init__(
        self,
        start: Case | Fixture | str = "",
        *,
        model: str = "zai-org/GLM-4.7",
        tools: list[Json] | None = None,
        engine: str | type | LiveEngine = "ollama",
        folder: str | Path = "my-fixtures",
        hub: str | Path | None = None,
    ) -> None:
        fixture = start.fixture if isinstance(start, Case) else None if isinstance(start, str) else start
        self._folder, self._hub = Path(folder), hub
        self._start = start if isinstance(start, Case) else None
        self._own: dict[object, LiveEngine] = {}
        self.case: Case | None = None
        choices = {listing.name: listing.name for listing in list_engines()}
        engines = choices | {engine if isinstance(engine, str) else getattr(engine, "__name__", repr(engine)): engine}
        self.engine = widgets.Dropdown(options=list(engines.items()), value=engine, description="engine", **_SNUG)
        repo = (fixture.model if fixture else model_named(model)).original.repo
        self.model = widgets.Dropdown(
            options=[known.repo for known in models()], value=repo, description="model", **_SNUG
        )
        flags = [("default", "default"), ("on", True), ("off", False)]
        thinking = "default" if not fixture or fixture.thinking is None else fixture.thinking
        self.thinking = widgets.Dropdown(options=flags, value=thinking, description="thinking", **_SNUG)
        self.truncated = widgets.Checkbox(
            bool(fixture and fixture.truncated), description="cut by max_tokens", indent=False, layout=_WIDE
        )
        self.raw = _code_box(fixture.raw if fixture else str(start), "Raw output, markers included", rows=6)
        self.tools = _code_box(
            json.dumps(fixture.tools if fixture else tools or [], indent=2), "The request's tools, as JSON"
        )
        self.expected = _code_box(
            "", 'Empty: what the format reader reads. Or {"content": …, "tool_calls": [{"name": …, "arguments": {…}}]}'
        )
        self.name = widgets.Text(placeholder="a-name-for-the-fixture")
        self.stepper, self._message = Stepper(), widgets.HTML()
        self.stepper.observe(lambda _: self._attempt(self._replay_with_cuts), "cuts")
        super().__init__(
            [
                widgets.HBox(
                    [self.model, self.thinking, self.engine, self.truncated],
                    layout={"flex_flow": "row wrap"},
                ),
                self.raw,
                widgets.Accordion([self.tools, self.expected], titles=["Tools", "Expected parse"]),
                widgets.HBox(
                    [
                        self._button("Replay", self.replay, "primary"),
                        self.name,
                        self._button("Save as fixture", self.save),
                    ]
                ),
                self._message,
                self.stepper,
            ]
        )

    def __repr__(self) -> str:
        return f"Playground({self.case!r})"

    def _button(self, label: str, action: Callable[[], object], style: str = "") -> Any:
        button = widgets.Button(description=label, button_style=style)
        button.on_click(lambda _: self._attempt(action))
        return button

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except WorkbenchError as error:
            self._say(str(error), "fail")

    def _say(self, text: str, tone: str = "note") -> None:
        self._message.value = render("message", text=text, tone=tone).body

    def _live(self) -> LiveEngine:
        if isinstance(choice := self.engine.value, LiveEngine):
            return choice
        if choice not in self._own:
            self._own[choice] = LiveEngine(choice, hub=self._hub)
        return self._own[choice]

    def replay(self) -> Case:
        self.stepper.cuts = (
            [] if self.case and self.case.fixture and self.case.fixture.raw != self.raw.value else self.stepper.cuts
        )
        return self._replay_with_cuts()

    def _replay_with_cuts(self) -> Case:
        thinking = None if self.thinking.value == "default" else self.thinking.value
        expected = _json(self.expected, "The expected parse") if self.expected.value.strip() else None
        tools = _json(self.tools, "The tool list")
        fixture = pasted_fixture(
            self.raw.value,
            model_named(self.model.value),
            plain_request(tools, thinking),
            expected,
            self.truncated.value or None,
        )
        live, cuts = self._live(), self.stepper.cuts
        own = f"cuts:{','.join(map(str, cuts))}" if cuts and live.engine.multi_token else None
        self._say(f"Replaying. The first time, {live.engine.name} is installed and started.")
        fixture, start = replace(fixture, strategies=(own,) if own else ()), self._start
        # Until the text is edited its real tokens still hold, though no tokenizer may be at hand.
        unedited = start and start.fixture and (start.fixture.raw, start.fixture.model) == (fixture.raw, fixture.model)
        self.case = case = replay_case(live.engine, fixture, tokens=start.tokenization if start and unedited else None)
        self.stepper.show([case], case, own if own in case.parses else None, cuttable=live.engine.multi_token)
        self._say("Click between two tokens to cut the stream there." if live.engine.multi_token else "")
        return case

    def save(self) -> Fixture:
        """Saves what is in the boxes now, with the cuts that were set."""
        case = self.replay()
        assert case.fixture
        saved = save_fixture(case.fixture, case.tokenization, self.name.value.strip(), self._folder)
        self._say(f"Saved {saved.id} in {saved.path}. To replay it: --fixtures {self._folder}", "pass")
        return saved

    def close(self) -> None:
        for live in getattr(self, "_own", {}).values():
            live.close()
        super().close()


def _code_box(text: str, hint: str, rows: int = 10) -> Any:
    return widgets.Textarea(text, placeholder=hint, rows=rows, layout=_WIDE).add_class("wb-code")


def _json(box: Any, what: str) -> Any:
    try:
        return json.loads(box.value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON: {error}. Mend it and replay.") from None


playground = Playground
