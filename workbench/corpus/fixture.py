"""A fixture: a model, a request, the raw output that answered it, and the right parse."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from workbench.formats.models import Model, Pin
from workbench.formats.read import read
from workbench.parser.reading import Reading
from workbench.trace import Json, Parse, Token
from workbench.wire.request import Request

SPEC_VERSION = "0.1"
# Tags say what the spec's records have no field for.
PASTED = "x-pasted"
LOGGED = "x-logged"  # it is a line of a log
DATASET_TURN = "x-dataset"  # it is a turn of a training set
DATASET_FAULT = "x-dataset-"  # and what is wrong with that
ENDING_UNKNOWN = "x-ending-unknown"  # it ends inside a call, and nothing says whether `max_tokens` ended it
MISTAKE = "x-mistake-"  # and the kind that we put into it
LONE_BYTES = "x-bytes-"  # and in hexadecimal, what each U+FFFD of an output that is not UTF-8 stands for


def is_public(source: str | Path) -> bool:
    return isinstance(source, str) and source.partition("@")[0] == "public"


class Provenance(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the raw output comes from."""

    kind: str
    source_url: str
    revision: str
    license: str
    generator: str | None = None
    template_sha256: str | None = None
    attribution: str | None = None


class GracefulFailure(msgspec.Struct, frozen=True):
    """For output that has no right parse: why not, and the ways in which an engine may end."""

    reason: str
    accept: tuple[str, ...]

    @classmethod
    def of_any_kind(cls, reason: str) -> "GracefulFailure":
        return cls(reason, ("no_tool_calls", "content_passthrough", "exception"))


class Finish(msgspec.Struct, frozen=True, omit_defaults=True):
    reason: Literal["stop", "length"]
    token: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Fixture:
    id: str  # `<family>/<name>`
    model: Model
    request: Request
    raw: str
    right: Parse | GracefulFailure
    provenance: Provenance
    tags: tuple[str, ...]
    markers: tuple[str, ...]  # those that must not leak, as its folder's family lists them
    family_name: str
    notes: str | None = None
    stated_prompt: str | None = None  # the end of the prompt, where the fixture does not leave it to the model
    finish: Finish | None = None
    tokenizer: Pin | None = None
    token_ids: tuple[int, ...] | None = None
    strategies: tuple[str, ...] = ()  # replayed on top of those that a run asks for
    other_models: tuple[str, ...] = ()  # that write the same output
    spec_version: str = SPEC_VERSION
    unread: Json = field(default_factory=dict)  # fields of a later spec, kept only to be saved again
    origin: str = "path"  # what `--fixtures` would take to find it again; empty for our corpus
    path: Path | None = None
    line: int | None = None

    def __repr__(self) -> str:
        return f"Fixture({self.id!r})"

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    @property
    def is_published(self) -> bool:
        """Whether every workbench can find it by its id: it is in our corpus, or in the public one."""
        return not self.origin or is_public(self.origin)

    @property
    def tools(self) -> list[Json]:
        return self.request.tools

    @property
    def expected(self) -> Parse | None:
        return self.right if isinstance(self.right, Parse) else None

    @property
    def expected_error(self) -> GracefulFailure | None:
        return self.right if isinstance(self.right, GracefulFailure) else None

    @property
    def thinking(self) -> bool | None:
        """The request's answer. A fixture that states only an unusual prompt implies one."""
        if self.request.thinking is not None or self.stated_prompt == self.model.generation_prompt(None):
            return self.request.thinking
        return next((flag for flag in (True, False) if self.stated_prompt == self.model.generation_prompt(flag)), None)

    @property
    def generation_prompt(self) -> str:
        if self.stated_prompt is not None:
            return self.stated_prompt
        return self.model.generation_prompt(self.thinking)

    @property
    def truncated(self) -> bool:
        if self.finish:
            return self.finish.reason == "length"
        return "truncated" in self.tags

    @property
    def is_malformed(self) -> bool:
        """Whether it is off format, and so judged by what a client still gets of a call."""
        return "malformed" in self.tags and (self.expected is None or bool(self.expected.tool_calls))

    def read(self) -> Reading:
        """What the raw output says in the model's format."""
        return read(self.raw, self.model, self.tools, self.generation_prompt)

    def tagged(self, prefix: str) -> str | None:
        """The rest of the tag that starts so."""
        return next((tag.removeprefix(prefix) for tag in self.tags if tag.startswith(prefix)), None)

    def encoded(self, parts: Iterable[str]) -> list[bytes]:
        """The bytes of each of the parts that make up the output."""
        lone = iter(re.findall("(?:[0-9a-f]{2})+", self.tagged(LONE_BYTES) or ""))
        return [bytes.fromhex(next(lone, "efbfbd")) if part == "\ufffd" else part.encode() for part in parts]

    @property
    def stop_token(self) -> Token | None:
        """What ended the output, or None if `max_tokens` did."""
        if self.truncated:
            return None
        if self.finish and self.finish.token:
            return self.model.token(self.finish.token)
        holds_calls = self.expected is None or bool(self.expected.tool_calls)
        if holds_calls and self.model.call_stop:
            return self.model.token(self.model.call_stop)
        return self.model.token(self.model.stops[0])
