"""What a llama-server says of its last request. It is the witness on every endpoint, and behind a new Ollama."""

import re
import time
from dataclasses import dataclass

import httpx

from workbench.corpus.script import Script
from workbench.engines.base import spoken
from workbench.engines.server.proof import Stopped, character_ends
from workbench.engines.server.reply import encoded
from workbench.engines.server.scripted_model import ScriptedModel
from workbench.errors import Blocked, ReplayError, Unsupported, WorkbenchError
from workbench.trace import Json

# As variables, which an older build ignores where it would refuse a flag.
VARIABLES = {
    "LLAMA_OFFLINE": "1",
    "LLAMA_ARG_OFFLINE": "1",
    "LLAMA_SERVER_SLOTS_DEBUG": "1",  # so that a slot tells what it read and generated
    "LLAMA_ARG_CORS_ORIGINS": "localhost",  # and not to a page of any site
    "GGML_NO_BACKTRACE": "1",  # or a crash would start a debugger
    # The rest is for speed. For a head this narrow, plain attention on 32-bit floats is twice as fast.
    "LLAMA_ARG_FLASH_ATTN": "off",
    "LLAMA_ARG_CACHE_TYPE_K": "f32",
    "LLAMA_ARG_CACHE_TYPE_V": "f32",
    "LLAMA_ARG_CACHE_RAM": "0",
    "OMP_NUM_THREADS": "1",
}
_SETTLING = 10.0  # seconds that a cancelled task may take to leave its slot


@dataclass(frozen=True)
class Task:
    id: int | None
    prompt: str
    generated: bytes  # the text that the parser was given, which lacks the hidden tokens
    preserved: list[int]  # the control tokens that are not hidden
    stops: list[str]  # the request's and the template's, which are cut from the text
    constrained: bool  # by a grammar


@dataclass(frozen=True)
class Slot:
    http: httpx.Client
    url: httpx.URL
    scripted: ScriptedModel

    def last_task(self) -> Task:
        deadline = time.monotonic() + _SETTLING
        while True:
            slots = self.http.get(self.url.join("/slots")).json()
            if not isinstance(slots, list):
                raise ReplayError("llama-server does not show its slots, which prove what it generated")
            slot = max(slots, key=lambda it: it.get("id_task", -1))  # an old build opens four, whatever it is told
            settings = slot.get("params", {})
            if not slot["is_processing"]:
                break
            if time.monotonic() > deadline:
                raise ReplayError("llama-server hung after it had answered")
            time.sleep(0.005)
        generated = slot.get("generated", "").encode()
        preserved, stops = settings.get("preserved_tokens", []), settings.get("stop", [])
        constrained = bool(settings.get("grammar"))
        return Task(slot.get("id_task"), slot.get("prompt", ""), generated, preserved, stops, constrained)

    def count_tokens(self, text: str) -> int:
        return len(self.http.post(self.url.join("/tokenize"), content=encoded({"content": text})).json()["tokens"])

    def departure(self, script: Script, task: Task) -> int | None:
        """The first token of the script that the task did not generate."""
        tokens, text = spoken(script), task.generated
        start = 0
        for end in character_ends(tokens):
            data = b"".join(token.data for token in tokens[start:end]).decode(errors="replace").encode()
            may_be_hidden = tokens[start].kind != "text" and self.scripted.id(tokens[start]) not in task.preserved
            is_cut = end == len(tokens) and tokens[start].text in task.stops
            if text.startswith(data):
                text = text[len(data) :]
            elif not (may_be_hidden or is_cut):
                return start
            start = end
        # A cut may fall inside a character, which JSON cannot carry.
        return len(tokens) - 1 if text.decode().strip("\N{REPLACEMENT CHARACTER}") else None

    def free_run_fault(self, script: Script, prompt: str, count: int) -> WorkbenchError | None:
        """What keeps the prompt, with no grammar and no parser, from giving the script's first `count` tokens."""
        request = {"prompt": prompt, "temperature": 0, "n_predict": count, "return_tokens": True}
        answer: Json = self.http.post(self.url.join("/completion"), content=encoded(request)).json()
        if "error" in answer:  # as an older build answers to a byte that is not UTF-8
            return Unsupported("llama-server fails on this output even with no grammar, so its tokens cannot be proven")
        said = answer.get("tokens", [])
        wanted = [self.scripted.id(token) for token in spoken(script)[:count]]
        if said == wanted:
            return None
        if said and said == wanted[: len(said)]:
            return Stopped.at_token(script, len(said) - 1)
        agreed = next((place for place, pair in enumerate(zip(said, wanted, strict=False)) if pair[0] != pair[1]), 0)
        return ReplayError(f"the scripted model left its script at token {agreed}")

    def blame(self, script: Script, prompt: str, departure: int) -> WorkbenchError:
        """The grammar is at fault only if there was one, and the same prompt stays on script without it."""
        task = self.last_task()
        if fault := Stopped.at_string(script, task.stops) or self.free_run_fault(script, prompt, departure + 1):
            return fault
        if not task.constrained:
            return ReplayError(f"the scripted model left its script at token {departure}")
        text = spoken(script)[departure].text
        return Blocked(f"llama-server's grammar forbids this output (token {departure}, {text!r})", departure)


def grammar_abort(script: Script, scripted: ScriptedModel, words: str, outcome: str) -> Blocked | None:
    """A token that wakes the grammar and also breaks it is an error to llama-server, whose words name that token."""
    found = re.search(r"empty grammar stack after accepting piece: .*? \((\d+)\)", words, re.DOTALL)
    if not found:
        return None
    places = [place for place, token in enumerate(script.tokens) if scripted.id(token) == int(found[1])]
    if len(places) != 1:
        return None
    [place] = places
    text = script.tokens[place].text
    return Blocked(f"llama-server's grammar forbids this output, and {outcome} (token {place}, {text!r})", place)
