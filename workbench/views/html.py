"""HTML from our templates. Jinja escapes everything that is not marked safe here."""

import base64
import gzip
import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from workbench.judge.case import Case
from workbench.judge.compare import parse_to_json
from workbench.trace import Json
from workbench.views.text import visible

_HERE = Path(__file__).parent
_CONTEXT = 240  # characters of raw output kept on each side of a fault, where the output is long


@cache
def asset(name: str) -> str:
    return (_HERE / "assets" / name).read_text(encoding="utf-8")


def styles() -> str:
    return asset("workbench.css") + asset("pages.css")


@dataclass(frozen=True, repr=False)
class Html:
    """Shows in a notebook. In an exported report the page has the styles once, and drops these."""

    body: str

    def _repr_html_(self) -> str:
        return f"<style data-workbench>{styles()}</style>{self.body}"


def without_styles(html: str) -> str:
    return re.sub(r"^<style data-workbench>.*?</style>", "", html, count=1, flags=re.DOTALL)


def render(template: str, **values: Any) -> Html:
    body = _environment().get_template(f"{template}.html").render(values)
    # Half a surrogate pair, which an engine may send, cannot be saved in a notebook.
    return Html(
        f'<div class="wb mathjax_ignore tex2jax_ignore">{body.encode(errors="backslashreplace").decode()}</div>'
    )


def page(title: str, body: str) -> str:
    """A whole page. Its policy lets it run our one script and load nothing."""
    script = asset("stepper.js") + asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values = {"body": Markup(body), "styles": Markup(styles()), "script": Markup(script), "digest": digest}
    return _environment().get_template("page.html").render(title=title, **values)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(_HERE / "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"visible": visible, "marked_raw": marked_raw, "packed": packed, "pretty": pretty}
    environment.filters["parse_to_json"] = parse_to_json
    return environment


def pretty(value: Any, sort_keys: bool = False) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, sort_keys=sort_keys)


def packed(payload: Json) -> str:
    """Traces of one fixture are much alike, so they shrink about tenfold."""
    return base64.b64encode(gzip.compress(json.dumps(payload, separators=(",", ":")).encode(), mtime=0)).decode()


def marked_raw(case: Case) -> Markup:
    """The raw output with its faults marked, for where no script runs."""
    if not (truth := case.truth):
        return Markup()
    faults = [finding for finding in case.findings if finding.kind != "modes-disagree" and finding.start < finding.end]
    places = [(truth.character(fault.start), truth.character(fault.end), fault.kind) for fault in faults[:50]]
    parts = []
    for start, end in pairwise(sorted({0, len(truth.raw), *(edge for place in places for edge in place[:2])})):
        text = truth.raw[start:end]
        text = (
            visible(text, True)
            if len(text) < 3 * _CONTEXT
            else f"{visible(text[:_CONTEXT], True)} ⋯ {visible(text[-_CONTEXT:], True)}"
        )
        if over := [place for place in places if place[0] <= start < place[1]]:
            kind = min(over, key=lambda place: place[1] - place[0])[2]
            style = (
                "lost" if kind.startswith(("dropped", "missing")) else "leaked" if kind == "leaked-marker" else "wrong"
            )
            text = Markup('<mark class="{}" title="{}">{}</mark>').format(style, kind, text)
        parts.append(text)
    return Markup().join(parts)
