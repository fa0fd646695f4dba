"""What sets vLLM, SGLang and transformers apart on the host's side."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

from workbench.corpus.downloads import hub_download
from workbench.corpus.script import Script
from workbench.corpus.vocabulary import BYTE_ORDER
from workbench.engines.python.connection import Connection
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.install import install_extras, provide_harmony_vocabulary
from workbench.engines.python.miniature import Miniature, Spelling
from workbench.engines.python.parsers import Parsers
from workbench.engines.python.staging import Stage
from workbench.files import read_json
from workbench.formats.models import Model
from workbench.trace import Json, Token

_CONFIG = "tokenizer_config.json"


class Vllm(PythonEngine):
    name = "vllm"
    released: ClassVar = {"0.30.0": "2026-09-22", "0.36.0": "2026-12-25"}
    tested = tuple(released)
    indirect = ("jinja2", "uvloop")

    def provide(self, parsers: Parsers) -> None:
        if "cohere" in f"{parsers.tool} {parsers.reasoning}":
            install_extras(self.name, self._python())

    def spell(self, miniature: Miniature, tokens: Sequence[Token], api: str) -> Spelling:
        if miniature.model.model_type == "gpt_oss":
            return _spell_for_harmony(miniature, tokens, self._python())
        return miniature.spell(tokens)


class Sglang(PythonEngine):
    name = "sglang"
    released: ClassVar = {"0.5.20": "2026-09-18", "1.0.1": "2026-12-19"}
    tested = tuple(released)
    indirect = ("jinja2", "dill")
    chooses = True

    def miniature(self, script: Script, markers: Sequence[Token]) -> Miniature:
        if script.model.model_type == "deepseek_v41":  # its prompt encoder insists on a marker that no output uses
            system = Token("<｜System｜>".encode(), kind="added")
            if all(marker.data != system.data for marker in markers):
                markers = [system, *markers]
        return super().miniature(script, markers)

    def spell(self, miniature: Miniature, tokens: Sequence[Token], api: str) -> Spelling:
        if miniature.model.model_type == "gpt_oss" and api == "responses":
            return _spell_for_harmony(miniature, tokens, self._python())
        return miniature.spell(tokens)


class Transformers(PythonEngine):
    name = "transformers"
    released: ClassVar = {"5.17.0": "2026-09-09", "5.27.1": "2026-12-11"}
    tested = tuple(released)
    accepts = ("version", "python", "source", "inside", "api")
    apis = ("chat", "responses")
    needs_linux = False
    multi_token = False  # `transformers serve` feeds its parser token by token

    def parsers_for(self, script: Script) -> Parsers:
        return Parsers(None, None, "the engine's own")

    def miniature(self, script: Script, markers: Sequence[Token]) -> Miniature:
        return Miniature(script.model, markers)

    def _start(self) -> Connection:
        install_extras(self.name, self._python())
        return super()._start()

    def stage(self, script: Script, miniature: Miniature) -> Stage:
        """Add the response template of the model's own files, which wins over those of transformers."""
        stage = super().stage(script, miniature)
        config = own = self._tokenizer_config(script.model)
        if own is None and script.model.base:
            config = self._tokenizer_config(script.model.base)
        if config and config.get("response_template"):
            stage.files[_CONFIG]["response_template"] = config["response_template"]
        if own is None:  # so its own response template, if it has one, is not the one that ran
            stage.config["response_template_stand_in"] = True
        return stage

    def _tokenizer_config(self, model: Model) -> Json | None:
        path = self.settings.hub / model.repo / _CONFIG if self.settings.hub else None
        if path is None or not path.is_file():
            is_published = model.basis == "known" and model.revision
            path = hub_download(model.repo, model.revision, _CONFIG) if is_published else None
        config = read_json(path) if path else None
        return config if isinstance(config, dict) else None


def _spell_for_harmony(miniature: Miniature, tokens: Sequence[Token], python: Path) -> Spelling:
    """Harmony reads ids with its own vocabulary. A token without an id is said in bytes, whose ids are known."""
    provide_harmony_vocabulary(python)
    groups = []
    for token in tokens:
        if token.id is None and token.kind == "text":
            groups.append([Token(bytes([byte]), BYTE_ORDER.index(byte)) for byte in token.data])
        else:
            groups.append([token])
    spelling = miniature.spell(list(chain(*groups)))
    ids = chain(*spelling.ids)
    return Spelling([list(islice(ids, len(group))) for group in groups], spelling.vocabulary)
