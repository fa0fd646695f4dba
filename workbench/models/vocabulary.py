"""Real tokenizers, read as data: text to tokens, and ids to bytes."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Protocol

import msgspec

from workbench.errors import InputError
from workbench.models.downloads import hub_download
from workbench.models.gguf_file import is_gguf, read_metadata
from workbench.trace import Token

FILE_NAMES = ("tokenizer.json", "tokenizer.model")
_CONTROL, _USER_DEFINED = 3, 4  # GGUF's types of token
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_ORDER = [*_PRINTABLE, *_HIDDEN]  # OpenAI's vocabularies begin with the bytes in this order
_TO_BYTE_LEVEL = {byte: 0x100 + place for place, byte in enumerate(_HIDDEN)}
_FROM_BYTE_LEVEL = {char: byte for byte, char in _TO_BYTE_LEVEL.items()}


def byte_level(data: bytes) -> str:
    return data.decode("latin-1").translate(_TO_BYTE_LEVEL)


def _sentencepiece_bytes(piece: str) -> bytes:
    byte = re.fullmatch(r"<0x([0-9A-F]{2})>", piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()


def _bytes_of(piece: str, is_byte_level: bool) -> bytes:
    return piece.translate(_FROM_BYTE_LEVEL).encode("latin-1") if is_byte_level else _sentencepiece_bytes(piece)


class Vocabulary(Protocol):
    byte_level: bool  # false where it decodes as SentencePiece does

    def added(self) -> list[Token]:
        """The tokens that are not ordinary text."""

    def token(self, id: int) -> Token | None: ...

    def encode(self, text: str) -> list[int]: ...


class _TokenizerModel(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]] = {}


class _TokenizerFile(msgspec.Struct):
    """Most of such a file is merges, which only encoding needs. Reading ids without them is ten times as fast."""

    model: _TokenizerModel = msgspec.field(default_factory=_TokenizerModel)
    added_tokens: list[dict[str, Any]] | None = None
    decoder: Any = None


@lru_cache(maxsize=1)  # a family's models follow each other, and many have the same file
def _read_tokenizer(data: bytes) -> tuple[dict[int, str], dict[int, dict[str, Any]], bool]:
    """Its pieces and its added tokens by id, and whether it is byte-level."""
    file = msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_TokenizerFile)
    if not (vocab := file.model.vocab):
        raise ValueError("it has no vocabulary")
    pairs = zip(vocab.values(), vocab, strict=True) if isinstance(vocab, dict) else enumerate(row[0] for row in vocab)
    return dict(pairs), {token["id"]: token for token in file.added_tokens or ()}, "ByteLevel" in repr(file.decoder)


class _TokenizerJson:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._pieces, self._added, self.byte_level = _read_tokenizer(path.read_bytes())

    def added(self) -> list[Token]:
        return [token for token in map(self.token, self._added) if token]

    def token(self, id: int) -> Token | None:
        if added := self._added.get(id):
            return Token(added["content"].encode(), id, "special" if added.get("special") else "added")
        piece = self._pieces.get(id)
        if piece is None:
            return None
        return Token(_bytes_of(piece, self.byte_level), id)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        with _reading(self._path):
            return Tokenizer.from_str(self._path.read_text(encoding="utf-8-sig"))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


class _SentencePiece:
    byte_level = False

    def __init__(self, path: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._model = model = SentencePieceProcessor(model_file=str(path))
        self._control = {model.id_to_piece(id): id for id in range(len(model)) if model.is_control(id)}

    def added(self) -> list[Token]:
        return [Token(piece.encode(), id, "special") for piece, id in self._control.items()]

    def token(self, id: int) -> Token | None:
        if id >= len(self._model):
            return None
        piece = self._model.id_to_piece(id)
        return (
            Token(piece.encode(), id, "special") if piece in self._control else Token(_sentencepiece_bytes(piece), id)
        )

    def encode(self, text: str) -> list[int]:
        # SentencePiece reads no control token out of text, and adds a space in front. A newline takes that space.
        ids: list[int] = []
        lead = len(self._model.encode("\n"))
        for part in split_at(self._control, text):
            ids += [self._control[part]] if part in self._control else self._model.encode("\n" + part)[lead:]
        return ids


class _Gguf:
    """A GGUF names its way of splitting words and does not describe it, so the commonest way is used."""

    def __init__(self, path: Path) -> None:
        self._metadata = metadata = read_metadata(path)
        self._pieces: list[str] = metadata["tokenizer.ggml.tokens"]
        self.byte_level = metadata.get("tokenizer.ggml.model") == "gpt2"
        self._added = {
            self._pieces[id]: Token(self._pieces[id].encode(), id, "special" if kind == _CONTROL else "added")
            for id, kind in enumerate(metadata.get("tokenizer.ggml.token_type", ()))
            if kind in (_CONTROL, _USER_DEFINED) and self._pieces[id].strip("▁")
        }

    def added(self) -> list[Token]:
        return list(self._added.values())

    def token(self, id: int) -> Token | None:
        if id >= len(self._pieces):
            return None
        return self._added.get(self._pieces[id]) or Token(_bytes_of(self._pieces[id], self.byte_level), id)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

        ids = {piece: id for id, piece in enumerate(self._pieces)}
        tokenizer = Tokenizer(models.BPE(ids, self._merges(ids), byte_fallback=True))
        if self.byte_level:
            bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
                [pre_tokenizers.Split(Regex(_WORDS), "isolated"), bytewise]
            )
        else:
            tokenizer.normalizer = normalizers.Replace(" ", "▁")
        return tokenizer

    def _merges(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        pairs = []
        for merge in self._metadata.get("tokenizer.ggml.merges", ()):
            first, _, second = merge.partition(" ")
            pairs.append((first, second))
        if not pairs:  # SentencePiece lists none: it merges into the pieces with the best scores first
            scores = self._metadata.get("tokenizer.ggml.scores") or [0] * len(self._pieces)
            for piece in sorted(ids, key=lambda piece: -scores[ids[piece]]):
                pairs += [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]
        return [(first, second) for first, second in pairs if first in ids and second in ids and first + second in ids]

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in split_at([marker for marker in self._added if marker in text], text):
            added = self._added.get(part)
            ids += [added.id or 0] if added else self._tokenizer.encode(part, add_special_tokens=False).ids
        return ids


def split_at(markers: Iterable[str], text: str) -> list[str]:
    """The markers in `text` and the runs between them, in order."""
    pattern = "|".join(map(re.escape, sorted(markers, key=len, reverse=True)))
    return [part for part in (re.split(f"({pattern})", text) if pattern else [text]) if part]


@lru_cache(maxsize=3)  # each holds about 150 MB once it has encoded
def open_vocabulary(path: Path) -> Vocabulary:
    with _reading(path):
        if is_gguf(path):
            return _Gguf(path)
        return _TokenizerJson(path) if path.suffix == ".json" else _SentencePiece(path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise InputError(f"{path}: not a tokenizer ({error}). Replace the file or give another --hub.") from None


def tokenizer_in(folder: Path) -> Path | None:
    return next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)


def vocabulary_in(folder: Path) -> Vocabulary | None:
    path = tokenizer_in(folder)
    return open_vocabulary(path) if path else None


def hub_vocabulary(repo: str, revision: str) -> Vocabulary | None:
    for name in FILE_NAMES:
        if path := hub_download(repo, revision, name):
            return open_vocabulary(path)
    return None
