"""llama-server, which derives its parser, and a grammar for tool calls, from the chat template."""

import re
from pathlib import Path

import httpx

from workbench.corpus.script import Script
from workbench.corpus.templates import find_template
from workbench.engines.base import Build, Settings
from workbench.engines.process import Process
from workbench.engines.proof import Arrival, follow, token_trace
from workbench.engines.puppet import Puppet, spoken
from workbench.engines.server import PuppetServer, logprobs, stopped_early, version_output
from workbench.errors import Blocked, InputError, ReplayError, Unsupported, WorkbenchError
from workbench.formats.models import Template, model_named
from workbench.trace import NONSTREAM, Delta, Json, Step, Token, Trace
from workbench.wire.chat import read_chunk

# As variables, which an older build ignores where it would refuse a flag.
_SETTINGS = {
    "LLAMA_OFFLINE": "1",
    "LLAMA_SERVER_SLOTS_DEBUG": "1",  # so that a slot tells what it generated
    "GGML_NO_BACKTRACE": "1",  # or a crash would start a debugger
    # The rest is for speed. For a head this narrow, plain attention on 32-bit floats is twice as fast.
    "LLAMA_ARG_FLASH_ATTN": "off",
    "LLAMA_ARG_CACHE_TYPE_K": "f32",
    "LLAMA_ARG_CACHE_TYPE_V": "f32",
    "LLAMA_ARG_CACHE_RAM": "0",
    "OMP_NUM_THREADS": "1",
}


