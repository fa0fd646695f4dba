"""Ollama, through its OpenAI-compatible endpoint."""

import hashlib
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from workbench.corpus.script import Script
from workbench.engines.base import Build, Settings
from workbench.engines.process import Process
from workbench.engines.proof import Arrival, character_ends, follow, token_trace
from workbench.engines.puppet import Puppet, spoken
from workbench.engines.server import CHAT, PuppetServer, logprobs, stopped_early, version_output
from workbench.engines.versions import version_order
from workbench.errors import InputError, ReplayError, Unsupported, WorkbenchError
from workbench.files import read_text
from workbench.trace import NONSTREAM, Delta, Json, Step, Trace
from workbench.wire.chat import read_chunk

# A built-in parser never sees the prompt, so the shortest one will do.
_BARE_TEMPLATE = "{{ .Prompt }}"
_FIRST_WITH_LOGPROBS = "0.12.11"
_RUNNER_FAULT = re.compile("model runner|while running the model|llama runner|llama-server|llm response")
_CUT = "StreamCut: the response ended with no finish reason"


class Ollama(PuppetServer):
    name = package = program = "ollama"
    tested = ("0.17.7", "0.24.0")
    accepts = ("version", "bin", "template")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._template = go_template(settings.template) if settings.template else None
        self._parser: str | None = None
        self._blob = ""
        self._created: dict[str, tuple[str, str | None]] = {}

    def build(self) -> Build:
        return self._checked_build

    @cached_property
    def _checked_build(self) -> Build:
        build = super().build()
        # A build from source calls itself 0.0.0.
        if version_order("0") < version_order(build.version) < version_order(_FIRST_WITH_LOGPROBS):
            raise WorkbenchError(f"Ollama {build.version} has no logprobs to prove a replay by. Use 0.12.11 or later.")
        if self.settings.template and self._template:
            sha256 = hashlib.sha256(self._template.encode()).hexdigest()
            template = {"file": self.settings.template.name, "sha256": sha256}
            return replace(build, details=build.details | {"go_template": template})
        return build

    def _own_build(self, binary: Path) -> Build:
        # With no address given, it would ask the user's own server. Nothing can listen on port 0.
        if found := re.search(r"version is (\S+)", version_output(binary, {"OLLAMA_HOST": "127.0.0.1:0"})):
            return Build(found[1])
        raise InputError(f"{binary} does not answer --version as Ollama does. Give --bin the `ollama` program.")

    def _configure(self, script: Script) -> Json:
        if any(token.data.endswith(b"\0") for token in script.tokens):
            raise Unsupported("the runner that serves the puppet trims NUL, and a real model's may not (our gap)")
        if self._template:
            return {
                "parser": "Go template",
                "go_template": self.build().details["go_template"],
                "think": _think(script),
            }
        if not (names := script.model.engines.get("ollama")):
            raise Unsupported("Ollama has no built-in parser for this model; --template replays its Go template")
        parser = names.get("parser" if _think(script) else "parser_without_thinking", names["parser"])
        self._parser = parser
        return {"parser": parser, "think": _think(script)}

    def _request(self, script: Script) -> Json:
        request = super()._request(script) | {"logprobs": True}
        request.pop("chat_template_kwargs", None)
        return request if _think(script) else request | {"reasoning_effort": "none"}

    def _launch(self, process: Process, puppet: Puppet, port: int) -> None:
        env = {
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(process.scratch / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_NUM_PARALLEL": "1",
            "OLLAMA_CONTEXT_LENGTH": str(puppet.context),
        }
        process.start([self.binary, "serve"], env)
        blob = self._write_puppet(process, puppet, None).read_bytes()
        if not self._came_up(process, "/api/version"):
            raise WorkbenchError(f"Ollama does not start: {process.log(300).strip()}. Try another version or --bin.")
        self._blob, self._created = f"sha256:{hashlib.sha256(blob).hexdigest()}", {}
        self._http.post(f"/api/blobs/{self._blob}", content=blob).raise_for_status()

    def _serve(self, script: Script, need: int) -> Puppet:
        puppet = super()._serve(script, need)
        self._create("puppet", self._template or _BARE_TEMPLATE, self._parser)
        return puppet

    def _create(self, model: str, template: str, parser: str | None = None) -> None:
        """Models over one blob share a runner, so a change of parser costs no load."""
        if self._created.get(model) == (template, parser):
            return
        self._created.pop(model, None)
        parameters = {"num_thread": 1, "num_gpu": 0, "repeat_penalty": 1.0}
        request = {"model": model, "files": {"puppet.gguf": self._blob}, "template": template, "parser": parser or ""}
        answer = self._http.post("/api/create", json=request | {"parameters": parameters, "stream": False}).json()
        if "template" in answer.get("error", "") and self.settings.template:
            raise InputError(f"{self.settings.template}: Ollama says: {answer['error']}. Mend the template.")
        if "error" in answer:
            raise ReplayError(f"Ollama cannot create the puppet: {answer['error']}")
        if model == "puppet" and "tools" not in self._ask("/api/show", {"model": model}).get("capabilities", ()):
            raise Unsupported(f"this Ollama has no parser {parser!r}" if parser else "the Go template uses no .Tools")
        self._created[model] = template, parser

    def _render(self, request: Json) -> str:
        response = self._http.post(
            CHAT, json=request | {"model": "puppet", "stream": False, "_debug_render_only": True}
        )
        if error := response.json().get("error"):
            kind = Unsupported if response.status_code == 400 else ReplayError
            raise kind(f"Ollama refuses the request: {error['message']}")
        return str(response.json()["_debug_info"]["rendered_template"])

    def _count_tokens(self, text: str) -> int:
        request = {"model": "puppet", "prompt": text, "raw": True, "stream": False, "options": {"num_predict": 1}}
        return int(self._ask("/api/generate", request)["prompt_eval_count"])

    def _whole(self, script: Script, request: Json) -> Trace:
        [(body, seconds)] = self._chunks(request)
        delta = read_chunk(body) or Delta()
        if delta.error and _RUNNER_FAULT.search(delta.error):
            raise ReplayError(f"Ollama's runner failed: {delta.error}")
        if delta.error:
            self.close()  # the request's goroutine may hold the runner for ever
        elif not delta.finish_reason:
            delta = replace(delta, error=_CUT)  # as after too many repeats of one token
        if delta.error or not follow(script.tokens, _pieces(body)).whole or not _ended_as_scripted(script, body):
            self._prove_without_parser(script)
        return Trace(NONSTREAM, (Step(len(script.tokens), (delta,), seconds),))

    def _prove_without_parser(self, script: Script) -> None:
        puppet = self._serve(script, self._puppet.delay if self._puppet else 0)
        self._create("plain", _BARE_TEMPLATE)
        request = {"model": "plain", "messages": [{"role": "user", "content": puppet.cue(script, 0)}]}
        [(body, _)] = self._chunks(request | {"temperature": 0, "max_tokens": len(spoken(script)), "logprobs": True})
        said = follow(script.tokens, _pieces(body), gaps=True)
        finish = (read_chunk(body) or Delta()).finish_reason
        if "error" not in body and said.on_script and (finish is None or _ended_as_scripted(script, body)):
            return
        if said.on_script and finish == "stop" and (count := body["usage"]["completion_tokens"]) <= len(script.tokens):
            raise stopped_early(script, count - 1)
        raise ReplayError(f"the puppet left its script after token {said.reached}")

    def _stream(self, script: Script, request: Json, whole: Trace) -> Trace:
        chunks = list(self._chunks(request))
        said = follow(script.tokens, [piece for chunk, _ in chunks for piece in _pieces(chunk)], gaps=True)
        if not said.on_script:
            raise ReplayError(f"the puppet left its script after token {said.reached}")
        arrivals, heard = [], 0
        for chunk, seconds in chunks:
            heard, delta = heard + len(_pieces(chunk)), read_chunk(chunk)
            if not (delta and delta.error):
                at_end = not heard or (delta and delta.finish_reason)
                arrivals.append(Arrival(None if at_end else said.fed[heard - 1], delta, seconds))
        if any(arrival.delta and arrival.delta.finish_reason for arrival in arrivals):
            return token_trace(arrivals, len(script.tokens))
        # This endpoint drops an error in mid-stream. Both modes parse token by token, so the other has its text.
        self.close()
        if not whole.parse.exception:
            raise ReplayError("Ollama's stream broke off, though the same request without streaming did not")
        failing = next((end for end in character_ends(script.tokens) if end > said.reached), None)
        arrivals.append(Arrival(failing, Delta(error=whole.parse.exception), chunks[-1][1] if chunks else 0.0))
        return token_trace(arrivals, failing or len(script.tokens))


def _think(script: Script) -> bool:
    return script.model.thinks if script.thinking is None else script.thinking


def _pieces(chunk: Json) -> list[bytes]:
    return [bytes(entry.get("bytes") or ()) for entry in logprobs(chunk)]


def _ended_as_scripted(script: Script, body: Json) -> bool:
    # A call turns any finish reason into `tool_calls`. There the count must do: one token more would have shown.
    finish, count = body["choices"][0]["finish_reason"], body["usage"]["completion_tokens"]
    return count == len(spoken(script)) and finish in ("tool_calls", "stop" if script.stop else "length")


def go_template(path: Path) -> str:
    """The template in a Modelfile, or the whole of any other file."""
    text = read_text(path).replace("\r\n", "\n")
    if found := re.search(
        r'^TEMPLATE[ \t]+(?:"""(.*?)"""|"(.*?)"[ \t]*$|([^\n]+))', text, re.MULTILINE | re.DOTALL | re.I
    ):
        text = found[1] or found[2] or found[3] or ""
    if "{{" not in text:
        raise InputError(f"{path} holds no Go template. Give the output of `ollama show MODEL --template`.")
    return text
