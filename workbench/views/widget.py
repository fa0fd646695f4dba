"""What our widgets share: a view in the browser, and a saved twin of it for when there is no kernel.

A notebook saves no widget, only a reference to one in a kernel. So each is shown as two outputs. The second is
plain HTML that holds the same state, and is hidden for as long as the first is alive.
"""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import anywidget
import traitlets
from IPython.display import DisplayHandle, display
from markupsafe import Markup

from workbench.errors import WorkbenchError
from workbench.trace import Json
from workbench.views.html import Html, bundle, render, styles

Tone = Literal["busy", "done", "error", "note"]


class Widget(anywidget.AnyWidget):
    _esm = bundle("widget.js")
    _css = styles()

    view = traitlets.Unicode().tag(sync=True)  # its name in `assets/views.js`
    twin = traitlets.Unicode().tag(sync=True)  # the twin's CSS class
    news = traitlets.Dict().tag(sync=True)

    def __init__(self, view: str) -> None:
        self._twins: list[DisplayHandle] = []
        self._is_page_setting = False
        super().__init__(view=view, twin=f"wb-{uuid.uuid4().hex}")
        self.on_msg(self._receive)

    def still(self) -> Markup:
        """What shows where no script runs, as in a notebook that is not trusted."""
        raise NotImplementedError

    def requests(self) -> dict[str, Callable[..., object]]:
        """What the page may ask for, by name."""
        return {}

    def greet(self) -> None:
        """A browser has begun to show the widget."""

    def saved_state(self) -> Json:
        own = self.trait_names(sync=True)
        return {
            name: getattr(self, name) for name in own if not name.startswith("_") and name not in ("layout", "news")
        }

    def keep(self) -> None:
        """Bring the saved twins up to date."""
        for handle in self._twins:
            handle.update(self._twin_bundle(), raw=True)  # type: ignore[no-untyped-call]

    def say(self, text: str, tone: Tone = "note") -> None:
        self.news = sendable({"text": text, "tone": tone})

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Around what a click starts. A traceback would go to a log that nobody has open."""
        try:
            yield
        except WorkbenchError as error:
            self.say(str(error), "error")
        except KeyboardInterrupt:
            self.say("Interrupted.", "error")
        except Exception as error:
            self.say(f"The workbench itself failed, with {error!r}. The log console has the traceback.", "error")
            raise

    def set_state(self, sync_data: Json) -> None:
        self._is_page_setting = True
        try:
            with self.reporting():
                super().set_state(sync_data)
        finally:
            self._is_page_setting = False

    def _receive(self, _: object, message: Json, buffers: object) -> None:
        action = message.get("action")
        if action == "keep":
            self.keep()
        elif action == "greet":
            self.greet()
        elif action in self.requests():
            self.send("heard")
            self.set_state(message["state"])
            arguments = [message["argument"]] if "argument" in message else []
            with self.reporting():
                self.requests()[action](*arguments)

    def _saved(self) -> Html:
        return render("twin", widget=self, state=self.saved_state(), still=self.still())

    def _twin_bundle(self) -> Json:
        return {"text/html": self._saved()._repr_html_(), "text/plain": repr(self)}

    def _ipython_display_(self) -> None:
        live, _ = super()._repr_mimebundle_() or ({}, {})
        display_live(live)
        handle = display(self._twin_bundle(), raw=True, display_id=True)  # type: ignore[no-untyped-call]
        self._twins += [handle] if handle else []

    def _repr_mimebundle_(self, **options: Any) -> Any:
        live, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return live | self._twin_bundle(), metadata


def display_live(bundle: Json) -> None:
    """The first of the two outputs. Where widgets do not run it shows nothing, and leaves the rest to the twin."""
    display(bundle | {"text/html": "<span></span>", "text/plain": ""}, raw=True)  # type: ignore[no-untyped-call]


def sendable(value: Any) -> Any:
    """Half a surrogate pair, which an engine may send, would break the message to the page."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
