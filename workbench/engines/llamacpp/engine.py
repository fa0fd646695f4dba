"""llama-server, which derives its parser, and a grammar for tool calls, from the chat template."""

import os
import re
import secrets
from pathlib import Path

import httpx

from workbench.corpus.script import Script
from workbench.engines.base import Build, Settings, spoken
from workbench.engines.llamacpp.facts import llama_server_build, loads, template_error, template_for_gguf
from workbench.engines.process import Process
from workbench.engines.server import injection
from workbench.engines.server.engine import Turn
from workbench.engines.server.proof import Arrival, follow, token_trace
from workbench.engines.server.relay import RelayingServerEngine
from workbench.engines.server.reply import Event, Reply, encoded, logprobs
from workbench.engines.server.slot import VARIABLES, Slot, grammar_abort
from workbench.errors import InputError, ReplayError, TemplateUnloadable, Unsupported, WorkbenchError
from workbench.formats.models import Model, Template
from workbench.text import shortened
from workbench.trace import Json, Trace
from workbench.wire.events import error_in
from workbench.wire.request import Request

# They would serve another model than the scripted model, or serve it to someone else than us.
_OUR_FLAGS = re.compile(
    r"--(host|port|api-key.*|ssl-.*|rpc|model|model-url|models-.*|hf-.*|docker-repo)|-(m|mu|hf.*|dr)"
)
_IGNORED = {
    "chat": ("functions", "function_call", "tool_stream"),
    "messages": ("output_config", "response_format", "parallel_tool_calls"),
    "responses": ("include", "truncation", "max_tool_calls"),
}


