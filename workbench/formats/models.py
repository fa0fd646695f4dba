"""A model as a value, and the known ones, which are data in `families/`.

A key at the top of a family's file is the default for each of its models. `learned.json` holds the models whose
formats were learned from their templates, as `scripts/build_fixtures.py` wrote them.
"""

import hashlib
import json
import re
import tomllib
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from workbench.errors import InputError
from workbench.formats.past_turn import History
from workbench.parser.description import Format, from_data, to_data
from workbench.trace import Json, Token

# How we know a model's format: it is one of ours, its template writes one of ours, it was learned from its template,
# a fixture or the user states it, its name suggests it, or we do not.
Basis = Literal["known", "template", "learned", "stated", "guess", "none"]
FAMILIES = Path(__file__).parent / "families"
SAVED_VERSION = 1

_REPO = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*", re.ASCII)
_MAKERS = re.compile(r"((us|eu|meta|openai|google|qwen|zai|org|deepseek|ai|mistralai|moonshotai|open)[-_.])*")
_REST_OF_A_SIZE = re.compile(r"(?<=\d)\d*b\b")  # the 4 of `gemma-4b` is no version
# Makers of fine-tunes that keep their base's name and write calls in a format of their own.
RETRAINED = re.compile("hermes|groq|nemotron|xlam|functionary|toolace|distill|dolphin|cogito|tulu")


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tokenizer at one revision of a repository on the Hub."""

    repo: str
    revision: str
    mode: str | None = None


@dataclass(frozen=True)
class Template:
    """A chat template. It is `official` if it is the model's own, and otherwise a fallback."""

    text: str
    source: str
    official: bool

    @cached_property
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
    revision: str  # of its tokenizer; empty where we have none, so that its tokens are approximate
    variant: str  # which of the family's syntaxes it writes
    tokens: tuple[Token, ...]  # the tokenizer's added tokens that the format or the template uses
    stops: list[str]  # the first one ends a plain answer
    prompt: str  # what the template appends to start the model's turn, with thinking off
    format: Format = field(default_factory=Format)
    history: History = field(default_factory=History)
    like: str = "(?!)"  # a pattern for the names of other models that write the same format
    thinking_prompt: str | None = None  # the same with thinking on; None where the model cannot think
    thinks: bool = False  # when the request does not say
    always_reasons: bool = False  # whatever the request says
    call_stop: str | None = None  # ends a turn that holds calls, if another stop does that
    bos: str | None = None
    mirror: Pin | None = None  # an ungated copy of the tokenizer
    template_sha256: str | None = None  # of the official Jinja template, if there is one
    template_package: str = "trl"  # that carries a copy of it
    pins_a_stand_in: bool = False  # that hash is of a template that someone else wrote for the model
    tokenizer_mode: str = "hf"
    byte_level: bool = True  # false where the tokenizer decodes as SentencePiece does
    architecture: str = "LlamaForCausalLM"  # as in its config.json; engines choose code by this and the next
    model_type: str = "llama"
    gguf_architecture: str = ""  # empty where it is not known
    token_facts: str = ""  # where its stops and its markers' kinds come from; empty where they are guessed
    unlisted_stop: str = ""  # ends its turns, though its files do not make a server stop there
    released: str = ""  # the month, as 2026-08, of a known model that is newer than some tested build
    guessed_markers: list[str] = field(default_factory=list)  # those that this source does not cover
    tokenizer_config: Json = field(default_factory=dict)  # settings of that file which parsers read
    engines: dict[str, Json] = field(default_factory=dict)  # each engine's flags, with their `source` if documented
    basis: Basis = "known"
    base: "Model | None" = None  # the known model whose format this one writes
    template: Template | None = None  # its own, where that was at hand
    vocabulary: Path | None = None  # its own tokenizer or GGUF on this machine
    not_understood: dict[str, str] = field(default_factory=dict)  # why a scenario did not read back, by its name

    def __repr__(self) -> str:
        return f"Model({self.repo!r})"

    @property
    def has_format(self) -> bool:
        return self.basis != "none"

    @cached_property
    def closing_stops(self) -> list[str]:
        """The stops that are also markup of a turn. An output holds them, and a server stops before its parser does."""
        markup = " ".join(self.format.patterns())
        return [stop for stop in self.stops if stop in markup]

    @cached_property
    def plain_stops(self) -> list[str]:
        """The others, which are no part of an output."""
        return [stop for stop in self.stops if stop not in self.closing_stops]

    @cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        """Finds those of a prompt too, such as the ones that open a turn."""
        markers = sorted({*self.markers, *(token.text for token in self.tokens)}, key=lambda text: (-len(text), text))
        return re.compile("|".join(map(re.escape, markers)) or "(?!)")

    def early_stop(self, raw: str) -> str | None:
        """A stop at which a server would end this output before all of it is said."""
        said = {stop: raw.removesuffix(stop) for stop in self.closing_stops}
        return next((stop for stop in self.stops if stop in said.get(stop, raw)), None)

    @property
    def original(self) -> "Model":
        """The model whose published files are used where this one's are missing."""
        return self.base or self

    @cached_property  # engines tell models apart by identity
    def without_template(self) -> "Model":
        """Without its templates, nor the system text and messages that an Ollama model brings. All may be private."""
        stored = self.engines.get("ollama", {})
        kept = {name: value for name, value in stored.items() if name not in ("template", "system", "messages")}
        if kept != stored:
            return replace(self, template=None, engines=self.engines | {"ollama": kept})
        return replace(self, template=None) if self.template else self

    @property
    def tokenizer(self) -> Pin:
        if self.base and self.revision == self.base.revision:
            return self.base.tokenizer
        return self.mirror or Pin(self.repo, self.revision)

    @property
    def label(self) -> str:
        """Its name as it stands in the ids of its fixtures."""
        return re.sub(r"[^a-z0-9.]+", "-", self.repo.partition("/")[2].lower()).strip("-.") or "model"

    def generation_prompt(self, thinking: bool | None) -> str:
        wanted = self.thinks if thinking is None else thinking
        return self.thinking_prompt if wanted and self.thinking_prompt is not None else self.prompt

    def token(self, text: str) -> Token:
        return next((token for token in self.tokens if token.text == text), Token(text.encode(), kind="special"))


