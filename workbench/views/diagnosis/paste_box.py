"""A box in a notebook that takes a capture without letting the notebook keep it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
from IPython.display import display

from workbench.diagnosis.blame import Recovered
from workbench.diagnosis.doctor import Diagnosis
from workbench.diagnosis.paste.sources import Paste
from workbench.errors import WorkbenchError
from workbench.redact import mask
from workbench.trace import Json
from workbench.views import display as shown
from workbench.views.html import Html, asset, render
from workbench.views.stepper import stepper
from workbench.views.widget import display_live

_STYLE = """
.wb-paste textarea { width: 100%; padding: 8px; font: 12.5px/1.5 var(--mono); color: var(--ink);
  background: var(--panel); border: 1px dashed var(--faint); border-radius: 6px; }
"""
_TWIN = Html('<p class="wb wb-twin">A capture is never saved with the notebook. Run this cell to paste one.</p>')


class _Entry(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = asset("workbench.css") + _STYLE


class PasteBox(ipywidgets.VBox):  # type: ignore[misc]
    """`diagnosis` is that of the last capture, with its keys masked. The capture's own text is kept nowhere."""

    def __init__(self, diagnose: Callable[..., Diagnosis], replay: Callable[[Diagnosis], Recovered] | None) -> None:
        self._diagnose, self._replay = diagnose, replay
        self.diagnosis: Diagnosis | None = None
        self._entry, self._results = _Entry(), ipywidgets.VBox()
        self._entry.on_msg(self._receive)
        super().__init__([self._entry, self._results])

    def __repr__(self) -> str:
        return "PasteBox(run this cell in Jupyter to paste a capture)"

    def _ipython_display_(self) -> None:
        display_live(self._repr_mimebundle_())
        display(_TWIN)  # type: ignore[no-untyped-call]

    def show(self, *sources: object) -> None:
        """Diagnose files in place of a paste, as plain output of the cell, which a saved notebook keeps."""
        for part in self._parts(sources):
            display(part)  # type: ignore[no-untyped-call]

    def _receive(self, _entry: object, content: Json, buffers: Sequence[Any]) -> None:
        texts = [bytes(buffer).decode("utf-8-sig", "replace") for buffer in buffers]
        self.diagnosis, self._results.children = None, ()
        try:
            for part in self._parts([Paste(name, text) for name, text in zip(content["names"], texts, strict=True)]):
                self._add(part)
        except WorkbenchError as error:
            self._add(_notice(mask(str(error))))
        finally:
            self._entry.send({})

    def _add(self, part: Any) -> None:
        self._results.children += (ipywidgets.HTML(part._repr_html_()) if isinstance(part, Html) else part,)

    def _parts(self, sources: Sequence[object]) -> Iterator[Any]:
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
            yield _notice("The model or the parser? No raw output shows here. Capture the response with logprobs.")


def _notice(text: str) -> Html:
    return render("diagnosis", verdict=text, findings=[], rates=[])
