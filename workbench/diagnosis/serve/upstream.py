"""The user's provider, asked exactly what the client asked."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx

from workbench.diagnosis.endpoint import plain_url
from workbench.diagnosis.serve.backend import BackendResponse, ClientRequest, Headers
from workbench.wire.protocols import PATHS

# These describe one connection, and each side of a proxy has its own.
_OF_A_CONNECTION = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade", "expect", "host", "content-length"),
}
_VERSION = re.compile(r"/v\d\w*(/|$)")


class Upstream:
    """`base_url` is the one that the client had before. `timeout` is the longest silence, in seconds."""

    def __init__(self, base_url: str, timeout: float) -> None:
        self.prefix_breaks: list[str] = []
        base_url = base_url.strip().rstrip("/")
        for path in PATHS.values():
            base_url = base_url.removesuffix(path.removeprefix("/v1"))
        url = plain_url(base_url, "--upstream")
        self._url, self._timeout = url, httpx.Timeout(timeout)
        is_tls = url.scheme == "https"
        self._client = httpx.AsyncClient(
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None),
            trust_env=is_tls,  # in plain HTTP, a proxy from the environment could read the key
            verify=is_tls,  # and loading certificates would only take time
        )

    def url_of(self, asked: ClientRequest) -> str:
        return str(self._url.copy_with(raw_path=self._path(asked).encode()))

    def _path(self, asked: ClientRequest) -> str:
        """Our `/v1` stands for the upstream's base URL. Anthropic's and Ollama's clients take theirs without one."""
        base = self._url.raw_path.decode().rstrip("/")
        if asked.path.startswith("/api/"):
            return base.removesuffix("/v1") + asked.path
        if not base or (asked.path.startswith(PATHS["messages"]) and not _VERSION.search(base)):
            return base + asked.path
        return base + re.sub(r"^/v1(?=/|$)", "", asked.path)

    @asynccontextmanager
    async def answer(self, asked: ClientRequest) -> AsyncIterator[BackendResponse]:
        url = self.url_of(asked) + (f"?{asked.query}" if asked.query else "")
        # A compressor may hold a stream back.
        headers = [*_passed_on(asked.headers, "accept-encoding"), ("Accept-Encoding", "identity")]
        # Made without the client, which would add headers and cookies of its own.
        request = httpx.Request(
            asked.method,
            url,
            headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers],
            content=asked.body,
            extensions={"timeout": self._timeout.as_dict()},
        )
        async with aclosing(await self._client.send(request, stream=True)) as response:
            received = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw]
            yield BackendResponse(response.status_code, _passed_on(received, "content-encoding"), _chunks(response))

    def unsaid(self) -> None:
        return None

    async def close(self) -> None:
        await self._client.aclose()


async def _chunks(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    async for chunk in response.aiter_bytes():
        yield chunk


def _passed_on(headers: Headers, also_dropped: str) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in (*_OF_A_CONNECTION, also_dropped)]
