"""What passes between the server and its backend, which is an upstream or a scripted engine."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from workbench.wire.protocols import PATHS, protocol_at

Headers = Sequence[tuple[str, str]]


@dataclass(frozen=True, repr=False)
class ClientRequest:
    """A client's request, as it came."""

    method: str
    path: str
    query: str
    headers: Headers
    body: bytes

    @property
    def api(self) -> str | None:
        """The protocol, if this asks for a turn of the model and not, say, for a list of models."""
        protocol = protocol_at(self.path) if self.method == "POST" else None
        is_served = protocol in PATHS and PATHS[protocol] in (self.path, f"/v1{self.path}")
        return protocol if is_served else None


@dataclass(frozen=True, repr=False)
class BackendResponse:
    status: int
    headers: Headers
    chunks: AsyncGenerator[bytes, None]


class Stop(Exception):
    """The server itself ends an exchange. The message goes to the client, so it names the next step."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Backend(Protocol):
    prefix_breaks: list[str]  # in words; only an engine's prompts are known

    def url_of(self, asked: ClientRequest) -> str:
        """Who answers, as the capture names it. It holds no query, which may hold a key."""

    def answer(self, asked: ClientRequest) -> AbstractAsyncContextManager[BackendResponse]:
        """Raises `Stop`, or an `httpx.HTTPError` for a fault of the upstream. So may the answer's chunks."""

    def unsaid(self) -> str | None:
        """What is left of a script, in words."""

    async def close(self) -> None: ...
