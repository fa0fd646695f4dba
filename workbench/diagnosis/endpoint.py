"""A live Chat Completions route."""

import json
import os
import re
import time
from contextlib import suppress

import httpx

from workbench.diagnosis.exchange import Exchange
from workbench.diagnosis.reading.sources import MAX_CAPTURE_BYTES
from workbench.errors import InputError
from workbench.trace import Json


def plain_url(text: str, subject: str) -> httpx.URL:
    """The error does not repeat what was given, which may be a key."""
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment):
            return url
    raise InputError(f"{subject} must look like https://HOST/v1, with no password or query. Fix it.")


class Endpoint:
    """Calling it sends a request, and gives the exchange.

    The key is read from the variable `key_env`, and goes to `base_url` only: no redirect is followed.
    `timeout` is the time in seconds for an answer.
    """

    def __init__(self, base_url: str, key_env: str | None = None, timeout: float = 120) -> None:
        route = base_url.strip().rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        url = plain_url(route, "A base URL")
        self._key = os.environ.get(key_env, "").strip() if key_env else ""
        if key_env and not re.fullmatch(r"[!-~]+", self._key):  # the name that was given may be the key itself
            cause = f"The environment variable named for {url.host} is not set, or holds no key"
            raise InputError(f"{cause}. Give the variable's name, not its value.")
        self.url, self.timeout = url, timeout

    def __repr__(self) -> str:
        return f"Endpoint({str(self.url)!r})"

    def __call__(self, body: Json) -> Exchange:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        status, retry_after, failure = None, None, None
        data, deadline = bytearray(), time.monotonic() + self.timeout
        is_tls = self.url.scheme == "https"
        try:
            with httpx.stream(
                "POST",
                self.url,
                content=json.dumps(body),
                headers=headers,
                timeout=self.timeout,
                follow_redirects=False,
                trust_env=is_tls,  # in plain HTTP, a proxy from the environment could read the key
                verify=is_tls,  # and loading certificates would only take time
            ) as response:
                status, retry_after = response.status_code, response.headers.get("Retry-After")
                for part in response.iter_bytes():
                    data += part
                    if time.monotonic() > deadline or len(data) > MAX_CAPTURE_BYTES // 2:
                        raise httpx.ReadTimeout("the answer does not end")
        except httpx.HTTPError as error:
            failure = error
        return Exchange(str(self.url), body, status, bytes(data), failure, retry_after, (self._key,))
