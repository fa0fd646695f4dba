"""Ollama. Up to 0.24.0 it has a runner of its own, and later versions run every GGUF through llama-server."""

import ast
import hashlib
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import httpx

from workbench.corpus.script import Script
from workbench.engines.base import Build, Settings, spoken
from workbench.engines.llamacpp.facts import template_error
from workbench.engines.ollama.build import check_programs, checked, runs_llama_server, told_by, variables_in
from workbench.engines.ollama.endpoints import (
    HEEDED,
    THINKING_OFF,
    applies_format,
    count_in,
    pieces_in,
    repeats_too_often,
)
from workbench.engines.ollama.setup import Setup, file_details, setup_for, setup_in
from workbench.engines.process import Process
from workbench.engines.server import injection
from workbench.engines.server.engine import Turn
from workbench.engines.server.proof import Arrival, Stopped, character_ends, follow, token_trace
from workbench.engines.server.relay import RelayingServerEngine
from workbench.engines.server.reply import Event, Reply, encoded
from workbench.engines.server.slot import VARIABLES, Slot, Task, grammar_abort
from workbench.errors import Blocked, InputError, ReplayError, TemplateUnloadable, Unsupported, WorkbenchError
from workbench.formats.models import Model
from workbench.text import shortened
from workbench.trace import Delta, Json, Trace
from workbench.wire.request import Request

_RUNNER_FAULT = re.compile("model runner|while running the model|llama runner|llm response|reading llama-server")
_CUT = "StreamCut: the response ended with no finish reason"
_MOST_SLOTS, _CONTEXT_OF_ALL_SLOTS = 8, 1 << 18  # which takes about 100 MB


