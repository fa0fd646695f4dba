"""What our widgets share: a live view in the browser, and a static view for when there is no kernel.

A notebook saves no widget, only a reference to one in a kernel. So each is shown as two outputs. The second is
plain HTML that holds the state, and is hidden for as long as the first is alive.

anywidget only loads the script. Traits tagged `shared` go to `assets/link.js` as messages of a plain widget, because
- JupyterLab can save all synced state in the notebook, with whatever was typed or pasted, and
- anywidget drops every message to a widget, for good, if its script took over two seconds to load.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle, display
from markupsafe import Markup

from workbench.errors import WorkbenchError
from workbench.redact import mask
from workbench.text import for_python
from workbench.trace import Json
from workbench.views.html import Html, bundle, render, styles

Tone = Literal["busy", "done", "error", "note"]


class Widget(anywidget.AnyWidget):
    _esm = bundle("widget.js")
    _css = styles()

    channel = traitlets.Unicode().tag(sync=True)  # the plain widget's id, which also marks the static views
    view = traitlets.Unicode().tag(shared=True)  # its name in `assets/views.js`
    news = traitlets.Dict().tag(shared=True)

    def __init__(self, view: str) -> None:
        self._displays: list[DisplayHandle] = []
        self._held: set[str] | None = None
        self._is_shown = self._is_page_setting = False
        self._channel = ipywidgets.Widget()
        self._channel.on_msg(self._receive)
        super().__init__(view=view, channel=self._channel.model_id)

    def static_text(self, state: Json) -> Markup:
        """What shows where no script runs, as in a notebook that is not trusted."""
        raise NotImplementedError

    def requests(self) -> dict[str, Callable[..., object]]:
        """What the page may ask for, by name."""
        return {}

    def saved_state(self) -> Json:
        return {name: getattr(self, name) for name in self.trait_names(shared=True) if name != "news"}

    def static_view(self) -> Html:
        state = self.saved_state()
        return render("static", widget=self, state=state, text=self.static_text(state))

    def announce(self) -> None:
        """Send the state unasked, as a page's greeting has to wait behind every queued cell."""
        self.send("load")  # anywidget holds up all later messages until the script listens, or its time is out
        self._share_all()

    def greet(self, lacks_state: bool = False) -> None:
        """A page has begun to listen."""
        if lacks_state:
            self._share_all()

    def keep(self, by_page: bool = False) -> None:
        """Bring the static views up to date. A page that can reach them does it, as a reload cuts the kernel off."""
        if by_page:
            self._tell({"static": self._static_bundle()})
        else:
            for handle in self._displays:
                handle.update(self._static_bundle(), raw=True)  # type: ignore[no-untyped-call]

    def say(self, text: str, tone: Tone = "note") -> None:
        self.news = {"text": for_python(mask(text)), "tone": tone}

    def close(self) -> None:
        if self.comm:  # a constructor may have failed before it came to ours
            self._channel.close()
        super().close()

    @contextmanager
    def hold_sync(self) -> Iterator[None]:
        """The page gets all that is set meanwhile in one message."""
        if self._held is not None:
            yield
            return
        held: set[str] = set()
        self._held = held
        try:
            yield
        finally:
            self._held = None
            self._share(held)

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

    def notify_change(self, change: traitlets.Bunch) -> None:
        if self.trait_metadata(change.name, "shared"):
            self._share({change.name})
        super().notify_change(change)

    def _share_all(self) -> None:
        self._is_shown = True
        self._share(set(self.trait_names(shared=True)))

    def _share(self, names: set[str]) -> None:
        if (held := self._held) is not None:
            held.update(names)
        elif names and self._is_shown:
            self._tell({"state": {name: getattr(self, name) for name in names}})

    def _tell(self, message: Json) -> None:
        # Half a surrogate pair, which an engine may send, would break the message.
        self._channel.send(json.loads(json.dumps(message, ensure_ascii=False).encode(errors="replace")))

    def _receive(self, _: object, message: Json, buffers: Iterable[memoryview]) -> None:
        self._tell({"heard": message["ticket"]})
        if edits := message["state"]:
            with self.reporting():
                self._take(edits)
        requests: dict[str, Callable[..., object]] = {"greet": self.greet, "keep": self.keep, **self.requests()}
        if request := requests.get(message.get("action", "")):
            arguments = [message["argument"]] if "argument" in message else []
            with self.reporting():
                request(*arguments, *buffers)

    def _take(self, edits: Json) -> None:
        self._is_page_setting = True
        try:
            with self.hold_trait_notifications():
                for name in edits.keys() & self.trait_names(shared=True):
                    setattr(self, name, edits[name])
        finally:
            self._is_page_setting = False

    def _static_bundle(self) -> Json:
        return {"text/html": self.static_view()._repr_html_(), "text/plain": repr(self)}

    def _ipython_display_(self) -> None:
        self.announce()
        live, _ = super()._repr_mimebundle_() or ({}, {})
        # Where widgets do not run, the first output shows nothing.
        display(live | {"text/html": "<span></span>", "text/plain": ""}, raw=True)  # type: ignore[no-untyped-call]
        handle = display(self._static_bundle(), raw=True, display_id=True)  # type: ignore[no-untyped-call]
        self._displays += [handle] if handle else []

    def _repr_mimebundle_(self, **options: Any) -> Any:
        live, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return live | self._static_bundle(), metadata
