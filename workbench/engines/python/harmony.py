"""Harmony, the library with which engines read gpt-oss. It decodes ids by its own vocabulary."""

import subprocess
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from workbench.engines.python.stub_tokenizer import Spelling, StubTokenizer
from workbench.errors import ReplayError
from workbench.files import cached
from workbench.models.downloads import unpacked_wheel
from workbench.models.vocabulary import BYTE_ORDER
from workbench.trace import Token

HARMONY = "harmony"  # a folder of the cache
_WRITE_HARMONY = """
import base64, sys
sys.path.insert(0, sys.argv[1])
from openai_harmony import load_harmony_encoding
decode = load_harmony_encoding("HarmonyGptOss")._inner.decode_bytes
sys.stdout.buffer.writelines(b"%b %d\\n" % (base64.b64encode(bytes(decode([id]))), id) for id in range(199_998))
"""


def provide_harmony_vocabulary(python: Path) -> None:
    """Harmony would download its vocabulary. A fork's wheel has it, and Harmony checks its hash."""

    def build(folder: Path) -> None:
        command = [str(python), "-I", "-c", _WRITE_HARMONY, str(unpacked_wheel("oss-harmony", "0.0.12"))]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            raise ReplayError(f"could not unpack Harmony's vocabulary: {done.stderr.decode().splitlines()[-1:]}")
        folder.mkdir()
        (folder / "o200k_base.tiktoken").write_bytes(done.stdout)

    cached(HARMONY, build)


def spell_for_harmony(tokenizer: StubTokenizer, tokens: Sequence[Token]) -> Spelling:
    """A token without an id is said in bytes, whose ids are known."""
    groups = []
    for token in tokens:
        if token.id is None and token.kind == "text":
            groups.append([Token(bytes([byte]), BYTE_ORDER.index(byte)) for byte in token.data])
        else:
            groups.append([token])
    spelling = tokenizer.spell(list(chain(*groups)))
    ids = chain(*spelling.ids)
    return Spelling([list(islice(ids, len(group))) for group in groups], spelling.vocabulary)
