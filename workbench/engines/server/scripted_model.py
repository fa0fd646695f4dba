"""The scripted model: constructed weights that generate exactly the tokens which an injected prompt names.

It is a one-layer GPT-2 whose only attention head makes each position repeat the token that stands `delay` positions
earlier. Every token that it can say has an alias token, with the same embedding and a harmless spelling. A script
written in aliases after the last message, and padded to the right distance, comes back as the completion.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, TokenType
from numpy.typing import NDArray

from workbench.corpus.script import Script
from workbench.engines.base import spoken
from workbench.errors import Unsupported
from workbench.formats.models import Model
from workbench.models.vocabulary import byte_level
from workbench.text import utf8
from workbench.trace import Token

# A server's cost is in the padding, so short scripts get a short delay.
DELAYS = (96, 192, 384, 1536, 6144, 24576)
LONGEST_CONTEXT = 1 << 19
_RENDERERS_TEXT = 3072
# These split a prompt as the GGUF's pre-tokenizer does. Each that is a token makes the prompt shorter.
_WORD = re.compile(r"[ _]?[A-Za-z]{2,}")
_INDENTS = tuple(" " * width for width in range(2, 65))
_JSON_PUNCTUATION = ('":', '",', ' "', ' {"', '"},', '"}', '"]', '"],', ' ["', "}},", "}}", '"}},')


def spelling(token: Token) -> str:
    return byte_level(token.data) if token.kind == "text" else token.text


def alias(id: int) -> str:
    return f"¤{id}¤"


MARK = alias(0)  # injected first, to find where a prompt shows the injection


def token_type(token: Token, model: Model) -> TokenType:
    """As llama.cpp's converter types it. That matters: a server hides CONTROL tokens unless its parser keeps them."""
    if token.kind == "text":
        return TokenType.NORMAL
    exceptions = model.engines.get("llamacpp", {})
    if token.text in exceptions.get("user_defined", ()):
        return TokenType.USER_DEFINED
    looks_special = re.fullmatch(r"<\|.*\|>|<｜.*｜>", token.text)
    if token.kind == "special" or looks_special or token.text in exceptions.get("control", ()):
        return TokenType.CONTROL
    return TokenType.USER_DEFINED


def gguf_stops(model: Model) -> list[str]:
    """The most needed first, as a GGUF has room for three. It has a stop that closes a call only if it says so."""
    closing = [stop for stop in model.closing_stops if stop in model.engines.get("llamacpp", {}).get("stops", ())]
    return list(dict.fromkeys([model.stops[0], model.call_stop or model.stops[0], *closing, *model.plain_stops]))


@dataclass(frozen=True)
class Needs:
    """What one request demands of a scripted model."""

    model: Model
    template: str | None  # the chat template to hold
    request: str  # its text, which bounds the prompt and has many of its words
    verbatim: bool = False  # the prompt is read back from the server, which must not tidy it
    tokens: Sequence[Token] = ()  # to say
    delay: int = 1  # at least
    prompt_only: bool = False  # it says nothing, so it needs no token for any text

    @property
    def fitting_delay(self) -> int:
        for delay in DELAYS:
            if delay >= self.delay:
                return delay
        raise Unsupported(f"the output is longer than {DELAYS[-1]} tokens, which is a limit of the workbench")


