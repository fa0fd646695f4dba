"""vLLM, SGLang and transformers, as the rest of the workbench sees them."""

import copy
import difflib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import ClassVar, Literal

from workbench.corpus.script import Script
from workbench.corpus.strategies import chunk_ends, is_realistic
from workbench.corpus.templates import find_template
from workbench.engines.base import Build, Engine, Replay, Settings, chat_request
from workbench.engines.python.connection import Connection
from workbench.engines.python.install import (
    HARMONY,
    install,
    latest_version,
    package_in,
    source_commit,
    source_hash,
)
from workbench.engines.python.miniature import Miniature, Spelling, Tekken, model_config, stand_in_template
from workbench.engines.python.parsers import NoParser, Parsers
from workbench.errors import InputError, ReplayError, Unsupported, WorkbenchError
from workbench.files import cache_dir
from workbench.formats.models import Model, model_named
from workbench.trace import NONSTREAM, Delta, Json, Step, Token, Trace
from workbench.wire.chat import read_chunk, sse_chunks
from workbench.wire.request import plain_request

_START_SECONDS = 300  # a first import with real torch compiles thousands of files


@dataclass(frozen=True)
class _Setup:
    """One model, ready for a worker to serve."""

    miniature: Miniature
    files: dict[str, Json]
    template: Json


