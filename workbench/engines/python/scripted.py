"""The part of a Python engine that turns a script into a job for its worker."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import ClassVar, Literal, cast

from workbench.corpus.script import Script
from workbench.corpus.strategies import chunk_ends, is_realistic
from workbench.corpus.templates import find_template
from workbench.engines.base import Settings
from workbench.engines.python.hosting import HostedEngine
from workbench.engines.python.miniature import Miniature, Spelling, Tekken
from workbench.engines.python.parsers import Parsers
from workbench.engines.python.staging import Stage, config_files, markers_of, stand_in_template
from workbench.engines.python.worker.protocol import Ask, Job, Recorded, Serving
from workbench.errors import Blocked, InputError, ReplayError, Unsupported
from workbench.trace import NONSTREAM, Json, Token


class ScriptedEngine(HostedEngine):
    apis: ClassVar[tuple[str, ...]] = ("chat", "messages", "responses")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.api and settings.api not in self.apis:
            raise InputError(f"{self.name} has no {settings.api} endpoint for tools. Use {' or '.join(self.apis)}.")
        self._stages: dict[object, Stage] = {}

    def _job(
        self,
        kind: Literal["replay", "exchange", "prompt", "choose"],
        script: Script,
        parsers: Parsers,
        asks: Sequence[tuple[str, str, str]] = (),
    ) -> Job:
        """Each ask is a path, a body and a strategy."""
        self.provide(parsers)
        stage = self._stage(script)
        spelling = self.spell(stage.miniature, said(script), self.api_for(script.request))
        serving = Serving(
            folder=str(stage.write(self._connect().process.scratch)),
            model_type=script.model.model_type,
            tool_parser=parsers.tool,
            reasoning_parser=parsers.reasoning,
        )
        return Job(
            kind=kind,
            serving=serving,
            vocabulary=spelling.vocabulary,
            asks=[Ask(path=path, body=body, chunks=self._cut(spelling, name, script)) for path, body, name in asks],
            stops=script.stop is not None,
            spellings=[] if kind == "prompt" else stage.spellings(script),
            inside=self.settings.inside and kind == "replay",
        )

    def _cut(self, spelling: Spelling, strategy: str, script: Script) -> list[list[int]]:
        return [list(chain(*spelling.ids[start:end])) for start, end in pairwise([0, *self.ends(strategy, script)])]

    def _run(self, job: Job, script: Script) -> tuple[list[Recorded], Json]:
        *responses, done = self._answers(job)
        self._check(done, script)
        return cast(list[Recorded], responses), done["config"]

    def _check(self, done: Json, script: Script) -> None:
        if "blocked" in done:
            place = done["blocked"]
            token = said(script)[place].text
            raise Blocked(f"{self.name}'s grammar forbids this output (token {place}, {token!r})", place)
        if "unsupported" in done:
            raise Unsupported(self._quoted(done["unsupported"]))
        if "fault" in done:
            raise ReplayError(self._quoted(done["fault"]))

    def _stage(self, script: Script) -> Stage:
        markers = markers_of(script)
        key = script.model, script.thinking, script.generation_prompt, script.stop, tuple(markers)
        if key not in self._stages:
            self._stages[key] = self.stage(script, self.miniature(script, markers))
        return self._stages[key]

    # What an engine may do in its own way

    def provide(self, parsers: Parsers) -> None:
        """Install what only these parsers need."""

    def stage(self, script: Script, miniature: Miniature) -> Stage:
        model, template = script.model, None
        # The model's own template would not end in a prompt that the fixture has changed.
        is_usual = script.generation_prompt == model.generation_prompt(script.thinking)
        if is_usual and not isinstance(miniature, Tekken):
            template = find_template(model, self.settings.hub)
        template = template or stand_in_template(model, script.generation_prompt)
        if isinstance(miniature, Tekken):
            about: Json = {"source": "mistral-common", "stand_in": False}
        elif self._flags.chat_template:
            about = {"source": "--chat-template", "stand_in": False}
        else:
            about = template.describe()
        return Stage(miniature, miniature.files(template) | config_files(miniature, script.stop), {"template": about})

    def ends(self, strategy: str, script: Script) -> list[int]:
        """Where deltas hold many tokens, the stop token comes with the last of them. The length limit adds none."""
        if strategy == NONSTREAM:
            return [len(said(script))]
        ends = list(chunk_ends(strategy, script.tokens))
        if script.stop is None:
            return ends
        if not is_realistic(strategy, multi_token=False):
            ends = ends[:-1]
        return [*ends, len(script.tokens) + 1]

    def miniature(self, script: Script, markers: Sequence[Token]) -> Miniature:
        kind = Tekken if script.model.tokenizer_mode == "mistral" else Miniature
        return kind(script.model, markers)

    def spell(self, miniature: Miniature, tokens: Sequence[Token], api: str) -> Spelling:
        return miniature.spell(tokens)


def said(script: Script) -> list[Token]:
    return [*script.tokens, script.stop] if script.stop else list(script.tokens)
