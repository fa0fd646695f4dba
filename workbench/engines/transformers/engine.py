"""transformers, as the workbench installs it and sets it up."""

from collections.abc import Sequence

from workbench.corpus.script import Script
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.install import Distribution
from workbench.engines.python.model_directory import ModelDirectory
from workbench.engines.python.parsers import Parsers
from workbench.engines.python.stub_tokenizer import StubTokenizer
from workbench.files import read_json
from workbench.formats.models import Model
from workbench.models.downloads import hub_download
from workbench.trace import Json, Token

_CONFIG = "tokenizer_config.json"


class Transformers(PythonEngine):
    name = "transformers"
    distribution = Distribution(
        name,
        released={"5.17.0": "2026-09-09", "5.27.1": "2026-12-11"},
        indirect=("jinja2",),
        extras=("fastapi>=0.115,<1", "openai>=2,<4", "uvicorn>=0.30,<1"),  # for `transformers serve`
        always_needs_extras=True,
        needs_linux=False,
    )
    tested = distribution.tested
    accepts = ("version", "python", "source", "inside", "api")
    apis = ("chat", "responses")
    multi_token = False  # `transformers serve` feeds its parser token by token

    def parsers_for(self, script: Script) -> Parsers:
        return Parsers(None, None, "the engine's own")

    def _new_tokenizer(self, script: Script, markers: Sequence[Token]) -> StubTokenizer:
        return StubTokenizer(script.model, markers)

    def _new_directory(self, script: Script, tokenizer: StubTokenizer) -> ModelDirectory:
        """Add the response template of the model's own files, which wins over those of transformers."""
        directory = super()._new_directory(script, tokenizer)
        model = script.model
        if model.vocabulary or "response_template" in model.tokenizer_config:
            return directory  # its own files were read
        own = self._tokenizer_config(model)
        config = self._tokenizer_config(model.base) if own is None and model.base else own
        if config and config.get("response_template"):
            directory.files[_CONFIG]["response_template"] = config["response_template"]
        if own is None:  # so its own response template, if it has one, is not the one that ran
            directory.config["response_template_stand_in"] = True
        return directory

    def _tokenizer_config(self, model: Model) -> Json | None:
        path = self.settings.hub / model.repo / _CONFIG if self.settings.hub else None
        if path is None or not path.is_file():
            is_published = model.basis == "known" and model.revision
            path = hub_download(model.repo, model.revision, _CONFIG) if is_published else None
        config = read_json(path) if path else None
        return config if isinstance(config, dict) else None
