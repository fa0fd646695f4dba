"""mlx-lm, as the workbench installs it and sets it up."""

from collections.abc import Sequence

from workbench.corpus.script import Script
from workbench.engines.python.engine import PythonEngine, silent_script
from workbench.engines.python.install import Distribution
from workbench.engines.python.parsers import NoParser, Parsers
from workbench.engines.python.stub_tokenizer import Spelling, StubTokenizer
from workbench.errors import InputError
from workbench.formats.models import Model
from workbench.trace import Token
from workbench.wire.request import plain_request


class DenseTokenizer(StubTokenizer):
    """mlx-lm's detokenizers want ids without gaps. Its parsers read text, so no token needs its real id."""

    def __init__(self, model: Model, markers: Sequence[Token]) -> None:
        super().__init__(model, markers)
        self._base = {piece: id for id, piece in enumerate(self._base)}

    def spell(self, tokens: Sequence[Token]) -> Spelling:
        vocabulary = dict(self._base)
        ids = [[vocabulary.setdefault(piece, len(vocabulary)) for piece in self._pieces(token)] for token in tokens]
        return Spelling(ids, vocabulary)


class MlxLm(PythonEngine):
    name = "mlx-lm"
    # The extra brings the CPU build on Linux. On macOS it is empty, and mlx brings its Metal build.
    # Before 0.32, it finds reasoning by token ids that a stub tokenizer would not give.
    distribution = Distribution(
        name, {"0.32.2": "2026-10-16"}, indirect=("jinja2", "mlx[cpu]"), needs_linux=False, oldest="0.32.0"
    )
    tested = distribution.tested
    accepts = ("version", "python", "source", "inside", "api", "engine_args")
    apis = ("chat",)
    multi_token = False  # its handler reads token by token, however far generation is ahead

    def check_settings(self) -> None:
        if any(self.choice.given.values()):
            raise InputError("mlx-lm has no flag for a parser, as it chooses by the chat template. Leave the flag out.")
        super().check_settings()

    def parsers_for(self, script: Script) -> Parsers:
        """It chooses by the chat template, and must never choose by our fallback."""
        self.check_settings()
        if not self._directory(script).has_fallback_template:
            return Parsers(None, None, "the engine's own")
        usual = silent_script(script.model, plain_request([]))  # the script may only have changed the prompt's end
        if self._directory(usual).has_fallback_template:
            lack = f"that of {script.model.repo} was not found; pass it with --model or --hub"
            raise NoParser(f"mlx-lm chooses its parser by the chat template, and {lack}")
        _, config = self._run(self._job("choose", usual, Parsers(None)), usual)
        if not config["tool"]:
            raise NoParser(f"mlx-lm finds no tool parser for {script.model.repo}")
        return Parsers(config["tool"], None, "the engine's own")

    def _smoke_parsers(self, model: Model) -> Parsers:
        return Parsers("glm47" if model.family == "glm" else "json_tools")

    def _new_tokenizer(self, script: Script, markers: Sequence[Token]) -> StubTokenizer:
        return DenseTokenizer(script.model, markers)