class LlamaCpp(PuppetServer):
    name, package, program = "llamacpp", "llama.cpp", "llama-server"
    tested = ("9222",)
    accepts = ("version", "bin")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._templates: dict[str, Template | None] = {}
        self._refused: dict[str | None, str] = {}  # templates that stopped the server, and what it said

    def _own_build(self, binary: Path) -> Build:
        if found := re.search(r"^version: (\S+) \((?:build \d+, commit )?(\w+)\)", version_output(binary, {}), re.M):
            # A build made outside a git clone counts itself as 0 or 1.
            return Build(found[2] if found[1] in ("0", "1") else found[1], commit=found[2])
        raise InputError(f"{binary} does not answer --version as llama-server does. Give --bin that program.")

    def _configure(self, script: Script) -> Json:
        if script.model.repo not in self._templates:
            self._templates[script.model.repo] = self._find_template(script)
        if (template := self._templates[script.model.repo]) is None:
            raise Unsupported(
                "we found no chat template to derive the parser from (our gap, not the engine's); see --hub"
            )
        if template.text in self._refused:
            raise Unsupported(self._refused[template.text])
        if template.text != self._template:
            self._template, self._puppet = template.text, None
        return {"parser": "derived from the template", "template": template.describe(), "thinking": script.thinking}

    def _find_template(self, script: Script) -> Template | None:
        model, hub = script.model, self.settings.hub
        lender = model.engines.get("llamacpp", {}).get("template_of", {}).get(model.variant)
        if (own := find_template(model, hub)) or not lender:
            return own
        lent = find_template(model_named(lender), hub)
        return lent and Template(lent.text, f"{lender}, as llama.cpp's converter chooses", official=False)

    def _request(self, script: Script) -> Json:
        # `n_probs` is `logprobs` under its native name, which is also allowed on a stream with tools.
        return super()._request(script) | {"parallel_tool_calls": True, "n_probs": 1, "timings_per_token": True}

    def _launch(self, process: Process, puppet: Puppet, port: int) -> None:
        path = self._write_puppet(process, puppet, self._template)
        flags = f"--host 127.0.0.1 --port {port} --jinja --ctx-size {puppet.context} --threads 1 --parallel 1 -ngl 0"
        process.start([self.binary, "--model", path, *flags.split()], _SETTINGS)
        if self._came_up(process, "/health"):
            return
        if found := re.search(r"(?:common_chat_templates_init:|chat template parsing) error: (.*)", process.log()):
            self._refused[self._template] = f"llama-server cannot load the chat template: {found[1][:300]}"
            raise Unsupported(self._refused[self._template])
        raise WorkbenchError(f"llama-server does not start: {_last_line(process.log())}. Try another version or --bin.")

    def _render(self, request: Json) -> str:
        return str(self._ask("/apply-template", request)["prompt"])

    def _count_tokens(self, text: str) -> int:
        return len(self._ask("/tokenize", {"content": text})["tokens"])

    def _whole(self, script: Script, request: Json) -> Trace:
        try:
            [(body, seconds)] = self._chunks(request)
        except (httpx.RemoteProtocolError, httpx.ReadError) as error:
            raise self._grammar_abort(script) or error from None
        delta = read_chunk(body) or Delta()
        if delta.error and body["error"]["code"] == 400:
            raise Unsupported(f"llama-server refuses the request: {delta.error}")
        if delta.error:
            departure = self._departure_in_slot(script, request, delta.error)
        else:
            said = follow(spoken(script), [self._piece(entry) for entry in logprobs(body)])
            departure = None if said.whole else said.reached
            if said.on_script and not said.whole and script.stop and delta.finish_reason != "length":
                raise stopped_early(script, said.reached - 1)
        if departure is not None:
            raise self._blame(script, request, departure)
        return Trace(NONSTREAM, (Step(len(script.tokens), (delta,), seconds),))

    def _grammar_abort(self, script: Script) -> Blocked | None:
        """A token that wakes the grammar and also breaks it aborts the server, whose last words name that token."""
        if not (self._process and self._puppet):
            return None
        self._process.stop()
        found = re.search(r"empty grammar stack after accepting piece: .* \((\d+)\)", self._process.log(), re.DOTALL)
        places = [at for at, token in enumerate(script.tokens) if found and self._puppet.id(token) == int(found[1])]
        if len(places) != 1:
            return None
        text = script.tokens[places[0]].text
        return Blocked(
            f"llama-server's grammar forbids this output, and aborts the server (token {places[0]}, {text!r})",
            places[0],
        )

    def _piece(self, entry: Json) -> bytes:
        """A hidden token comes with its id and no bytes; the last token of a character, with all its bytes."""
        tokens = self._puppet.tokens if self._puppet else []
        data = tokens[entry["id"]].data if entry["id"] < len(tokens) else b""
        return data if data and data.decode(errors="ignore").encode() == data else bytes(entry["bytes"])

    def _departure_in_slot(self, script: Script, request: Json, error: str) -> int | None:
        """An error carries no tokens, but the slot still holds the text that the parser was given."""
        slots = self._http.get("/slots").json()
        slot = slots[0] if isinstance(slots, list) else {}
        if "generated" not in slot or request["messages"][-1]["content"] not in slot["prompt"]:
            raise ReplayError(f"llama-server gave an error and no proof of what it had generated: {error}")
        text, at = slot["generated"].encode(), 0
        for place, token in enumerate(tokens := spoken(script)):
            if text.startswith(token.data, at):
                at += len(token.data)
            elif token.kind == "text" and not _ends_in_half_a_character(tokens, place):
                return place
        return None if not text[at:].strip("\N{REPLACEMENT CHARACTER}".encode()) else len(tokens) - 1

    def _blame(self, script: Script, request: Json, departure: int) -> Exception:
        """The grammar is at fault only if the same prompt, with no grammar, stays on script."""
        free = {"prompt": self._render(request), "temperature": 0, "n_predict": departure + 1, "return_tokens": True}
        wanted = spoken(script)[: departure + 1]
        if not self._puppet or self._ask("/completion", free)["tokens"] != [self._puppet.id(token) for token in wanted]:
            return ReplayError(f"the puppet left its script at token {departure}")
        return Blocked(
            f"llama-server's grammar forbids this output (token {departure}, {wanted[-1].text!r})", departure
        )

    def _stream(self, script: Script, request: Json, whole: Trace) -> Trace:
        tokens, arrivals = spoken(script), []
        waiting: list[tuple[Delta | None, float]] = []
        for chunk, seconds in self._chunks(request):
            waiting.append((delta := read_chunk(chunk), seconds))
            ends = delta is not None and bool(delta.finish_reason or delta.error)
            # Of the chunks for one token, only the last says which token that is.
            if (count := chunk.get("timings", {}).get("predicted_n")) or ends:
                said = [entry["id"] for entry in logprobs(chunk)]
                if count and self._puppet and said not in ([], [self._puppet.id(tokens[count - 1])]):
                    raise ReplayError(f"the puppet left its script at token {count - 1} when streaming")
                if count and ends and count != len(tokens):
                    raise ReplayError(f"the stream ended after {count} of {len(tokens)} tokens")
                arrivals += [Arrival(None if ends else count, *held) for held in waiting]
                waiting.clear()
        if waiting or not arrivals or arrivals[-1].fed is not None:
            raise ReplayError("llama-server's stream broke off")
        return token_trace(arrivals, len(script.tokens))


def _ends_in_half_a_character(tokens: list[Token], place: int) -> bool:
    return not b"".join(token.data for token in tokens[place : place + 4]).decode(errors="ignore")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:300]
