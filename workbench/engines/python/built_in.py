"""What sets vLLM, SGLang and transformers apart on the host's side."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from workbench.corpus.downloads import hub_download
from workbench.corpus.script import Script
from workbench.corpus.vocabulary import BYTE_ORDER
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.install import provide_harmony_vocabulary
from workbench.engines.python.miniature import Miniature, Spelling
from workbench.engines.python.parsers import Parsers
from workbench.files import read_json
from workbench.trace import Json, Token


class Vllm(PythonEngine):
    name = "vllm"
    tested = ("0.30.0", "0.36.0")
    indirect = ("jinja2", "uvloop")

    def spell(self, miniature: Miniature, tokens: Sequence[Token]) -> Spelling:
        if miniature.model.model_type != "gpt_oss":
            return miniature.spell(tokens)
        provide_harmony_vocabulary(self._python())
        # Harmony reads ids with its own vocabulary. A token without an id is said in bytes, whose ids are known.
        groups = [
            [Token(bytes([byte]), BYTE_ORDER.index(byte)) for byte in token.data]
            if token.id is None and token.kind == "text"
            else [token]
            for token in tokens
        ]
        spelling = miniature.spell(list(chain(*groups)))
        ids = chain(*spelling.ids)
        return Spelling([[next(ids) for _ in group] for group in groups], spelling.vocabulary)


class Sglang(PythonEngine):
    name = "sglang"
    tested = ("0.5.20", "1.0.1")
    indirect = ("jinja2", "dill")

    def miniature(self, script: Script, markers: Sequence[Token]) -> Miniature:
        if script.model.model_type == "deepseek_v41":  # its prompt encoder insists on a marker that no output uses
            markers = list(
                {token.data: token for token in (Token("<｜System｜>".encode(), kind="added"), *markers)}.values()
            )
        return super().miniature(script, markers)


class Transformers(PythonEngine):
    name = "transformers"
    tested = ("5.17.0", "5.27.1")
    accepts = ("version", "python", "source", "inside")
    multi_token = False  # `transformers serve` feeds its parser token by token

    def parsers_for(self, script: Script) -> Parsers:
        return Parsers(None, None, "the engine's own")

    def miniature(self, script: Script, markers: Sequence[Token]) -> Miniature:
        return Miniature(script.model, markers)

    def files(self, script: Script, files: dict[str, Json]) -> dict[str, Json]:
        """Add the response template of the model's own files, which wins over those of transformers."""
        name, hub, model = "tokenizer_config.json", self.settings.hub, script.model
        at_hand = [hub / repo / name for repo in (model.repo, model.original.repo)] if hub else []
        path = next(filter(Path.is_file, at_hand), None)
        if path is None and model.template is None:
            path = hub_download(model.original.repo, model.revision, name)
        if path and isinstance(config := read_json(path), dict) and config.get("response_template"):
            files[name]["response_template"] = config["response_template"]
        return files
