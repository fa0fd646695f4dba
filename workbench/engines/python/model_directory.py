"""A model as a worker loads it: a folder with a stub tokenizer, a chat template and a config."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from workbench.corpus.script import Script
from workbench.engines.python.stub_tokenizer import StubTokenizer
from workbench.formats.models import Model, Template
from workbench.trace import Json, Token

# Shows in a prompt that the engine used the fallback template. Results hold the hash of a template with this text.
FALLBACK_MARK = "(stand-in prompt) "


@dataclass(frozen=True)
class ModelDirectory:
    tokenizer: StubTokenizer
    files: dict[str, Json]  # by name
    config: Json  # what a result says of them

    @property
    def has_fallback_template(self) -> bool:
        """Whether its template is the one that `fallback_template` makes up."""
        return bool(self.config["template"]["source"] == "stand-in")

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(json.dumps(self.files).encode()).hexdigest()[:16]

    def write(self, parent: Path) -> Path:
        """Models with the same files share a folder, which spares the worker a reload."""
        folder = parent / self._digest
        if not folder.exists():
            folder.mkdir()
            for name, content in self.files.items():
                (folder / name).write_text(json.dumps(content))
        return folder

    def spellings(self, script: Script) -> list[list[list[int]]]:
        """For each token, the ways in which a grammar may take it. Our own guesses must never block a script."""
        ways = [[self.tokenizer.unswapped(token) for token in _alike(token)] for token in script.tokens]
        if script.stop:
            # Any stop token would do to end the turn. A grammar may also spell this one out as its last words.
            stops = [self.tokenizer.unswapped(script.model.token(text)) for text in script.model.stops]
            spelled_out = self.tokenizer.unswapped(Token(script.stop.data)) + stops[0]
            ways.append([self.tokenizer.unswapped(script.stop), *stops, spelled_out])
        return ways


def _alike(token: Token) -> Sequence[Token]:
    """A marker without an id may be plain text in the model's real tokenizer."""
    if token.kind != "text" and token.id is None:
        return token, Token(token.data)
    return (token,)


def markers_of(script: Script) -> list[Token]:
    model = script.model
    stops = [model.token(stop) for stop in model.stops]
    said = [token for token in (*script.tokens, script.stop) if token and token.kind != "text"]
    by_text = {token.text: token for token in (*stops, *model.tokens, *said)}
    return sorted(by_text.values(), key=lambda token: token.data)


def config_files(tokenizer: StubTokenizer, stop: Token | None) -> dict[str, Json]:
    model = tokenizer.model
    stops = [model.token(text) for text in model.stops]
    if stop:
        stops.append(stop)
    spelled = [tokenizer.unswapped(token) for token in stops]
    stop_ids = {"eos_token_id": sorted({ids[0] for ids in spelled if len(ids) == 1})}
    config = {
        "architectures": [model.architecture],
        # A neutral model type loads in every version of an engine. The worker then puts the real one in its place.
        "model_type": "llama",
        "real_model_type": model.model_type,
        "max_position_embeddings": 1 << 22,
        "vocab_size": tokenizer.size,
    }
    return {"config.json": config | stop_ids, "generation_config.json": stop_ids}


def fallback_template(model: Model, prompt: str) -> Template:
    """The least that serves: the messages' words, then the generation prompt."""
    text = FALLBACK_MARK + "{% for message in messages %}{{ message.content }}{% endfor %}"
    if model.thinking_prompt not in (None, model.prompt):
        # SGLang learns from a template's text that thinking has a switch. Without one it may take all for reasoning.
        thinks = json.dumps(prompt == model.thinking_prompt)
        text += "{% set enable_thinking = enable_thinking | default(" + thinks + ") %}"
    return Template(text + "{{ " + json.dumps(prompt, ensure_ascii=False) + " }}", "stand-in", official=False)
