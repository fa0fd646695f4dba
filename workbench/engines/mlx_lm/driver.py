"""The request handler, generation loop, tokenizer wrapper and parsers of `mlx_lm.server`, over a scripted model."""

import functools
import http.client
import inspect
import io
import json
import queue
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import mlx.nn

mx.set_default_device(mx.cpu)  # before mlx-lm takes a stream on a Mac's GPU
mx.distributed.init = functools.partial(mx.distributed.init, backend="ring")  # one process, and no search for MPI

from mlx_lm import server, utils

from ..python.worker.driver import reading_flags
from ..python.worker.faults import caught, noting_raised
from ..python.worker.protocol import Json, Serving
from ..python.worker.recording import Recording
from ..python.worker.stubs import Stub

PARSER_FILES = r"mlx_lm/(tool_parsers/|generate\.py|server\.py)"
_load_config = utils.load_config

# `_Requests` runs the generation loop in place of a thread, so that nothing depends on timing.
server.Thread = lambda target: Stub(run=target, start=lambda: None, is_alive=lambda: True)
server.gc = Stub(collect=lambda: None)  # it would look for weights to free, twice a request
server.APIHandler.send_response = server.APIHandler.send_response_only  # with no date, and no line in the log


def accept_flags(flags: list[str]) -> Any:
    """The model provider that the server's own `main` makes of them."""
    with reading_flags(), patch.object(sys, "argv", ["mlx_lm.server", *flags]), patch.object(server, "run") as run:
        server.main()
    return run.call_args.args[2]


def parser_names() -> dict[str, list[str]]:
    return {"tool": [], "reasoning": []}  # no flag names one


def request_fields() -> dict[str, list[str]]:
    """The handler has no schema, and takes each field from the body by its name."""
    return {"chat": re.findall(r'body(?:\.get\(|\[)\s*"(\w+)"', inspect.getsource(server.APIHandler))}


class _Weightless(mlx.nn.Module):  # type: ignore[misc]
    layers = ()
    vocabulary_size: int

    def __call__(self, ids: Any, **_: object) -> Any:
        return mx.zeros((len(ids), 1, self.vocabulary_size))


class _Requests(queue.Queue[Any]):
    """Runs the generation loop when a request arrives, until the loop would wait for the next."""

    def __init__(self, generator: Any) -> None:
        super().__init__()
        self._generator = generator

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item)
        self._generator._generation_thread.run()

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        self._generator._stop = block and self.empty()
        return super().get(block=False)


class MlxApp:
    recording: Recording

    def __init__(self, serving: Serving) -> None:
        self._serving, self._folder = serving, Path(serving["folder"])
        flags = ["--model", serving["folder"], *serving["flags"]]  # with no model, the first request is not batched
        self._provider = accept_flags(flags)
        # Whatever model, adapter or draft model a flag or a request names, there is only this one.
        self._provider.load = lambda *_: server.ModelProvider.load(self._provider, serving["folder"])
        self._load()
        parser = self._tokenizer.init_kwargs.get("tool_parser_type")
        self.config: Json = {"parser": parser}
        self.cannot_parse = "" if parser else "mlx-lm finds no tool parser for this model, and sends its calls as text"
        try:
            utils._get_classes(utils.load_config(self._folder))
        except ValueError:
            self.config["stand_in_architecture"] = "a model of no known type"

    def _load(self) -> None:
        """mlx-lm's own loader chooses the detokenizer, the markers of reasoning and the tool parser."""
        utils.load_config = lambda folder: _load_config(folder) | {"model_type": self._serving["model_type"]}
        utils.load_model = lambda folder, *_, **__: (_Weightless(), utils.load_config(folder))
        settings = dict(self._provider._tokenizer_config)
        if self._serving["tool_parser"]:
            settings["tool_parser_type"] = self._serving["tool_parser"]
        self._loaded = utils.load(self._serving["folder"], tokenizer_config=settings, return_config=True)
        model, self._tokenizer, _ = self._loaded
        model.vocabulary_size = len(self._tokenizer._tokenizer)

    def swap(self, vocabulary: Json) -> None:
        """The wrapper keeps tables of the vocabulary, so it is loaded anew."""
        path = self._folder / "tokenizer.json"
        content = json.loads(path.read_bytes())
        content["model"]["vocab"] = vocabulary
        path.write_text(json.dumps(content))
        self._load()
        self._tokenizer.encode = functools.partial(self._encode_as_said, self._tokenizer.encode)

    def _encode_as_said(self, encode: Any, text: Any, **options: Any) -> Any:
        """A stop string is matched by its tokens. The stub has no merges, so the output's own tokens spell it."""
        ids = self.recording.ids
        if isinstance(text, str) and text in self.decode(ids):
            for start in range(len(ids)):
                for end in range(start + 1, min(start + len(text.encode()), len(ids)) + 1):
                    if self.decode(ids[start:end]) == text:
                        return ids[start:end]
        return encode(text, **options)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    async def asgi(self, scope: Json, receive: Any, send: Any) -> None:
        """Each request meets a fresh server, over a connection in memory."""
        body = (await receive())["body"]
        target = scope["path"].encode() + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        request = io.BytesIO(b"POST %b HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (target, len(body), body))
        server.load = lambda *_, return_config=False, **__: self._loaded if return_config else self._loaded[:2]
        self._provider.model_key = None  # a loop that died has left its tokenizer loaded
        generator = server.ResponseGenerator(self._provider, server.LRUPromptCache())
        generator.requests = _Requests(generator)
        generator.generate = noting_raised(functools.partial(self._generate, generator.generate))
        connection = Stub(makefile=lambda *_: request, sendall=self._receive)
        server.APIHandler(generator, connection, ("", 0), None, system_fingerprint="scripted")

    def _receive(self, data: bytes) -> None:
        """The status line and the headers come in one piece. `send` cannot be awaited from within the handler."""
        if self.recording.status:
            self.recording.sent.append(bytes(data))
            return
        head = io.BytesIO(data)
        self.recording.status = int(head.readline().split()[1])
        self.recording.content_type = http.client.parse_headers(head).get("content-type", "")

    def _generate(self, generate: Any, request: Any, arguments: Any, **options: Any) -> tuple[Any, Iterator[Any]]:
        ids = self.recording.ids
        arguments.max_tokens = len(ids) + 1 if self.recording.stops else len(ids)
        said = iter(ids)  # the loop samples one token more than it uses
        server._make_sampler = lambda *_: lambda logprobs: mx.array([next(said, ids[-1])])
        context, responses = generate(request, arguments, **options)
        self.recording.prompt_ids = list(context.prompt)
        return context, self._gated(responses)

    def _gated(self, responses: Iterator[Any]) -> Iterator[Any]:
        """The loop has queued a response for each token. The handler gets only those of the step."""
        met_by_loop = list(caught)
        for chunk, _ in self.recording.feed():
            for _ in chunk:
                try:
                    response = next(responses)
                except RuntimeError as error:  # "generation thread died", whose cause the loop only logged
                    raise error from next(iter(met_by_loop), None)
                yield response
                if response.finish_reason:
                    return


new_app = MlxApp


def own_choice(serving: Serving) -> Json:
    return {"tool": MlxApp(serving).config["parser"]}