class LlamaCpp(RelayingServerEngine):
    name, package, program = "llamacpp", "llama.cpp", "llama-server"
    tested = ("9222",)
    accepts = ("version", "bin", "api", "engine_args")
    apis = ("chat", "messages", "responses")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # Any web page may call llama-server, whose slot shows the user's request.
        self._key = secrets.token_hex()
        self._host.http.headers["Authorization"] = f"Bearer {self._key}"
        self._templates: dict[Model, Template | None] = {}
        self._unloadable: dict[str | None, str] = {}  # templates that stopped the server, and what it said

    def check_settings(self) -> None:
        for word in self.settings.flags:
            if _OUR_FLAGS.fullmatch(word.partition("=")[0].replace("_", "-")):
                raise InputError(f"The workbench keeps llama-server private, on its own model. Leave out {word}.")

    def _own_build(self, binary: Path) -> Build:
        if build := llama_server_build(binary):
            return build
        raise InputError(f"{binary} does not answer --version as llama-server does. Give --bin that program.")

    def _ignored(self, request: Request, api: str) -> list[str]:
        ignored = list(_IGNORED.get(api, ()))
        kind, _ = request.choice
        # It takes only a word for a choice. Messages makes a named choice `required`, and has no word for `none`.
        if kind == "named" or (kind == "none" and api == "messages"):
            ignored.append("tool_choice")
        return ignored

    def _configure(self, model: Model, thinking: bool | None, any_prompt: bool = False) -> Json:
        if model not in self._templates:
            self._templates[model] = template_for_gguf(model, self.settings.hub)
        template = self._templates[model]
        if template is None:
            raise Unsupported(
                "the model's chat template was not found, and llama-server derives its parser from it; "
                "pass it with --model or --hub"
            )
        if template.text in self._unloadable:
            raise TemplateUnloadable(self._unloadable[template.text])
        self._template, self._setup = template.text, model
        return {
            "parser": "derived from the template",
            "parser_choice": "the engine's own choice",
            "template": template.describe(),
            "thinking": thinking,
        } | self._lacking(model.gguf_architecture)

    def _lacking(self, architecture: str) -> Json:
        return {} if loads(self.binary, architecture) else {"stand_in_architecture": "gpt2"}

    def _launch(self, process: Process, gguf: Path, port: int) -> None:
        self.check_settings()
        ours = f"--host 127.0.0.1 --port {port} --jinja --threads 1 --parallel 1 -ngl 0"
        ours += f" --alias {self._host.model_name} --ctx-size {self._host.scripted.context}"
        # The server runs in a folder of its own.
        theirs = [
            Path(word).absolute() if os.access(word, os.F_OK) and "." in word else word for word in self.settings.flags
        ]
        process.start([self.binary, "--model", gguf, *ours.split(), *theirs], VARIABLES | {"LLAMA_API_KEY": self._key})
        if self._host.came_up(process, "/health"):
            return
        log = self.settings.masked(process.log())
        if words := template_error(log):
            self._unloadable[self._template] = words
            raise TemplateUnloadable(words)
        if found := re.search(r"^error(?::| while handling) .*argument.*", log, re.MULTILINE):
            raise InputError(f"llama-server says: {shortened(found[0], 300)}. Check --engine-arg against its --help.")
        last_line = shortened(self.settings.masked(process.last_line), 300)
        raise WorkbenchError(f"llama-server does not start: {last_line}. Try another version or --bin.")

    @property
    def _slot(self) -> Slot:
        return Slot(self._host.http, self._host.http.base_url, self._host.scripted)

    def _as_scripted(self, script: Script, api: str, body: Json) -> Json:
        arguments = body.get("chat_template_kwargs") or {}
        if script.thinking is not None and isinstance(arguments, dict) and "enable_thinking" not in arguments:
            body = body | {"chat_template_kwargs": arguments | {"enable_thinking": script.thinking}}
        if not script.request.messages and api != "messages":
            return {"parallel_tool_calls": True} | body  # a fixture with no request of its own may hold several calls
        return body

    def _shows_prompt(self, api: str) -> bool:
        return api == "chat"

    def _render(self, api: str, body: Json) -> str:
        if self._shows_prompt(api):
            response = self._host.http.post("/apply-template", content=encoded(body))
            if error := error_in(response.json(), response.status_code):
                raise self._refusal(error)
            return str(response.json()["prompt"])
        before = self._slot.last_task()
        reply = self._ask(api, injection.limited(body, api, 1), stream=False)
        task = self._slot.last_task()
        if task.id == before.id:
            raise self._refusal(reply.error or "it ran no task")
        return task.prompt

    def _count_tokens(self, text: str) -> int:
        return self._slot.count_tokens(text)

    def _generate(self, turn: Turn, stream: bool) -> Reply:
        # `n_probs` is `logprobs` under its native name, which is also allowed on a stream with tools.
        witness = {"n_probs": 1, "timings_per_token": True} if turn.api == "chat" else {}
        body = {name: value for name, value in turn.body.items() if name not in ("logprobs", "top_logprobs")}
        try:
            return self._ask(turn.api, body | witness, stream)
        except (httpx.RemoteProtocolError, httpx.ReadError) as error:
            if self._host.process:
                self._host.process.stop()
                blocked = grammar_abort(turn.script, self._host.scripted, self._host.process.log(), "aborts the server")
                raise blocked or error from None
            raise

    def _whole(self, turn: Turn) -> Event:
        reply = self._generate(turn, stream=False)
        if reply.error and (blocked := grammar_abort(turn.script, self._host.scripted, reply.error, "is an error")):
            raise blocked
        aliases = self._host.scripted.aliases(turn.script)
        if reply.error and (reply.status == 400 or aliases not in self._slot.last_task().prompt):
            raise self._refusal(reply.error)
        said = follow(spoken(turn.script), [self._piece(entry) for entry in logprobs(reply.last.data)])
        if not said.on_script:
            raise self._slot.blame(turn.script, turn.prompt, min(said.reached, len(spoken(turn.script)) - 1))
        if not said.whole:  # an error and the other endpoints have no logprobs, and a stop string loses its own
            self._check_slot(turn)
        return reply.last

    def _check_slot(self, turn: Turn) -> None:
        task = self._slot.last_task()
        departure = self._slot.departure(turn.script, task)
        if departure is not None and not task.generated and turn.api != "chat":
            raise Unsupported("a llama-server before build 8224 shows what it generated only on the chat endpoint")
        if departure is not None:
            raise self._slot.blame(turn.script, turn.prompt, departure)

    def _piece(self, entry: Json) -> bytes:
        """A hidden token comes with its id and no bytes; the last token of a character, with all its bytes."""
        tokens = self._host.scripted.tokens
        data = tokens[entry["id"]].data if entry["id"] < len(tokens) else b""
        is_whole = data.decode(errors="ignore").encode() == data
        return data if data and is_whole else bytes(entry["bytes"])

    def _tells_tokens(self, api: str, body: Json) -> bool:
        return api == "chat"

    def _stream_by_token(self, turn: Turn, whole_error: str | None) -> Trace:
        ids = [self._host.scripted.id(token) for token in spoken(turn.script)]
        arrivals: list[Arrival] = []
        waiting: list[Event] = []
        for event in self._generate(turn, stream=True).events:
            waiting.append(event)
            ends = bool(event.delta and (event.delta.finish_reason or event.delta.error))
            # Of the chunks for one token, only the last says which token that is.
            count = event.data.get("timings", {}).get("predicted_n")
            if not (count or ends):
                continue
            said = [entry["id"] for entry in logprobs(event.data)]
            if count and said not in ([], [ids[count - 1]]):
                raise ReplayError(f"the scripted model left its script at token {count - 1} when streaming")
            if count and ends and count != len(ids):
                raise ReplayError(f"the stream ended after {count} of {len(ids)} tokens")
            at_end = ends or (bool(arrivals) and arrivals[-1].fed is None)  # the usage comes after the finish reason
            arrivals += [Arrival(None if at_end else count, held.delta, held.seconds) for held in waiting]
            waiting.clear()
        if not arrivals or arrivals[-1].fed is not None:
            raise ReplayError("llama-server's stream broke off")
        return token_trace(arrivals, len(turn.script.tokens))

    def _stream_events(self, turn: Turn, whole_error: str | None) -> list[Event]:
        reply = self._generate(turn, stream=True)
        if not (reply.error or reply.finish_reason):
            raise ReplayError("llama-server's stream broke off")
        if not reply.error:  # which cancels the task, whose tokens were proven without streaming
            self._check_slot(turn)
        return reply.events
