"""What the host and a worker say to each other, one line of JSON at a time.

The host sends `Hello` and gets `Found`. Each later message is a `Job`, answered by any number of messages and then
`Done`. An empty message is a sign of life.
"""

from typing import Any, Literal, TypedDict

Json = dict[str, Any]


class Hello(TypedDict):
    engine: str
    source: str | None  # a checkout's package, which goes in front of the installed one
    extras: str  # a folder for packages that the environment may lack, which may be filled later
    flags: list[str]  # the user's, to be checked
    made_parser: str | None  # the name of its package, which is on the path


class Found(TypedDict):
    """The engine that the worker imported."""

    version: str
    package: str
    torch: str
    parsers: dict[str, list[str]]  # by kind
    fields: dict[str, list[str]]  # for each API that it serves, the fields of a request that it reads


class Serving(TypedDict):
    """How the server is started."""

    folder: str
    model_type: str
    tool_parser: str | None
    reasoning_parser: str | None
    flags: list[str]  # the server's own, besides those for the parsers


class Ask(TypedDict):
    """One HTTP request, and the chunks of token ids with which the model answers it."""

    path: str
    body: str  # each character is a byte
    chunks: list[list[int]]


class Job(TypedDict):
    kind: Literal["replay", "exchange", "prompt", "choose"]
    serving: Serving
    vocabulary: Json | None  # the tokens to swap in
    asks: list[Ask]
    stops: bool  # with a stop token, and not by length
    spellings: list[list[list[int]]]  # for a grammar: each token's ways to be said, in ids that need no swap
    inside: bool


class TestJob(TypedDict):
    """Try a regression test that we wrote: call one of its parsing functions, and check the result."""

    kind: Literal["test"]
    source: str
    function: str


class TestOutcome(TypedDict):
    parsed: list[Any] | None  # the reasoning, the content, and each call's name and arguments
    raised: str | None
    fails: bool


class Chunk(TypedDict):
    """Part of the answer to an `exchange`."""

    status: int
    content_type: str
    data: str  # each character is a byte


class RecordedStep(TypedDict):
    sent: str
    seconds: float
    inside: Json | None


class Recorded(TypedDict):
    """The answer to one ask of a `replay` or `prompt`. It has no steps if the engine never asked for a token."""

    status: int
    content_type: str
    steps: list[RecordedStep]
    refusal: str  # all that was sent, if there are no steps
    prompt: str  # a replay has only the end of the first ask's
    raised: str | None
    traceback: str | None


class Done(TypedDict, total=False):
    done: bool
    config: Json
    blocked: int  # the place of the token that the grammar refused
    unsupported: str
    bad_flags: str
    bad_parser: str
    fault: str
