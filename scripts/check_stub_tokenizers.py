"""Check that stub tokenizers give the same traces as the full ones in a hub folder. Exits 1 on a difference."""

import sys
from collections.abc import Sequence
from pathlib import Path

from same_traces import arguments, compare

from workbench.corpus.script import Script
from workbench.engines.python.stub_tokenizer import Spelling, StubTekken, StubTokenizer
from workbench.files import read_json
from workbench.formats.models import Template
from workbench.models.vocabulary import vocabulary_in
from workbench.runs.live import LiveEngine
from workbench.trace import Json, Token

parser = arguments(__doc__)
parser.add_argument("hub", type=Path)
given = parser.parse_args()


class Full(StubTokenizer):
    """The hub's own files, and the fixture's own ids."""

    folder: Path

    def spell(self, tokens: Sequence[Token]) -> Spelling:
        return Spelling([[token.id] for token in tokens if token.id is not None], None)

    def unswapped(self, token: Token) -> list[int]:
        return [token.id] if token.id is not None else []

    def files(self, template: Template) -> dict[str, Json]:
        files = super().files(template)
        if (path := self.folder / "tokenizer_config.json").exists():
            files[path.name] = read_json(path) | {"chat_template": template.text}
        if (path := self.folder / "tokenizer.json").exists():
            return files | {path.name: read_json(path)}
        # The hub has only the SentencePiece model, so its pieces go into the stub tokenizer's frame.
        from sentencepiece import SentencePieceProcessor

        model = SentencePieceProcessor(model_file=str(self.folder / "tokenizer.model"))
        tokenizer = files["tokenizer.json"]
        tokenizer["model"]["vocab"] = {model.id_to_piece(id): id for id in range(len(model))}
        return files


class FullTekken(Full, StubTekken):
    """The hub's whole vocabulary, put into the file that Mistral's library reads."""

    size = 1 << 17

    def files(self, template: Template) -> dict[str, Json]:
        vocabulary, controls, size = vocabulary_in(self.folder), self.controls(1000), 1 << 17
        texts = [token.data for id in range(len(controls), size) if vocabulary and (token := vocabulary.token(id))]
        return {"tekken.json": self.file(controls, texts)}


ours = LiveEngine(given.engine, hub=given.hub).engine


class WithFullTokenizers(type(ours)):
    def _new_tokenizer(self, script: Script, markers: Sequence[Token]) -> StubTokenizer:
        small = super()._new_tokenizer(script, markers)
        full = (FullTekken if isinstance(small, StubTekken) else Full)(script.model, markers)
        full.folder = given.hub / script.model.tokenizer.repo
        return full

    def close(self) -> None:
        super().close()
        self._directories.clear()  # each holds a whole tokenizer


sys.exit(compare(ours, WithFullTokenizers(ours.settings), given))
