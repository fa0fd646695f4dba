"""What the checks report, and the data that they go by."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from workbench.diagnosis.capture import Capture
from workbench.trace import Json

SEVERITIES = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    layer: str
    where: str  # a file and line, with the chunk or the JSON path
    seen: str
    advice: str
    capture: Capture
    step: int | None  # in the capture's trace

    @property
    def message(self) -> str:
        return f"{self.seen}. {self.advice}"


class Sign(NamedTuple):
    """What a check saw: at a step of the response, at a place given in words, or in the capture as a whole."""

    code: str
    at: int | str | None
    seen: str
    severity: str | None = None  # where it is not the code's usual one


@cache
def data(name: str) -> Json:
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text(encoding="utf-8"))


def finding(sign: Sign, capture: Capture) -> Finding:
    layer = next(layer for layer, codes in data("codes").items() if sign.code in codes)
    severity, advice = data("codes")[layer][sign.code]
    where, step = (sign.at, None) if isinstance(sign.at, str) else (capture.where(sign.at), sign.at)
    return Finding(sign.code, sign.severity or severity, layer, where, sign.seen, advice, capture, step)


def rule_for(code: str, capture: Capture) -> Json | None:
    host = (capture.provider or "").rpartition(" ")[2].partition(":")[0]
    facts = {"host": host, "model": capture.model or ""}
    for rule in data("dialects")["rules"]:
        if rule["code"] == code and all(re.search(rule.get(key, ""), fact, re.I) for key, fact in facts.items()):
            return dict(rule, says=f"{rule['says']} ({rule['source']})")
    return None
