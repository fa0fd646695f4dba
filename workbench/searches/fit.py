"""Which parsers to serve a model with, and which known formats read an output."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from workbench.corpus.fixture import Fixture
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Engine
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.parsers import Parsers
from workbench.errors import ReplayError, Unsupported
from workbench.formats.finder import call_writers, marker_owners
from workbench.formats.models import Model
from workbench.formats.read import read, without_stop
from workbench.formats.reading import Reading
from workbench.runs.ranking import STRATEGIES, ParserTrial, Ranking, likeness, rank_parsers, scenarios_of
from workbench.runs.replay import describe, prepare, replay_case
from workbench.trace import Json

_TELLING_LIKENESS = 3  # letters in a row
_WEIGHTS = "MODEL"  # stands for them where the source does not say where they are


@dataclass(frozen=True)
class Fit:
    """What one engine can do for a model."""

    engine: str  # its name
    build: str  # with its version
    model: Model
    source: str  # the model as the user named it
    ranking: Ranking
    has_flags: bool  # false where the engine takes its parser from the model's files

    def command(self, trial: ParserTrial) -> str | None:
        """The command that serves the model with the trial's parsers."""
        parsers, weights, template = trial.parsers, self._weights, self._template
        flags = []
        if self.has_flags:
            flags += ["--tool-call-parser", str(parsers.tool)]
            if parsers.reasoning:
                flags += ["--reasoning-parser", parsers.reasoning]
        if template:
            flags += ["--chat-template-file" if self.engine == "llamacpp" else "--chat-template", template]
        match self.engine:
            case "vllm":
                if self.model.tokenizer_mode == "mistral":
                    flags += ["--tokenizer-mode", "mistral"]
                return shlex.join(["vllm", "serve", weights, "--enable-auto-tool-choice", *flags])
            case "sglang":
                return shlex.join(["python", "-m", "sglang.launch_server", "--model-path", weights, *flags])
            case "llamacpp":
                gguf = weights if weights.endswith(".gguf") else f"{_WEIGHTS}.gguf"
                return shlex.join(["llama-server", "--model", gguf, "--jinja", *flags])
            case "transformers" if not template:
                return shlex.join(["transformers", "serve", weights])
            case "ollama" if self.source.startswith("ollama:"):
                return shlex.join(["ollama", "run", self.source.removeprefix("ollama:")])
        return None

    @property
    def obstacles(self) -> dict[str, str]:
        """Of the parsers that gave no response, those that may have been meant for this model."""
        favourite = self.ranking.favourite.tool if self.ranking.favourite else None
        return {
            name: why
            for name, why in self.ranking.not_judged.items()
            if not self.has_flags or name == favourite or likeness(name, self.model.label) > _TELLING_LIKENESS
        }

    @property
    def _template(self) -> str | None:
        path = Path(self.source).expanduser()
        return str(path) if path.is_file() and path.suffix not in (".gguf", ".json") else None

    @property
    def _weights(self) -> str:
        path = Path(self.source).expanduser()
        if self._template or self.source.startswith("ollama:"):
            return _WEIGHTS
        if path.exists():
            return str(path.parent if path.suffix == ".json" else path)
        return _WEIGHTS if self.model.repo.startswith("local/") else self.model.repo


def fit(engine: Engine, model: Model, source: str, stopping: Event) -> Fit:
    fixtures = scenarios_of(model, engine)
    has_flags = isinstance(engine, PythonEngine) and engine.name in ("vllm", "sglang")
    if isinstance(engine, PythonEngine) and has_flags:
        ranking = rank_parsers(engine, fixtures, _chosen_so_far(engine, fixtures[0]), stopping)
    else:
        ranking = _own_choice(engine, fixtures, stopping)
    return Fit(engine.name, describe(engine).run_name, model, source, ranking, has_flags)


def _chosen_so_far(engine: PythonEngine, fixture: Fixture) -> Parsers | None:
    """The flags that we know for the model, or else those that the engine would choose."""
    fallback, engine.best_fit = engine.best_fit, None
    try:
        return engine.parsers_for(script_for(fixture, tokenize(fixture, engine.settings.hub)))
    except (Unsupported, ReplayError):
        return None
    finally:
        engine.best_fit = fallback


def _own_choice(engine: Engine, fixtures: Sequence[Fixture], stopping: Event) -> Ranking:
    samples = [(fixture, tokenize(fixture, engine.settings.hub)) for fixture in fixtures]
    prepare(engine, samples)
    first = replay_case(engine, fixtures[0], STRATEGIES)
    if not first.parses and not first.blocked:
        return Ranking(tried=1, not_judged={"Its own parser": str(first.reason)})
    others = [
        replay_case(engine, fixture, STRATEGIES, tokens) for fixture, tokens in samples[1:] if not stopping.is_set()
    ]
    trial = ParserTrial(Parsers(first.setup.parser, None, "the engine's own"), (first, *others))
    return Ranking(trials=[trial] if trial.returns_the_call else [], tried=1)


@dataclass(frozen=True)
class Match:
    """A known format, and what it reads in an output."""

    models: tuple[Model, ...]  # that write it
    reading: Reading


def formats_reading(raw: str, tools: list[Json]) -> list[Match]:
    """The formats in which the output holds a call, the likeliest first.

    If there are none, those that own most of its markers and find it off format.
    """
    readings = {model: _best_reading(raw, model, tools) for model in call_writers(raw)}
    chosen = [model for model, reading in readings.items() if _holds_a_call(reading)]
    if not chosen:
        readings = {model: _best_reading(raw, model, tools) for model in marker_owners(raw)}
        chosen = [model for model, reading in readings.items() if reading.problem]
    alike: dict[object, list[Model]] = {}
    for model in sorted(chosen, key=lambda model: _left_over(readings[model])):
        alike.setdefault((model.family, readings[model].parse.tool_calls), []).append(model)
    return [Match(tuple(group), readings[group[0]]) for group in alike.values()]


def _best_reading(raw: str, model: Model, tools: list[Json]) -> Reading:
    """Nothing says whether thinking was on."""
    prompts = dict.fromkeys([model.generation_prompt(False), model.generation_prompt(True)])
    return min((read(without_stop(raw, model), model, tools, prompt) for prompt in prompts), key=_left_over)


def _holds_a_call(reading: Reading) -> bool:
    return not reading.problem and any(span.role == "name" for span in reading.spans)


def _left_over(reading: Reading) -> tuple[int, ...]:
    parse = reading.parse
    text = len(parse.content or "") + len(parse.reasoning_content or "")
    return not _holds_a_call(reading), not reading.problem, reading.unfinished, -len(parse.tool_calls), text
