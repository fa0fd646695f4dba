"""The models in the families' data files. A key at the top of a file is the default for each of its models."""

import hashlib
import re
import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from workbench.errors import InputError
from workbench.trace import Json, Token

# How we know a model's format: it is one of ours, its template writes it, a fixture or the user states it,
# its name suggests it, or we do not.
Basis = Literal["known", "template", "stated", "guess", "none"]

_REPO = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*", re.ASCII)
_MAKERS = re.compile(r"((us|eu|meta|openai|google|qwen|zai|org|deepseek|ai|mistralai|moonshotai|open)[-_.])*")
_REST_OF_A_SIZE = re.compile(r"(?<=\d)\d*b\b")  # the 4 of `gemma-4b` is no version
# Makers of fine-tunes that keep their base's name and write calls in a format of their own.
_RETRAINED = re.compile("hermes|groq|nemotron|xlam|functionary|toolace|distill|dolphin|cogito|tulu")


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tokenizer at one revision of a repository on the Hub."""

    repo: str
    revision: str
    mode: str | None = None


@dataclass(frozen=True)
class Template:
    """A chat template. It is `official` if it is the model's own, and otherwise a stand-in."""

    text: str
    source: str
    official: bool

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def describe(self) -> Json:
        return {"source": self.source, "sha256": self.sha256, "stand_in": not self.official}


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model, with the format in which it writes calls."""

    family: str
    family_name: str
    markers: list[str]  # must not leak into a parse
    repo: str
    revision: str
    like: str  # a pattern for the names of other models that write the same format
    variant: str  # which of the family's syntaxes it writes
    tokens: tuple[Token, ...]  # the tokenizer's added tokens that the format or the template uses
    stops: list[str]  # the first one ends a plain answer
    prompt: str  # what the template appends to start the model's turn, with thinking off
    thinking_prompt: str | None = None  # the same with thinking on; None where the model cannot think
    thinks: bool = False  # when the request does not say
    call_stop: str | None = None  # ends a turn that holds calls, if another stop does that
    bos: str | None = None
    mirror: Pin | None = None  # an ungated copy of the tokenizer
    template_sha256: str | None = None  # of the official Jinja template, if there is one
    tokenizer_mode: str = "hf"
    byte_level: bool = True  # false where the tokenizer decodes as SentencePiece does
    architecture: str = "LlamaForCausalLM"  # as in its config.json; engines choose code by this and the next
    model_type: str = "llama"
    engines: dict[str, Json] = field(default_factory=dict)  # each engine's parser names
    basis: Basis = "known"
    base: "Model | None" = None  # the known model whose format this one writes
    template: Template | None = None  # its own, where that was at hand

    def __repr__(self) -> str:
        return f"Model({self.repo!r})"

    @property
    def has_format(self) -> bool:
        return self.basis != "none"

    @property
    def original(self) -> "Model":
        """The model whose published files stand in where this one's are missing."""
        return self.base or self

    @property
    def tokenizer(self) -> Pin:
        return self.mirror or Pin(self.original.repo, self.revision)

    def generation_prompt(self, thinking: bool | None) -> str:
        wanted = self.thinks if thinking is None else thinking
        return self.thinking_prompt if wanted and self.thinking_prompt is not None else self.prompt

    def token(self, text: str) -> Token:
        return next((token for token in self.tokens if token.text == text), Token(text.encode(), kind="special"))


@cache
def models() -> tuple[Model, ...]:
    return tuple(model for path in sorted(Path(__file__).parent.glob("*.toml")) for model in _read(path))


def _read(path: Path) -> list[Model]:
    defaults = tomllib.loads(path.read_text(encoding="utf-8"))
    vocabularies, entries, found = defaults.pop("vocabularies"), defaults.pop("models"), []
    kinds: tuple[Literal["special", "added"], ...] = ("special", "added")
    for entry in entries:
        fields = defaults | entry | {"engines": defaults.get("engines", {}) | entry.get("engines", {})}
        vocabulary = vocabularies[fields.pop("vocabulary")]
        tokens = [Token(text.encode(), id, kind) for kind in kinds for text, id in vocabulary.get(kind, {}).items()]
        if "mirror" in fields:
            fields["mirror"] = Pin(**fields["mirror"])
        found.append(Model(family=path.stem, tokens=tuple(tokens), **fields))
    return found


def known_model(name: str) -> Model | None:
    """The model of exactly that name, which may leave out the maker."""
    for model in models():
        if name.lower() in (model.repo.lower(), model.repo.lower().partition("/")[2]):
            return model
    return None


@cache  # engines tell models apart by identity
def like(base: Model, name: str, basis: Basis, template: Template | None = None) -> Model:
    """The model `name`, which writes the format of `base`."""
    repo = name
    if not _REPO.fullmatch(name):
        repo = "local/" + (re.sub(r"[^A-Za-z0-9.]+", "-", name).strip("-.") or "model")
    return replace(base, repo=repo, basis=basis, base=base.original, template=template)


@cache
def without_format(repo: str, family: str, family_name: str, markers: tuple[str, ...]) -> Model:
    """The model of someone else's fixture, of which we know only the markers."""
    tokens = tuple(Token(marker.encode(), kind="added") for marker in markers)
    return Model(family, family_name, list(markers), repo, "", "", "", tokens, [], "", basis="none")


def find_model(name: str) -> Model | None:
    """The known model of that name, or a guess where the name leaves little doubt."""
    if known := known_model(name):
        return known
    own_name = name.rstrip("/").rpartition("/")[2].lower()
    if _RETRAINED.search(own_name):
        return None
    for model in models():
        found = re.search(model.like, own_name)
        if not found or _REST_OF_A_SIZE.match(own_name, found.end()):
            continue
        if _MAKERS.fullmatch(own_name[: found.start()]):
            return like(model, name, "guess")
    return None


def model_named(name: str) -> Model:
    if model := find_model(name):
        return model
    examples = ", ".join({model.family: model.repo for model in models()}.values())
    raise InputError(
        f"The format of model {name!r} is unknown, as its name does not settle it. Put its chat template in "
        f"--hub DIR/<org>/<name>/, or name a model with the same format, such as {examples}."
    )