class Ollama(RelayingServerEngine):
    name = package = program = "ollama"
    tested = ("0.17.7", "0.24.0")
    accepts = ("version", "bin", "template", "api", "engine_args")
    apis = ("chat", "messages", "responses", "ollama")
    _setup: Setup

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._own_setup = setup_in(settings.template) if settings.template else None
        self._setups: dict[Model, Setup] = {}
        self._blob = ""
        self._created: dict[str, Setup] = {}  # what the running server holds, by name
        self._slot: Slot | None = None  # of the llama-server that it runs
        self._native: dict[Setup, bool] = {}  # whether Ollama chose to leave parsing to llama-server

    def check_settings(self) -> None:
        variables_in(self.settings.flags)

    def build(self) -> Build:
        build = checked(super().build())
        if self.settings.template and self._own_setup:
            details = {"go_template": file_details(self.settings.template, self._own_setup)}
            return replace(build, details=build.details | details)
        return build

    def _own_build(self, binary: Path) -> Build:
        return told_by(binary)

    @cached_property
    def runs_llama_server(self) -> bool:
        return runs_llama_server(self.binary)

    def _ignored(self, request: Request, api: str) -> list[str]:
        return [name for name in request.beyond_tools if name not in HEEDED[api]]

    def setup_of(self, model: Model) -> Setup:
        if model not in self._setups:
            self._setups[model] = self._own_setup or setup_for(model, self.settings.hub, self.runs_llama_server)
        return self._setups[model]

    def _configure(self, model: Model, thinking: bool | None, any_prompt: bool = False) -> Json:
        self._setup = self.setup_of(model)
        if any_prompt and self._setup.parser and not self._setup.go_template:
            self._setup = replace(self._setup, renderer="")
        self._template = self._setup.chat_template.text if self._setup.chat_template else None
        return self._setup.describe() | {"think": model.thinks if thinking is None else thinking}

    def _chosen(self) -> Json:
        if self._setup.chat_template and self._is_native:
            return {"parser": "llama-server's, from the template", "template": self._setup.chat_template.describe()}
        return {}

    @property
    def _is_native(self) -> bool:
        return self._native.get(self._setup, False)

    def _check_prompt_is_real(self) -> None:
        if self._setup.lacks_real_prompt:
            raise Unsupported(
                "Ollama makes this model's prompt with a Go template that the workbench lacks; "
                "give --model ollama:NAME, or its Modelfile with --template"
            )

    def _launch(self, process: Process, gguf: Path, port: int) -> None:
        env = {
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(process.scratch / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_CONTEXT_LENGTH": str(self._host.scripted.context),
        }
        if self.runs_llama_server:
            env |= VARIABLES
        else:
            # After a parser's error, the request keeps its slot while it waits to send a token that nobody reads.
            self._host.slots = max(min(_MOST_SLOTS, _CONTEXT_OF_ALL_SLOTS // self._host.scripted.context), 1)
            env |= {"GOMAXPROCS": "1", "GOGC": "400"}  # Go's idle threads and collector take a quarter of the time
            if self._host.scripted.verbatim:
                env["OLLAMA_DEBUG"] = "2"  # so that it logs each prompt
        env["OLLAMA_NUM_PARALLEL"] = str(self._host.slots)
        process.start([self.binary, "serve"], variables_in(self.settings.flags) | env)
        if not self._host.came_up(process, "/api/version"):
            last_words = shortened(self.settings.masked(process.last_line), 300)
            raise WorkbenchError(f"Ollama does not start: {last_words}. Try another version or --bin.")
        blob = gguf.read_bytes()
        self._blob, self._created, self._slot = f"sha256:{hashlib.sha256(blob).hexdigest()}", {}, None
        self._host.http.post(f"/api/blobs/{self._blob}", content=blob).raise_for_status()

    def _revive(self) -> None:
        super()._revive()
        if self._created.pop(self._model_name, None) != self._setup:
            self._create(self._setup)
        self._created[self._model_name] = self._setup

    @property
    def _model_name(self) -> str:
        """With a tag for the setup that has no renderer, as a run takes turns with both."""
        return self._host.model_name + ":bare" * (self._setup != self._setups[self._host.scripted.model])

    def _post(self, path: str, **fields: object) -> Json:
        request = {"model": self._model_name, "stream": False} | fields
        answer: Json = self._host.http.post(path, content=encoded(request)).json()
        return answer

    def _create(self, setup: Setup) -> None:
        """Make the model and load it, so that a later error is about the request."""
        assert self._host.process
        start = self._host.process.log_size
        parameters: Json = {"num_thread": 1, "num_gpu": 0, "repeat_penalty": 1.0}
        if setup.stops:
            parameters["stop"] = setup.stops
        files = {"scripted.gguf": self._blob}
        if error := self._post("/api/create", files=files, parameters=parameters, **setup.manifest).get("error"):
            if "template" in error and self.settings.template:
                raise InputError(f"{self.settings.template}: Ollama says: {error}. Mend the template.")
            check_programs(self.binary, error)
            raise ReplayError(f"Ollama cannot create the scripted model: {error}")
        if setup.parser and "tools" not in self._post("/api/show").get("capabilities", ()):
            raise Unsupported(f"this Ollama has no parser {setup.parser!r}; give a newer one as ollama@system or --bin")
        error = self._post("/api/generate").get("error")
        log = self._host.process.log_since(start)
        if error and (words := template_error(log)):
            raise TemplateUnloadable(words)
        if error:
            check_programs(self.binary, error)
            raise ReplayError(f"Ollama cannot load the scripted model: {error}")
        if started := re.findall(r'msg="starting llama-server" cmd=".* --port (\d+) (.*)', log):
            port, flags = started[-1]
            self._slot = Slot(self._host.http, httpx.URL(f"http://127.0.0.1:{port}"), self._host.scripted)
            self._native[setup] = "--no-jinja" not in flags

    def _as_scripted(self, script: Script, api: str, body: Json) -> Json:
        if not self.runs_llama_server and any(token.data.endswith(b"\0") for token in script.tokens):
            raise Unsupported("Ollama's runner for the scripted model trims NUL, and a real model's may not")
        thinks = script.model.thinks if script.thinking is None else script.thinking
        if thinks:
            return body
        return {name: value for name, value in body.items() if name != "reasoning"} | THINKING_OFF[api]

    def _shows_prompt(self, api: str) -> bool:
        return api in ("chat", "ollama")

    def _tells_prompt_as_text(self, api: str) -> bool:
        return self._shows_prompt(api) or not self.runs_llama_server  # whose log has it

    def _render(self, api: str, body: Json) -> str:
        assert self._host.process
        start = self._host.process.log_size
        before = self._slot.last_task().id if self._slot else None
        only_render = {"_debug_render_only": True} if self._shows_prompt(api) else {}
        reply = self._generate(api, injection.limited(body, api, 1) | only_render, stream=False)
        if "_debug_info" in reply.last.data:
            return str(reply.last.data["_debug_info"].get("rendered_template", ""))
        if self._slot and (task := self._slot.last_task()).id != before:
            return task.prompt
        if logged := re.search(r'msg="completion request" prompt=(".*")$', self._host.process.log_since(start), re.M):
            return str(ast.literal_eval(logged[1]))  # Go quotes a string as Python does
        if reply.error:
            raise self._refusal(reply.error)
        raise Unsupported("Ollama made no prompt of the request")

    def _count_tokens(self, text: str) -> int:
        if self._slot:
            return self._slot.count_tokens(text)
        return int(self._post("/api/generate", prompt=text, raw=True, options={"num_predict": 1})["prompt_eval_count"])

    def _generate(self, api: str, body: Json, stream: bool) -> Reply:
        reply = self._ask(api, body, stream)
        if reply.error and _RUNNER_FAULT.search(reply.error):
            raise ReplayError(f"Ollama's runner failed: {reply.error}")
        return reply

    def _witnessed(self, turn: Turn) -> Json:
        return turn.body | {"logprobs": True} if self._tells_tokens(turn.api, turn.body) else turn.body

    def _whole(self, turn: Turn) -> Event:
        before = self._slot.last_task() if self._slot else None
        reply = self._generate(turn.api, self._witnessed(turn), stream=False)
        if self._slot and before:
            self._prove_by_slot(turn, reply, self._slot, before)
        else:
            self._prove_by_logprobs(turn, reply)
        if reply.error or reply.finish_reason:
            return reply.last
        return replace(reply.last, delta=replace(reply.last.delta or Delta(), error=_CUT))

    def _prove_by_slot(self, turn: Turn, reply: Reply, slot: Slot, before: Task) -> None:
        script, task = turn.script, slot.last_task()
        if reply.error and (blocked := grammar_abort(script, slot.scripted, reply.error, "is an error")):
            raise blocked
        if reply.error and task.id == before.id:
            raise self._refusal(reply.error)
        departure = slot.departure(script, task)
        if departure is None:
            return
        self._check_unsteered(turn)
        # Ollama cancels the task when it gives up, and the slot then still shows the text of the task before.
        was_cancelled = (reply.error or repeats_too_often(script)) and task.generated == before.generated
        if was_cancelled:
            departure = self._departure_before_giving_up(turn, slot) if task.constrained else None
        if departure is not None:
            raise slot.blame(script, turn.prompt, departure)
        if fault := slot.free_run_fault(script, turn.prompt, len(spoken(script))):
            raise fault

    def _departure_before_giving_up(self, turn: Turn, slot: Slot) -> int | None:
        """A grammar may have caused the error. The longest output that still ends by its limit shows whether it did."""
        tokens = spoken(turn.script)
        ends, too_long = 0, len(tokens)
        while too_long - ends > 1:
            count, before = (ends + too_long) // 2, slot.last_task()
            reply = self._generate(turn.api, injection.limited(turn.body, turn.api, count), stream=False)
            task = slot.last_task()
            if task.generated == before.generated and (reply.error or not reply.finish_reason):
                too_long = count
                continue
            departure = slot.departure(replace(turn.script, tokens=tuple(tokens[:count]), stop=None), task)
            if departure is not None:
                return departure
            ends = count
        return None

    def _prove_by_logprobs(self, turn: Turn, reply: Reply) -> None:
        script, body = turn.script, reply.last.data
        said = follow(script.tokens, pieces_in(body))
        ended = not reply.error and reply.finish_reason is not None
        if ended and said.whole and count_in(body) == len(spoken(script)):
            return
        if reply.error:
            self._host.lose_slot()
        self._check_unsteered(turn)
        self._prove_without_parser(turn)
        if applies_format(turn.request):
            if not (ended and self._tells_tokens(turn.api, turn.body)):
                raise Unsupported("the workbench cannot tell here whether the answer's format allows this output")
            place = min(said.reached, len(spoken(script)) - 1)
            text = spoken(script)[place].text
            raise Blocked(f"Ollama's grammar for the format forbids this output (token {place}, {text!r})", place)
        if ended and count_in(body) != len(spoken(script)) and not repeats_too_often(script):
            raise ReplayError(f"the response ended after {count_in(body)} of {len(spoken(script))} tokens")

    def _check_unsteered(self, turn: Turn) -> None:
        """Raise if the request itself is why the server did not generate the script in one go."""
        stops, whose = (turn.request.stops, "request") if turn.request.stops else (self._setup.stops, "model")
        if stopped := Stopped.at_string(turn.script, stops, whose):
            raise stopped
        may_think = not turn.body.items() >= THINKING_OFF[turn.api].items()
        if applies_format(turn.request) and may_think and not self._is_native:
            raise Unsupported("Ollama applies a format in a second generation, which the workbench cannot script")

    def _prove_without_parser(self, turn: Turn) -> None:
        self._revive()
        script, options = turn.script, {"temperature": 0, "num_predict": len(spoken(turn.script))}
        body = self._post("/api/generate", prompt=turn.prompt, raw=True, think=False, logprobs=True, options=options)
        said = follow(script.tokens, pieces_in(body), gaps=True)
        ending = "stop" if script.stop else "length"
        if "error" not in body and said.on_script:
            if not body["done"] or (count_in(body), body["done_reason"]) == (len(spoken(script)), ending):
                return
            if body["done_reason"] == "stop" and count_in(body) <= len(script.tokens):
                raise Stopped.at_token(script, count_in(body) - 1)
        raise ReplayError(f"the scripted model left its script after token {said.reached}")

    def _tells_tokens(self, api: str, body: Json) -> bool:
        # llama-server refuses logprobs on a stream with tools, and joins those of tokens that might begin a stop.
        if self._is_native or (self._slot and (Request(body, api).stops or self._setup.stops)):
            return False
        return api in ("chat", "ollama")

    def _stream_events(self, turn: Turn, whole_error: str | None) -> list[Event]:
        reply = self._generate(turn.api, self._witnessed(turn), stream=True)
        if reply.finish_reason or reply.error:
            events = reply.events
        else:
            # The /v1 endpoints drop an error in mid-stream. Both modes parse token by token, so the other has its text.
            error = whole_error or (_CUT if repeats_too_often(turn.script) else None)
            if error is None:
                raise ReplayError("Ollama's stream broke off, though the same request without streaming did not")
            events = [*reply.events, Event({}, Delta(error=error), reply.last.seconds if reply.events else 0.0)]
        if not (reply.finish_reason or self._slot):
            self._host.lose_slot()
        return events

    def _stream_by_token(self, turn: Turn, whole_error: str | None) -> Trace:
        tokens, events = turn.script.tokens, self._stream_events(turn, whole_error)
        pieces = [piece for event in events for piece in pieces_in(event.data)]
        said = follow(spoken(turn.script), pieces, gaps=True)  # a parser may ask to be given the stop token too
        if not said.on_script:
            raise ReplayError(f"the scripted model left its script after token {said.reached}")
        arrivals: list[Arrival] = []
        heard = 0
        for event in events:
            if event.delta and event.delta.error:
                failing = next((end for end in character_ends(tokens) if end > said.reached), None)
                return token_trace([*arrivals, Arrival(failing, event.delta, event.seconds)], failing or len(tokens))
            heard += len(pieces_in(event.data))
            at_end = not heard or (event.delta and event.delta.finish_reason)
            arrivals.append(Arrival(None if at_end else said.fed[heard - 1], event.delta, event.seconds))
        return token_trace(arrivals, len(tokens))