class PythonEngine(Engine):
    accepts: ClassVar[tuple[str, ...]] = ("version", "python", "source", "tool_parser", "reasoning_parser", "inside")
    indirect: ClassVar[tuple[str, ...]] = ("jinja2",)
    patience = 60.0  # seconds for one step

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.python and settings.version:
            raise InputError(f"--python runs the {self.name} that is installed there. Leave out @{settings.version}.")
        self._source = settings.source and package_in(settings.source, self.name)
        self._connection: Connection | None = None
        self._found: Json = {}  # what the worker says of the engine that it imported
        self._setups: dict[object, _Setup] = {}
        self._adopted: dict[Model, Parsers] = {}
        self._served: tuple[Connection, Json, Json] | None = None

    @cached_property
    def _version(self) -> str:
        wanted = self.settings.version or self.tested[-1]
        return latest_version(self.name) if wanted == "latest" else wanted

    def build(self) -> Build:
        return self._build

    @cached_property
    def _build(self) -> Build:
        own = self.settings.python or self._source
        if not own and self._version in self.tested:
            self._python()
            return Build(self._version, {"torch": "stand-in"})
        self._prove()
        details, package = {"torch": self._found["torch"]}, Path(self._found["package"])
        if not own:
            return Build(self._version, details)
        return Build(self._found["version"], details | {"source_sha256": source_hash(package)}, source_commit(package))

    def _python(self) -> Path:
        return self.settings.python or install(self.name, self._version, self.indirect)

    def _prove(self) -> None:
        """Plain words must come through an unknown build, or its results would be about our driver."""
        model, words = model_named("Qwen/Qwen3-4B-Instruct-2507"), (Token(b"Good"), Token(b" day"))
        model = replace(model, template=stand_in_template(model.prompt))  # so that nothing is downloaded
        script = Script(model, plain_request([]), words, "", model.token(model.stops[0]), model.prompt)
        try:
            parses = [trace.parse for trace in self._replay(script, ["token"], Parsers(None)).traces.values()]
        except (ReplayError, Unsupported) as error:
            raise self._undriveable(error) from None
        if wrong := next((parse for parse in parses if parse.content != "Good day" or parse.exception), None):
            raise self._undriveable(wrong.exception or f"'Good day' came out as {wrong.content!r}")

    def _undriveable(self, cause: object) -> WorkbenchError:
        own = self.settings.source or self.settings.python
        what, step = (f"in {own}", "Mend it, or use") if own else (self._version, "Use")
        return WorkbenchError(
            f"Cannot drive {self.name} {what}: {cause}. {step} a tested version: {', '.join(self.tested)}."
        )

    def _connect(self) -> Connection:
        if self._connection and self._connection.process.alive:
            return self._connection
        # Bytecode of the user's files goes into our cache, and their folders stay as they are.
        env = {"PYTHONPYCACHEPREFIX": str(cache_dir() / "bytecode")} if self.settings.python or self._source else {}
        env["TIKTOKEN_ENCODINGS_BASE"] = str(cache_dir() / HARMONY)
        self._connection = connection = Connection(self._python(), env)
        try:
            connection.send({"engine": self.name, "source": self._source and str(self._source)})
            self._found = _checked(connection.receive(_START_SECONDS))
        except BaseException as error:
            self.close()
            raise self._undriveable(error) if isinstance(error, ReplayError) else error from None
        return connection

    def close(self) -> None:
        if connection := self._connection:
            connection.close()

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        return self.replay_with(script, strategies, self.parsers_for(script))

    def replay_with(self, script: Script, strategies: Sequence[str], parsers: Parsers) -> Replay:
        """Replay with these parsers, whatever the settings say. The worker and the model stay loaded."""
        if not script.tokens and not script.stop:
            raise Unsupported("no server cuts an output short before its first token")
        return self._replay(script, strategies, parsers)

    @property
    def _overrides(self) -> dict[str, str | None]:
        return {"tool": self.settings.tool_parser, "reasoning": self.settings.reasoning_parser}

    def check_settings(self) -> None:
        for kind, override in self._overrides.items():
            if not override:
                continue
            self._connect()
            known = self._found["parsers"][kind]
            if override not in known:
                close = difflib.get_close_matches(override, known, cutoff=0)
                raise InputError(f"{self.name} has no {kind} parser {override!r}. The closest are {', '.join(close)}.")

    def parser_names(self, kind: Literal["tool", "reasoning"]) -> list[str]:
        """Every parser of that kind that this build has."""
        self._connect()
        return list(self._found["parsers"][kind])

    def adopt(self, model: Model, parsers: Parsers) -> None:
        """Serve the model with these parsers from now on."""
        self._adopted[model] = parsers

    def parsers_for(self, script: Script) -> Parsers:
        """Raises `NoParser` if nobody has chosen one."""
        if script.model in self._adopted:
            return self._adopted[script.model]
        self._connect()
        self.check_settings()
        chosen = {}
        for kind, override in self._overrides.items():
            known, ours = self._found["parsers"][kind], script.model.engines.get(self.name, {}).get(kind)
            name = ours if override is None else override
            chosen[kind] = name or None
            if name and name not in known:
                raise Unsupported(f"this version of {self.name} has no {kind} parser {name!r}")
        if not chosen["tool"]:
            raise NoParser(f"the workbench knows no {self.name} tool parser for {script.model.repo}")
        return Parsers(chosen["tool"], chosen["reasoning"], "given" if self.settings.tool_parser else "known flags")

    def _replay(self, script: Script, strategies: Sequence[str], chosen: Parsers) -> Replay:
        parsers = {"tool": chosen.tool, "reasoning": chosen.reasoning}
        setup, connection = self._setup(script), self._connect()
        spelling = self.spell(setup.miniature, [*script.tokens, *([script.stop] if script.stop else [])])
        count = len(script.tokens)
        ends = {NONSTREAM: [len(spelling.ids)]} | {name: self.ends(name, script) for name in strategies}
        chunks = [[list(chain(*spelling.ids[a:b])) for a, b in pairwise([0, *cuts])] for cuts in ends.values()]
        request = copy.deepcopy(chat_request(script, "Hello"))
        for tool in script.tools and request["tools"]:  # gpt-oss's template fails without a description
            tool["function"].setdefault("description", "")
        if isinstance(setup.miniature, Tekken):  # which has no template, so vLLM refuses arguments for one
            request.pop("chat_template_kwargs", None)
        message: Json = {"request": request, "vocabulary": spelling.vocabulary, "chunks": chunks}
        message |= {"stops": script.stop is not None, "inside": self.settings.inside}
        if self._served != (connection, setup.files, parsers):
            message["load"] = self._load(connection, setup, parsers)
        self._served = None
        try:
            connection.send(message)
            answers = []
            while not (answer := connection.receive(self.patience)).get("done"):
                answers += [answer] if answer else []  # an empty one is a sign of life
        except BaseException:  # an interrupt too, after which the answers would be out of step
            self.close()
            raise
        _checked(answer)
        self._served = connection, setup.files, parsers
        traces = {name: _trace(name, ends[name], count, found) for name, found in zip(ends, answers, strict=True)}
        return Replay(traces, chosen.describe() | {"template": setup.template} | answer["config"])

    def _load(self, connection: Connection, setup: _Setup, parsers: Json) -> Json:
        files = {name: json.dumps(content) for name, content in setup.files.items()}
        folder = connection.process.scratch / hashlib.sha256("".join(files.values()).encode()).hexdigest()[:16]
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        return {"folder": str(folder), "model_type": setup.miniature.model.model_type, "parsers": parsers}

    def _setup(self, script: Script) -> _Setup:
        model = script.model
        said = (token for token in (*script.tokens, script.stop) if token and token.kind != "text")
        markers = {token.text: token for token in (*model.tokens, *said)}
        key = model, script.thinking, script.generation_prompt, frozenset(markers.values())
        if key not in self._setups:
            miniature = self.miniature(script, sorted(markers.values(), key=lambda token: token.data))
            native = isinstance(miniature, Tekken)
            # The model's own template would not end in a prompt that the fixture has changed.
            usual = script.generation_prompt == model.generation_prompt(script.thinking)
            found = find_template(model, self.settings.hub) if usual and not native else None
            template = found or stand_in_template(script.generation_prompt)
            about = {"source": "mistral-common", "stand_in": False} if native else template.describe()
            files = self.files(script, miniature.files(template)) | {"config.json": model_config(model)}
            self._setups[key] = _Setup(miniature, files, about)
        return self._setups[key]

    def ends(self, strategy: str, script: Script) -> list[int]:
        """Where deltas hold many tokens, the stop token comes with the last of them. The length limit adds none."""
        ends = chunk_ends(strategy, script.tokens)
        alone = is_realistic(strategy, multi_token=False)
        return [*(ends if alone else ends[:-1]), len(script.tokens) + 1] if script.stop else ends

    def miniature(self, script: Script, markers: Sequence[Token]) -> Miniature:
        return (Tekken if script.model.tokenizer_mode == "mistral" else Miniature)(script.model, markers)

    def files(self, script: Script, files: dict[str, Json]) -> dict[str, Json]:
        return files

    def spell(self, miniature: Miniature, tokens: Sequence[Token]) -> Spelling:
        return miniature.spell(tokens)


