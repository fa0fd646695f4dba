"""Who may use the server. It spends the user's key and money, so a web page must not reach it."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from workbench.diagnosis.serve.backend import Stop

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


def check_caller(headers: Mapping[str, str], target: str) -> None:
    host = headers.get("Host", "")
    if not _LOOPBACK.fullmatch(host):  # a page can point its own name at loopback
        raise Stop(403, "foreign_host", "This server answers only as 127.0.0.1 or localhost. Use that in the base URL.")
    is_foreign_page = headers.get("Origin", f"http://{host}") != f"http://{host}"
    if is_foreign_page or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise Stop(403, "cross_site", "This server refuses requests from web pages. Use a client outside the browser.")
    path = target.partition("?")[0]
    is_plain = re.fullmatch(r"/(?!/)[!-~]*", target) and "#" not in target
    if not is_plain or ".." in re.split(r"[/\\]", unquote(path)):
        raise Stop(400, "bad_path", "The path must lie below the base URL. This server is not a general proxy.")
