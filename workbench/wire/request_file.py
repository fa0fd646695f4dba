"""A request's body from a file: JSON, or a capture that `serve` or `probe` saved."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from workbench.files import read_json, read_text

_CAPTURE = re.compile(r"POST (\S+)\s+(\{.*)")


def body_in(path: Path) -> tuple[Any, str]:
    """With the path of the URL that it was sent to, where the file tells."""
    text = read_text(path)
    if captured := _CAPTURE.match(text):
        with suppress(ValueError, RecursionError):
            return json.loads(captured[2]), urlsplit(captured[1]).path
    return read_json(path, text), ""
