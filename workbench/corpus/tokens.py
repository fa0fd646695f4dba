"""The tokens of a fixture's raw output, from the best source at hand."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import LONE_BYTES, Fixture
from workbench.corpus.fixture_files import sidecar
from workbench.files import bundled
from workbench.formats.models import Model, Pin
from workbench.models.vocabulary import Vocabulary, hub_vocabulary, open_vocabulary, split_at, vocabulary_in
from workbench.trace import Json, Token

APPROXIMATE = "approximate"
Encode = Callable[[str], Sequence[Token]]
# Words, short numbers, runs of punctuation and runs of space, much as BPE tokenizers begin.
_PIECE = re.compile(
    r" ?[A-Za-z]{1,12}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}|[ \t\r\n]{1,16}?(?= [!-~])|[ \t\r\n]{1,16}|.", re.DOTALL
)


@dataclass(frozen=True)
class Tokenization:
    tokens: tuple[Token, ...]
    source: str  # "pieces", "model files", "hub folder", "Hugging Face Hub" or "approximate"

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(token.id for token in self.tokens if token.id is not None)


def tokenize(fixture: Fixture, hub: Path | None = None) -> Tokenization:
    """The first source whose tokens spell the raw output exactly. Recorded ids win over encoding."""
    if fixture.tagged(LONE_BYTES):
        return Tokenization(tuple(approximate_tokens(fixture)), APPROXIMATE)  # no tokenizer takes such bytes
    raw = fixture.raw.encode()
    for source, tokens in _candidates(fixture, hub):
        said = b"".join(token.data for token in tokens)
        if said == raw:
            return Tokenization(tuple(tokens), source)
        if said == b" " + raw:  # SentencePiece's decoder drops the space that starts an output
            first = replace(tokens[0], data=tokens[0].data[1:])
            return Tokenization(tuple(token for token in (first, *tokens[1:]) if token.data), source)
    return Tokenization(tuple(approximate_tokens(fixture)), APPROXIMATE)


def _candidates(fixture: Fixture, hub: Path | None) -> Iterator[tuple[str, Sequence[Token]]]:
    if (stored := stored_tokens(fixture)) is not None:
        yield "pieces", stored
    if counted := _counted_by_strategies(fixture):
        yield APPROXIMATE, counted
    for source, vocabulary in _vocabularies(fixture.model, fixture.tokenizer or fixture.model.tokenizer, hub):
        yield source, _read(vocabulary, fixture)


def _vocabularies(model: Model, pin: Pin, hub: Path | None) -> Iterator[tuple[str, Vocabulary]]:
    if model.vocabulary:
        yield "model files", open_vocabulary(model.vocabulary)
    for repo in dict.fromkeys([model.repo, pin.repo]):
        if hub and (vocabulary := vocabulary_in(hub / repo)):
            yield "hub folder", vocabulary
    is_published = bool(pin.revision) and not pin.repo.startswith("local/")
    if is_published and (vocabulary := hub_vocabulary(pin.repo, pin.revision)):
        yield "Hugging Face Hub", vocabulary


def encoder_for(model: Model, hub: Path | None = None) -> tuple[Encode, bool]:
    """What splits new text into this model's tokens, and whether those are real ones."""
    found = next(_vocabularies(model, model.tokenizer, hub), None) if model.revision else None
    if found is None:
        return lambda text: list(split_by_rule(text, model)), False
    vocabulary = found[1]
    return lambda text: [token for token in map(vocabulary.token, vocabulary.encode(text)) if token], True


def _read(vocabulary: Vocabulary, fixture: Fixture) -> list[Token]:
    ids = vocabulary.encode(fixture.raw) if fixture.token_ids is None else fixture.token_ids
    return [_one_copy(token) for token in map(vocabulary.token, ids) if token]


@lru_cache(maxsize=1 << 16)
def _one_copy(token: Token) -> Token:
    """A log has millions of tokens, and few different ones."""
    return token


