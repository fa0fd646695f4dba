"""A stub tokenizer, which holds the model's markers, the 256 bytes and one script's tokens.

The worker swaps each script's tokens in. So new tokens cost no reload, and no replay depends on an earlier one.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.formats.models import Model, Template
from workbench.models.vocabulary import byte_level
from workbench.trace import Json, Token

_SPARE = 300_000  # ids from here up are no real tokenizer's
_TEKKEN_CONTROLS = 40
_TEKKEN_OTHERS = {0: "<unk>", 11: "<pad>", 14: "[PREFIX]", 15: "[MIDDLE]", 16: "[SUFFIX]"}  # its library needs them
_ABSENT_FROM_V11 = ("[THINK]", "[/THINK]")


@dataclass(frozen=True)
class Spelling:
    ids: list[list[int]]  # for each token; several where only its single bytes can say it
    vocabulary: Json | None  # what the worker swaps in


class StubTokenizer:
    """Tokens keep their real ids where they have them."""

    def __init__(self, model: Model, markers: Sequence[Token]) -> None:
        self.model, self.markers = model, markers
        self._base = {self._byte(byte): _SPARE + byte for byte in range(256)}
        for marker in markers:
            if marker.id is None or marker.id in self._base.values():
                self._base[marker.text] = _SPARE + len(self._base)
            else:
                self._base[marker.text] = marker.id

    @property
    def size(self) -> int:
        """One more than the highest id before any swap."""
        return _SPARE + len(self._base)

    def unswapped(self, token: Token) -> list[int]:
        """The token in ids that need no swap. A grammar reads bytes, so text may go byte by byte."""
        if token.kind != "text" and token.text in self._base:
            return [self._base[token.text]]
        return [self._base[self._byte(byte)] for byte in token.data]

    def _byte(self, byte: int) -> str:
        return byte_level(bytes([byte])) if self.model.byte_level else f"<0x{byte:02X}>"

    def _pieces(self, token: Token) -> list[str]:
        if token.kind != "text":
            return [token.text]
        if self.model.byte_level:
            return [byte_level(token.data)]
        text = token.data.decode(errors="replace")
        whole = text.encode() == token.data and "▁" not in text and text not in self._base
        return [text.replace(" ", "▁")] if whole else [self._byte(byte) for byte in token.data]

    def spell(self, tokens: Sequence[Token]) -> Spelling:
        vocabulary, taken = dict(self._base), set(self._base.values())
        pieces = {token: self._pieces(token) for token in tokens}
        for token, (piece, *others) in pieces.items():
            is_one_piece = token.kind == "text" and not others
            lacks_real_id = vocabulary.get(piece, _SPARE) >= _SPARE
            if is_one_piece and lacks_real_id and token.id is not None and token.id not in taken:
                vocabulary[piece] = token.id
                taken.add(token.id)
            vocabulary.setdefault(piece, _SPARE + len(vocabulary))
        return Spelling([[vocabulary[piece] for piece in pieces[token]] for token in tokens], vocabulary)

    def files(self, template: Template) -> dict[str, Json]:
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": self._base[marker.text], "content": marker.text, "special": marker.kind == "special"} | flags
            for marker in self.markers
        ]
        bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
        piecewise = {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]}
        tokenizer = {
            "version": "1.0",
            "added_tokens": added,
            "pre_tokenizer": bytewise if self.model.byte_level else None,
            "decoder": bytewise if self.model.byte_level else piecewise,
            "model": {"type": "BPE", "vocab": self._base, "merges": [], "byte_fallback": True},
        }
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
        config |= {"bos_token": self.model.bos, "eos_token": self.model.stops[0], "chat_template": template.text}
        return {"tokenizer.json": tokenizer, "tokenizer_config.json": self.model.tokenizer_config | config}


class StubTekken(StubTokenizer):
    """The same in the format of Mistral's own library, whose text tokens must be numbered without gaps."""

    @cached_property
    def _controls(self) -> list[str]:
        return self.controls(_TEKKEN_CONTROLS)

    @property
    def size(self) -> int:
        return len(self._controls) + 256

    def unswapped(self, token: Token) -> list[int]:
        if token.kind != "text" and token.text in self._controls:
            return [self._controls.index(token.text)]
        return [len(self._controls) + byte for byte in token.data]

    def spell(self, tokens: Sequence[Token]) -> Spelling:
        controls = self._controls
        ids = {token: controls.index(token.text) for token in tokens if token.kind != "text" and token.text in controls}
        texts = [bytes([byte]) for byte in range(256)] + [token.data for token in tokens if token not in ids]
        ranks = {data: len(controls) + rank for rank, data in enumerate(dict.fromkeys(texts))}
        spelled = [[ids[token] if token in ids else ranks[token.data]] for token in tokens]
        return Spelling(spelled, self.file(controls, list(ranks)))

    def file(self, controls: list[str], texts: list[bytes]) -> Json:
        config = {"pattern": r"\S+|\s+", "version": self.model.variant, "num_vocab_tokens": len(texts)}
        config |= {"default_vocab_size": len(controls) + len(texts), "default_num_special_tokens": len(controls)}
        return {
            "config": config,
            "special_tokens": [{"rank": id, "token_str": text, "is_control": True} for id, text in enumerate(controls)],
            "vocab": [
                {"rank": rank, "token_bytes": base64.b64encode(data).decode(), "token_str": None}
                for rank, data in enumerate(texts)
            ],
        }

    def controls(self, count: int) -> list[str]:
        # vLLM takes a tokenizer that has [THINK] to reason with it.
        absent = _ABSENT_FROM_V11 if self.model.variant == "v11" else ()
        known = _TEKKEN_OTHERS | {marker.id: marker.text for marker in self.model.tokens if marker.text not in absent}
        controls = [known.get(id, f"<SPECIAL_{id}>") for id in range(count)]
        return controls + [marker.text for marker in self.markers if marker.text not in (*controls, *absent)]

    def files(self, template: Template) -> dict[str, Json]:
        return {"tekken.json": self.spell([]).vocabulary or {}}
