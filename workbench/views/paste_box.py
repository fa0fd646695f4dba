"""A box in a notebook that takes a capture without letting the notebook keep it."""

import uuid
from collections.abc import Callable, Iterator, Sequence

import traitlets
from IPython.display import display

from workbench.diagnosis.blame import Recovered
from workbench.diagnosis.doctor import Diagnosis
from workbench.diagnosis.reading.sources import Paste
from workbench.views import display as shown
from workbench.views.html import Html, render
from workbench.views.stepper import Stepper, stepper
from workbench.views.widget import Widget

_NOTHING_SAVED = "A capture is never saved with the notebook. Run this cell to paste one."


class PasteBox(Widget):
    """`diagnosis` is that of the last capture, with its keys masked. The capture's own text is kept nowhere."""

    parts = traitlets.List(traitlets.Dict()).tag(shared=True)  # HTML, or the channel of a stepper

    def __init__(self, diagnose: Callable[..., Diagnosis], replay: Callable[[Diagnosis], Recovered] | None) -> None:
        self._diagnose, self._replay = diagnose, replay
        self.diagnosis: Diagnosis | None = None
        self._steppers: list[Stepper] = []
        super().__init__("paste_box")

    def __repr__(self) -> str:
        return "PasteBox(run this cell in Jupyter to paste a capture)"

    def show(self, *sources: object) -> None:
        """Diagnose files in place of a paste, as plain output of the cell, which a saved notebook keeps."""
        for part in self._parts(sources):
            display(part)  # type: ignore[no-untyped-call]

    def requests(self) -> dict[str, Callable[..., object]]:
        return {"diagnose": self._read}

    def static_view(self) -> Html:
        return Html(f'<p class="wb wb-static wb-{self.channel}">{_NOTHING_SAVED}</p>')

    def _read(self, names: list[str], *contents: memoryview) -> None:
        self.diagnosis, self.parts = None, []
        while self._steppers:
            self._steppers.pop().close()
        texts = [bytes(content).decode("utf-8-sig", "replace") for content in contents]
        for part in self._parts([Paste(name, text) for name, text in zip(names, texts, strict=True)]):
            if isinstance(part, Html):
                self.parts = [*self.parts, {"id": uuid.uuid4().hex, "html": part.body}]
            else:
                self._steppers.append(part)
                part.announce()
                self.parts = [*self.parts, {"id": part.channel}]
        self.news = {}

    def _parts(self, sources: Sequence[object]) -> Iterator[Html | Stepper]:
        diagnosis = self.diagnosis = self._diagnose(*sources)
        yield shown.diagnosis(diagnosis)
        if any(capture.protocol for capture in diagnosis.captures):
            yield stepper(diagnosis)
        if diagnosis.raw_outputs and self._replay:
            recovered = self._replay(diagnosis)
            yield _notice(f"The model or the parser? {recovered.verdict}")
            yield stepper(recovered.cases)
        elif diagnosis.raw_outputs:
            yield _notice(
                "The model or the parser? The raw output was recovered. Name engines in replay_on to test it."
            )
        elif diagnosis.errors and diagnosis.layer in ("provider", "unknown"):
            yield _notice("The model or the parser? There is no raw output. Capture the response with logprobs.")


def _notice(text: str) -> Html:
    return render("diagnosis", verdict=text, findings=[], rates=[])
