"""The tokens of a fixture's raw output, from the best source at hand."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import sidecar
from workbench.corpus.vocabulary import Vocabulary, hub_vocabulary, split_at, vocabulary_in
from workbench.trace import Json, Token

APPROXIMATE = "approximate"
# Words, short numbers, runs of punctuation and runs of space, much as BPE tokenizers begin.
_PIECE = re.compile(
    r" ?[A-Za-z]{1,12}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}|[ \t\r\n]{1,16}?(?= [!-~])|[ \t\r\n]{1,16}|.", re.DOTALL
)


@dataclass(frozen=True)
class Tokenization:
    tokens: tuple[Token, ...]
    source: str  # "pieces", "hub folder", "Hugging Face Hub" or "approximate"


def tokenize(fixture: Fixture, hub: Path | None = None) -> Tokenization:
    """The first source whose tokens spell the raw output exactly. Recorded ids win over encoding."""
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
    if fixture.path and (stored := stored_tokens(fixture.record, fixture.path.parent)) is not None:
        yield "pieces", stored
    pin, model = fixture.record.get("tokenizer"), fixture.model
    if not pin and model:
        pin = model.mirror or {"repo": model.repo, "revision": model.revision}
    for repo in dict.fromkeys([fixture.repo, *([pin["repo"]] if pin else [])]):
        if hub and (vocabulary := vocabulary_in(hub / repo)):
            yield "hub folder", _read(vocabulary, fixture)
    if pin and (vocabulary := hub_vocabulary(pin["repo"], pin["revision"])):
        yield "Hugging Face Hub", _read(vocabulary, fixture)


def _read(vocabulary: Vocabulary, fixture: Fixture) -> list[Token]:
    ids = fixture.record.get("output_token_ids")
    return [token for id in (vocabulary.encode(fixture.raw) if ids is None else ids) if (token := vocabulary.token(id))]


def approximate_tokens(fixture: Fixture) -> Iterator[Token]:
    """Markers stay whole, unless the recorded ids show that the model spelled them out. The rest is split by rule."""
    known = (
        fixture.model.tokens if fixture.model else [Token(marker.encode(), kind="added") for marker in fixture.markers]
    )
    ids = set(fixture.record.get("output_token_ids", ()))
    markers = {token.text: token for token in known if not ids or token.id is None or token.id in ids}
    for part in split_at(markers, fixture.raw):
        yield from [markers[part]] if part in markers else (Token(piece.encode()) for piece in _PIECE.findall(part))


def stored_tokens(record: Json, folder: Path) -> list[Token] | None:
    """A record's tokens from the pieces file of its folder, if all are there."""
    if "output_token_ids" not in record or not (file := sidecar("pieces", folder)):
        return None
    table, ids = file["tokenizers"].get(_pin_name(record["tokenizer"])), record["output_token_ids"]
    if not table or any(str(id) not in table["pieces"] for id in ids):
        return None
    kinds = {id: kind for kind in ("special", "added") for id in table[kind]}
    return [token_from_json([table["pieces"][str(id)], id, kinds.get(id, "text")]) for id in ids]


def pieces_file(tokens_by_pin: Iterable[tuple[Json, Iterable[Token]]]) -> Json:
    """The content of `pieces.json` for these tokens of these tokenizer pins."""
    used: dict[str, dict[int, Token]] = {}
    for pin, tokens in tokens_by_pin:
        used.setdefault(_pin_name(pin), {}).update({token.id: token for token in tokens if token.id is not None})
    tables = {
        name: {"pieces": {str(id): token_to_json(used[name][id])[0] for id in sorted(used[name])}}
        | {kind: sorted(id for id, token in used[name].items() if token.kind == kind) for kind in ("special", "added")}
        for name in sorted(used)
    }
    return {"format": 1, "tokenizers": tables}


def _pin_name(pin: Json) -> str:
    return f"{pin['repo']}@{pin['revision']}"


def token_to_json(token: Token) -> list[Any]:
    """`[piece, id, kind]`. The piece is text, or a list of bytes where it holds part of a character."""
    try:
        return [token.data.decode(), token.id, token.kind]
    except UnicodeDecodeError:
        return [list(token.data), token.id, token.kind]


def token_from_json(row: list[Any]) -> Token:
    piece, id, kind = row
    return Token(piece.encode() if isinstance(piece, str) else bytes(piece), id, kind)