class ScriptedModel:
    def __init__(self, needs: Needs, more_words: Iterable[str] = ()) -> None:
        self.model, self.template, self.verbatim = needs.model, needs.template, needs.verbatim
        self.delay, self.prompt_only = needs.fitting_delay, needs.prompt_only
        self.token_counts: dict[str, int] = {}  # of texts that a server has split with this vocabulary
        # A tokenizer skips the bytes that it lacks, so without letters a prompt of any length is short.
        alphabet = [Token(bytes([byte])) for byte in ((1, 2) if self.prompt_only else range(256))]
        # A BPE vocabulary must have a merge, though it need never apply.
        everything = [*alphabet, Token(b"\x01\x02"), *needs.tokens, *self.model.tokens, *self._endings()]
        by_spelling = {spelling(token): token for token in everything}
        self.tokens = list(by_spelling.values())
        self._ids = {text: id for id, text in enumerate(by_spelling)}
        self._known = dict.fromkeys(
            () if self.prompt_only else [*_WORD.findall(f"{needs.template} {needs.request}"), *more_words]
        )
        words = (byte_level(word.encode()) for word in (*_JSON_PUNCTUATION, *_INDENTS, *self._known))
        self._words = [word for word in words if word not in self._ids and not self.prompt_only]
        self.context = 1 << self._bound(needs).bit_length()
        if self.context > LONGEST_CONTEXT:
            raise Unsupported("the request is too long for the scripted model (a limit of the workbench)")

    @classmethod
    def for_needs(cls, needs: Needs, coming: Sequence[Script], last: "ScriptedModel | None") -> "ScriptedModel":
        """One that also says the model's scripts to come and all that `last` could, since a restart is slow."""
        tokens = list(needs.tokens)
        if last and last.model is needs.model:
            tokens += last.tokens
        for script in coming:
            tokens += spoken(script)
        requests = sorted({json.dumps(script.request.body, ensure_ascii=False) for script in coming}, key=len)
        longest = max([needs.request, *requests[-1:]], key=len)
        words = _WORD.findall(" ".join([needs.request, *requests]))
        return cls(replace(needs, tokens=tokens, request=longest), words)

    def meets(self, needs: Needs) -> bool:
        if needs.model is not self.model or needs.template != self.template or needs.verbatim > self.verbatim:
            return False
        if needs.tokens and not needs.fitting_delay <= self.delay <= max(needs.fitting_delay, DELAYS[1]):
            return False  # it cannot reach, or is far slower than need be
        has_room = self._bound(needs) <= self.context
        return has_room and all(spelling(token) in self._ids for token in needs.tokens)

    def _bound(self, needs: Needs) -> int:
        """More tokens than a prompt and its completion will have. Ollama would cut a longer prompt without a word."""
        if self.prompt_only:  # which sees only markers, and few parts of a request have more than two
            return _RENDERERS_TEXT + sum(map(needs.request.count, ('":', "<", "[", ","))) * 2
        pieces = _WORD.sub(lambda word: "w" if word[0] in self._known else word[0], needs.request)
        # Templates may indent the tools or write them twice, and a renderer has text of its own.
        request = max(3 * len(utf8(pieces)), len(utf8(needs.request)))
        return 2 * self.delay + request + len(needs.template or "") + _RENDERERS_TEXT

    def _endings(self) -> list[Token]:
        """The tokens that the GGUF names, which a model from a bare template may not list."""
        named = [self.model.bos, self.model.call_stop, *self.model.stops]
        return [self.model.token(text) for text in named if text]

    def id(self, token: Token) -> int:
        return self._ids[spelling(token)]

    def aliases(self, script: Script) -> str:
        return "".join(alias(self.id(token)) for token in spoken(script))

    def injected_prompt(self, script: Script, suffix: int) -> str:
        """The script in alias tokens and its padding, given that the template puts `suffix` tokens after it."""
        padding = self.delay + 1 - len(spoken(script)) - suffix
        return self.aliases(script) + alias(0) * padding

    def write(self, path: Path) -> None:
        writer = GGUFWriter(path, "gpt2")
        tensors = self._weights()
        writer.add_context_length(self.context)
        writer.add_embedding_length(tensors["token_embd.weight"].shape[1])
        writer.add_feed_forward_length(len(tensors["blk.0.ffn_up.weight"]))
        writer.add_block_count(1)
        writer.add_head_count(1)
        writer.add_layer_norm_eps(1e-5)
        writer.add_file_type(0)
        self._add_vocabulary(writer)
        if self.template:
            writer.add_chat_template(self.template)
        for name, tensor in tensors.items():
            writer.add_tensor(name, tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def _add_vocabulary(self, writer: GGUFWriter) -> None:
        model, count = self.model, len(self.tokens)
        writer.add_tokenizer_model("gpt2")
        # Both take a word that is in the vocabulary whole, with no merges. The faster one drops a space before a comma
        # when it turns tokens back into text.
        writer.add_tokenizer_pre("tekken" if self.verbatim else "llama-bpe")
        writer.add_token_merges([f"{byte_level(bytes([1]))} {byte_level(bytes([2]))}"])
        writer.add_token_list([*self._ids, *map(alias, range(count)), *self._words])
        types = [token_type(token, model) for token in self.tokens]
        writer.add_token_types(types + [TokenType.USER_DEFINED] * count + [TokenType.NORMAL] * len(self._words))
        writer.add_add_bos_token(False)
        writer.add_bos_token_id(self._ids[model.bos or model.stops[0]])
        endings = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add, stop in zip(endings, gguf_stops(model), strict=False):
            add(self._ids[stop])

    def _weights(self) -> dict[str, NDArray[np.float32]]:
        count, places = len(self.tokens), np.arange(self.context)
        token_codes, place_codes = _codes(count), _codes(self.context)
        t, p = token_codes.shape[1], place_codes.shape[1]
        # The columns of the residual stream: this token, its position, the position to copy from, the copied token.
        token, own, wanted, copied = slice(t), slice(t, t + p), slice(t + p, t + 2 * p), slice(t + 2 * p, 2 * (t + p))
        width, size = -(-copied.stop // 32) * 32, 2 * count + len(self._words)

        embedding, position, output = _zeros(size, width), _zeros(self.context, width), _zeros(size, width)
        embedding[:, token] = token_codes[np.arange(size) % count]
        position[:, own], position[:, wanted] = place_codes, place_codes[np.maximum(places - self.delay, 0)]
        output[:count, copied] = 12 * token_codes
        query, key, value, projection = (_zeros(width, width) for _ in range(4))
        query[:p, wanted], key[:p, own] = 40 * np.eye(p), np.eye(p)  # sharp enough that one position takes all
        value[:t, token] = projection[copied, :t] = np.eye(t)

        layers = dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(width, np.float32))
        layers |= {"blk.0.attn_qkv": np.concatenate([query, key, value]), "blk.0.attn_output": projection}
        layers |= {"blk.0.ffn_up": _zeros(32, width), "blk.0.ffn_down": _zeros(width, 32)}
        tensors = {"token_embd.weight": embedding, "position_embd.weight": position, "output.weight": output}
        for name, weight in layers.items():
            tensors |= {f"{name}.weight": weight, f"{name}.bias": _zeros(len(weight))}
        return tensors


def _zeros(*shape: int) -> NDArray[np.float32]:
    return np.zeros(shape, np.float32)


def _codes(count: int) -> NDArray[np.float32]:
    """Each number's bits as ±1, and then their negation: with a mean of 0, layer norm only scales a code."""
    signs = (np.arange(count)[:, None] >> np.arange((count - 1).bit_length()) & 1) * 2 - 1
    return np.hstack([signs, -signs]).astype(np.float32)