@cache
def models() -> tuple[Model, ...]:
    described: list[Model] = []
    for path in sorted(FAMILIES.glob("*.toml")):
        described += _read(path)
    learned = json.loads((FAMILIES / "learned.json").read_bytes())["models"]
    return (*described, *map(model_from_json, learned))


def _read(path: Path) -> list[Model]:
    defaults = tomllib.loads(path.read_text(encoding="utf-8"))
    vocabularies, entries, found = defaults.pop("vocabularies"), defaults.pop("models"), []
    formats = {variant: from_data(data) for variant, data in defaults.pop("formats").items()}
    histories = msgspec.convert(defaults.pop("histories", {}), dict[str, History])
    kinds: tuple[Literal["special", "added"], ...] = ("special", "added")
    for entry in entries:
        given = defaults | entry | {"engines": defaults.get("engines", {}) | entry.get("engines", {})}
        vocabulary = vocabularies[given.pop("vocabulary")]
        tokens: list[Token] = []
        for kind in kinds:
            tokens += [Token(text.encode(), id, kind) for text, id in vocabulary.get(kind, {}).items()]
        if "mirror" in given:
            given["mirror"] = Pin(**given["mirror"])
        given |= {"format": formats[given["variant"]], "history": histories.get(given["variant"], History())}
        found.append(Model(family=path.stem, tokens=tuple(tokens), token_facts="its pinned tokenizer", **given))
    return found


def model_to_json(model: Model) -> Json | None:
    """What must be saved with a model's fixtures, unless its name and that of its base are enough to find it."""
    if model.original.basis != "learned" and model.template is None:
        return None
    saved = {field.name: getattr(model, field.name) for field in fields(model) if field.name != "vocabulary"}
    saved["tokens"] = [[token.text, token.id, token.kind] for token in model.tokens]
    saved["format"] = to_data(model.format)
    saved["base"] = model.base.repo if model.base else None
    return dict(json.loads(msgspec.json.encode({"version": SAVED_VERSION} | saved)))


