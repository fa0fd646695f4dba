"""Rules that hold for one provider or one family only. `dialects.toml` lists them."""

import re
from functools import cache
from pathlib import Path

import msgspec

from workbench.diagnosis.capture import Capture


class Dialect(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A rule that holds for one provider or one family only."""

    code: str
    says: str
    source: str
    host: str = ""  # this and the next are patterns
    model: str = ""
    limit: int = 0
    form: str = ""
    thinks: bool = False
    silent: bool = False
    protocol: str = "chat"  # in which `thinks` holds

    @property
    def cited(self) -> str:
        return f"{self.says} ({self.source})"

    def allows_id(self, id: str, name: str) -> bool:
        return bool(re.fullmatch(self.form.replace("NAME", re.escape(name)), id))


@cache
def dialects() -> list[Dialect]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, list[Dialect]])["rules"]


def dialect_for(code: str, capture: Capture) -> Dialect | None:
    for dialect in dialects():
        if dialect.code != code or not re.search(dialect.host, capture.host, re.IGNORECASE):
            continue
        request = capture.request or capture.next_request
        if dialect.thinks and request and request.protocol != dialect.protocol:
            continue
        if re.search(dialect.model, capture.model or "", re.IGNORECASE):
            return dialect
    return None