def approximate_tokens(fixture: Fixture) -> list[Token]:
    tokens = list(split_by_rule(fixture.raw, fixture.model, frozenset(fixture.token_ids or ())))
    if not fixture.tagged(LONE_BYTES):
        return tokens
    encoded = fixture.encoded(token.text for token in tokens)
    return [replace(token, data=data) for token, data in zip(tokens, encoded, strict=True)]


def split_by_rule(text: str, model: Model, ids: frozenset[int] = frozenset()) -> Iterator[Token]:
    """Markers stay whole, unless recorded `ids` show that the model spelled them out."""
    markers = {token.text: token for token in model.tokens if not ids or token.id is None or token.id in ids}
    for part in split_at(markers, text):
        if part in markers:
            yield markers[part]
        else:
            yield from (_one_copy(Token(piece.encode())) for piece in _PIECE.findall(part))


def stored_tokens(fixture: Fixture) -> list[Token] | None:
    """A fixture's tokens from the pieces file of its folder, if all are there."""
    if fixture.token_ids is None or fixture.tokenizer is None or fixture.path is None:
        return None
    file = sidecar("pieces", _folder_of(fixture, fixture.path))
    table = file["tokenizers"].get(_pin_name(fixture.tokenizer)) if file else None
    if not table or any(str(id) not in table["pieces"] for id in fixture.token_ids):
        return None
    kinds = dict.fromkeys(table["special"], "special") | dict.fromkeys(table["added"], "added")
    return [token_from_json([table["pieces"][str(id)], id, kinds.get(id, "text")]) for id in fixture.token_ids]


def _counted_by_strategies(fixture: Fixture) -> list[Token]:
    """A fixture's own cuts count the tokens that it was saved with, even where real ones are at hand now."""
    if fixture.path is None or fixture.token_ids is not None:
        return []
    file = sidecar("strategies", _folder_of(fixture, fixture.path)) or {}
    if rows := file.get("tokens", {}).get(fixture.id):
        return list(map(token_from_json, rows))
    was_saved_without_them = fixture.path.stem in ("saved", "hunted") and fixture.id in file.get("strategies", ())
    return approximate_tokens(fixture) if was_saved_without_them else []


def _folder_of(fixture: Fixture, path: Path) -> Path:
    """One of ours that came out of a saved run knows only the last two parts of its path."""
    return path.parent if fixture.origin else bundled("fixtures") / fixture.family


def stored_tokens_of(fixtures: Iterable[Fixture]) -> Iterator[tuple[Pin, list[Token]]]:
    """What a new pieces file must keep for these fixtures."""
    for fixture in fixtures:
        tokens = stored_tokens(fixture)
        if fixture.tokenizer and tokens:
            yield fixture.tokenizer, tokens


def pieces_file(tokens_by_pin: Iterable[tuple[Pin, Iterable[Token]]]) -> Json:
    """The content of `pieces.json` for these tokens of these tokenizer pins."""
    used: dict[str, dict[int, Token]] = {}
    for pin, tokens in tokens_by_pin:
        used.setdefault(_pin_name(pin), {}).update({token.id: token for token in tokens if token.id is not None})
    tables = {name: _table(used[name]) for name in sorted(used)}
    return {"format": 1, "tokenizers": tables}


def _table(tokens: dict[int, Token]) -> Json:
    ids = sorted(tokens)
    return {
        "pieces": {str(id): token_to_json(tokens[id])[0] for id in ids},
        "special": [id for id in ids if tokens[id].kind == "special"],
        "added": [id for id in ids if tokens[id].kind == "added"],
    }


def _pin_name(pin: Pin) -> str:
    return f"{pin.repo}@{pin.revision}"


def token_to_json(token: Token) -> list[Any]:
    """`[piece, id, kind]`. The piece is text, or a list of bytes where it holds part of a character."""
    try:
        return [token.data.decode(), token.id, token.kind]
    except UnicodeDecodeError:
        return [list(token.data), token.id, token.kind]


def token_from_json(row: list[Any]) -> Token:
    piece, id, kind = row
    return Token(piece.encode() if isinstance(piece, str) else bytes(piece), id, kind)