def _checked(answer: Json) -> Json:
    if "unsupported" in answer:
        raise Unsupported(answer["unsupported"])
    if "fault" in answer:
        raise ReplayError(answer["fault"])
    return answer


def _trace(strategy: str, ends: list[int], count: int, answer: Json) -> Trace:
    steps: list[Step] = []
    for end, (events, seconds, inside) in zip(ends, answer["steps"], strict=False):  # a response may end early
        deltas = [delta for chunk in sse_chunks("".join(events).split("\n")) if (delta := read_chunk(chunk))]
        if answer["raised"] and len(steps) + 1 == len(answer["steps"]):
            deltas.append(Delta(error=answer["raised"]))
        steps.append(Step(min(end, count), tuple(deltas), seconds, inside))
    last, fed_before = steps[-1], steps[-2].fed if len(steps) > 1 else 0
    if strategy != NONSTREAM and last.fed > fed_before and (reason := last.deltas and last.deltas[-1].finish_reason):
        # It finished on a chunk that fed tokens. The end of a stream is still a step of its own.
        rest = (*last.deltas[:-1], replace(last.deltas[-1], finish_reason=None))
        steps[-1] = replace(last, deltas=tuple(delta for delta in rest if delta != Delta()))
        steps.append(Step(last.fed, (Delta(finish_reason=reason),)))
    return Trace(strategy, tuple(steps), answer["traceback"])
