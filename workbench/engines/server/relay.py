"""How Ollama and llama-server answer a real client's request with a script, as `serve` needs."""

from collections.abc import Iterator
from contextlib import closing, suppress

import httpx

from workbench.corpus.script import Script
from workbench.engines.base import RawResponse, spoken
from workbench.engines.server import injection
from workbench.engines.server.engine import ServerEngine, as_a_gguf_ends
from workbench.engines.server.proof import Stopped
from workbench.engines.server.reply import encoded
from workbench.errors import Refused, Unsupported
from workbench.text import json_value
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request


class RelayingServerEngine(ServerEngine):
    def exchange(self, script: Script, path: str, body: bytes, strategy: str) -> RawResponse:
        served = {PATHS[api]: api for api in self.apis}
        api = served.get(path.partition("?")[0])
        if api is None:
            raise Unsupported(f"the workbench passes no request for {path} to {self.program}; use {', '.join(served)}")
        if not self.can_stream(strategy):
            raise Unsupported(f"{self.program} sends one token a delta, and never streams as {strategy!r} does")
        self._configure(script.model, script.thinking)
        with self._host.guarded():
            response, spoils = self._proven_response(as_a_gguf_ends(script), api, body)
        chunks = self._bytes_of(response, spoils)
        next(chunks)  # a generator that has not begun cleans nothing up when it is closed
        return RawResponse(response.status_code, response.headers.get("content-type", ""), chunks)

    def _proven_response(self, script: Script, api: str, sent: bytes) -> tuple[httpx.Response, bool]:
        """The response to a client's body, and whether it leaves the server unfit for another.

        The request is tried first, so that no client gets an answer that is off script.
        """
        body = json_value(sent)
        if not isinstance(body, dict):
            self._serve(self._needs(script.model, api, {}))
            return self._send(api, sent), False  # for the server to refuse
        lost_before = self._host.slots_lost
        try:
            turn = self._turn(script, api, body)
            with suppress(Stopped):  # which is how a real model's answer would end too
                self._whole(turn)
        except Refused:
            response = self._send(api, encoded(injection.limited(body, api, 1) | {"model": self._model_name}))
            if response.is_error:
                return response, False
            response.close()
            raise
        spoils = self._host.slots_lost > lost_before
        count = min(len(spoken(script)), Request(body, api).token_limit or len(spoken(script)))
        return self._send(api, encoded(injection.limited(turn.body, api, count))), spoils

    def _send(self, api: str, content: bytes) -> httpx.Response:
        self._revive()
        return self._host.http.send(self._host.http.build_request("POST", PATHS[api], content=content), stream=True)

    def _bytes_of(self, response: httpx.Response, spoils: bool) -> Iterator[bytes]:
        with self._host.guarded(), closing(response):
            try:
                yield b""
                yield from response.iter_bytes()
            finally:
                # An older Ollama never frees its runner after a parser's error, or if a client hangs up.
                if spoils or not response.is_closed:
                    self._host.close()