def model_from_json(saved: Json) -> Model:
    return _model_from_text(json.dumps(saved))


@lru_cache(maxsize=256)  # engines tell models apart by identity
def _model_from_text(text: str) -> Model:
    saved = json.loads(text)
    if not isinstance(saved, dict) or saved.get("version") != SAVED_VERSION:
        raise InputError("A saved model is of a version that this workbench does not read. Is it out of date?")
    base = known_model(str(saved["base"])) if saved.get("base") else None
    try:
        model = msgspec.convert(saved | {"tokens": [], "base": None, "vocabulary": None}, Model)
        rows = msgspec.convert(saved["tokens"], list[tuple[str, int | None, Literal["special", "added"]]])
        if not _REPO.fullmatch(model.repo) or not model.stops:
            raise ValueError("it needs a name of the form org/name, and a stop token")
    except (ValueError, KeyError) as error:
        raise InputError(f"A saved model cannot be read: {error}. Build its fixtures again.") from None
    tokens = tuple(Token(text.encode(), id, kind) for text, id, kind in rows)
    model = replace(model, tokens=tokens, base=base, tokenizer_config=read_by_parsers(model.tokenizer_config))
    return model if "token_facts" in saved else _from_release_0_2(model)


def _from_release_0_2(model: Model) -> Model:
    """That release saved no sources, and rendered every template as leniently as llama.cpp does."""
    history = msgspec.structs.replace(model.history, dialect="llama.cpp")
    model = replace(model, history=history, token_facts="its own files" if model.revision else "")
    if model.base is None:
        return model
    stored = model.engines.get("ollama", {})
    is_from_store = not stored.items() <= model.base.engines.get("ollama", {}).items()
    engines = model.base.engines | ({"ollama": stored} if is_from_store else {})
    return replace(model, engines=engines, gguf_architecture=model.base.gguf_architecture)


def read_by_parsers(tokenizer_config: Json) -> Json:
    """The only settings that an engine gets. Others could name code to load."""
    keys = ("token_suffix", "response_template", "tool_parser_type", "chat_template_type")
    return {key: tokenizer_config[key] for key in keys if tokenizer_config.get(key)}


def repo_named(name: str) -> str:
    """A name in the form org/name, which the spec asks of a model."""
    if _REPO.fullmatch(name):
        return name
    return "local/" + (re.sub(r"[^A-Za-z0-9.]+", "-", name).strip("-.") or "model")


def known_model(name: str) -> Model | None:
    """The model of exactly that name, which may leave out the maker."""
    for model in models():
        if name.lower() in (model.repo.lower(), model.repo.lower().partition("/")[2]):
            return model
    return None


@cache  # engines tell models apart by identity
def like(base: Model, name: str, basis: Basis, template: Template | None = None) -> Model:
    """The model `name`, which writes the format of `base`."""
    return replace(base, repo=repo_named(name), basis=basis, base=base.original, template=template)


@cache
def without_format(repo: str, family: str, family_name: str, markers: tuple[str, ...]) -> Model:
    """The model of someone else's fixture, of which we know only the markers."""
    tokens = tuple(Token(marker.encode(), kind="added") for marker in markers)
    return Model(family, family_name, list(markers), repo, "", "", tokens, [], "", basis="none")


def find_model(name: str) -> Model | None:
    """The known model of that name, or a guess where the name leaves little doubt."""
    if known := known_model(name):
        return known
    own_name = name.rstrip("/").rpartition("/")[2].lower()
    if RETRAINED.search(own_name):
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
    examples = ", ".join({model.family: model.repo for model in models() if model.revision}.values())
    raise InputError(
        f"The format of model {name!r} is unknown, as its name does not settle it. Give its chat template, "
        f"folder or GGUF as --model, or name a model with the same format, such as {examples}."
    )
