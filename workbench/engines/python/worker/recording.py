"""One response: the scripted tokens go in, and what the engine sends is filed under the step that caused it."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

from . import stubs
from .faults import DriverFault, Forbidden, caught, engines_traceback, explain, is_ours, relative, without_paths
from .inside import ParserProbe, describe
from .protocol import Ask, Json, Recorded, RecordedStep

# Takes the ids of each token in turn, and gives the place of the first token that a new grammar refuses.
Grammar = Callable[[list[list[int]]], int | None]
RAISED = "workbench.raised"  # a key of the ASGI scope
_ERROR = re.compile(r'"error"|"detail"')


class Recording:
    def __init__(
        self,
        ask: Ask,
        stops: bool,
        progress: Callable[["Recording"], None],
        spellings: Sequence[list[list[int]]] = (),
        parser_files: str | None = None,
    ) -> None:
        self.stops = stops  # with a stop token, and not by length
        self.path, _, self._query = ask["path"].partition("?")
        self.prompt_ids: list[int] = []
        self.status, self.content_type = 0, ""
        self.sent: list[bytes] = []  # since the last step ended
        self.constrained = False
        self.raised: Exception | None = None  # what ended the response
        self._ask, self._progress, self._spellings, self._parser_files = ask, progress, spellings, parser_files
        self._probe = ParserProbe(self._parser_file) if parser_files else None
        self._steps: list[RecordedStep] = []
        self._since: float | None = None
        self._forbidden: Forbidden | None = None
        self._is_over = False

    @cached_property
    def ids(self) -> list[int]:
        """All that the model will say."""
        return [id for chunk in self._ask["chunks"] for id in chunk]

    @property
    def checks_grammar(self) -> bool:
        """A grammar's verdict does not depend on the chunking, so one response of a replay asks for it."""
        return bool(self._spellings)

    def obey(self, grammar: Grammar) -> None:
        """End the response if the grammar refuses a token in each of its spellings."""
        self.constrained = True
        chosen = [0] * len(self._spellings)
        while True:
            place = grammar([ways[way] for ways, way in zip(self._spellings, chosen, strict=True)])
            if place is None:
                return
            chosen[place] += 1
            if chosen[place] == len(self._spellings[place]):
                self._forbidden = Forbidden(place)
                raise self._forbidden

    def feed(self) -> Iterator[tuple[list[int], bool]]:
        """Each chunk's ids, and whether it is the last. Serving asks for more only when it has sent all it can."""
        caught.clear()
        chunks = self._ask["chunks"]
        for place, ids in enumerate(chunks, 1):
            if self._is_over:
                return
            self._end_step()
            if self._probe:
                self._probe.__enter__()
            self._since = time.perf_counter()
            yield ids, place == len(chunks)

    def _parser_file(self, frame: FrameType) -> str | None:
        file = relative(frame.f_code.co_filename)
        return file if re.match(self._parser_files or "", file) else None

    def _end_step(self) -> None:
        if self._since is None:
            return
        seconds = time.perf_counter() - self._since
        inside = None
        if self._probe:
            self._probe.__exit__()
            inside = json.loads(json.dumps(self._probe.take()).replace(f"{Path.cwd()}/", ""))
        self._progress(self)
        self._steps.append({"sent": self._take_text(), "seconds": seconds, "inside": inside})

    def _take_text(self) -> str:
        text = b"".join(self.sent).decode(errors="replace")
        self.sent = []
        return without_paths(text) if caught and _ERROR.search(text) else text

    async def record(self, app: Any) -> Recorded:
        """Send the request to the engine's own ASGI application."""
        stubs.used.clear()
        caught.clear()
        try:
            await self._call(app)
        except Exception as error:
            self.raised = error
        self._is_over = True
        self._end_step()
        stubs.check_unused()
        if self._forbidden:
            raise self._forbidden
        if self.raised:
            caught.append(self.raised)
        if fault := next(filter(is_ours, caught), None):
            raise DriverFault(f"the workbench's driver does not fit this engine: {explain(fault)}")
        if not self._steps:
            self._progress(self)
        return {
            "status": self.status,
            "content_type": self.content_type,
            "steps": self._steps,
            "refusal": self._take_text(),
            "prompt": "",
            "raised": without_paths(describe(self.raised)) if self.raised else None,
            "traceback": engines_traceback(caught[-1]) if caught else None,
        }

    async def _call(self, app: Any) -> None:
        body = self._ask["body"].encode("latin-1")
        waiting = [{"type": "http.request", "body": body, "more_body": False}]

        async def receive() -> Json:
            if not waiting:
                await asyncio.Event().wait()  # our client never hangs up
            return waiting.pop()

        async def send(message: Json) -> None:
            if message["type"] == "http.response.start":
                self.status = message["status"]
                self.content_type = dict(message["headers"]).get(b"content-type", b"").decode()
            elif message.get("body"):
                self.sent.append(bytes(message["body"]))

        scope = _scope(self.path, self._query, len(body))
        await app(scope, receive, send)
        self.raised = scope.get(RAISED, self.raised)


def _scope(path: str, query: str, size: int) -> Json:
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": "POST",
        "scheme": "http",
        "path": path,
        "query_string": query.encode(),
        "headers": [(b"host", b"localhost"), (b"content-type", b"application/json"), (b"content-length", b"%d" % size)],
    }
