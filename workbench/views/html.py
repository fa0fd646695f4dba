"""HTML from our templates. Jinja escapes everything that is not marked safe here."""

import base64
import gzip
import hashlib
import json
import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from workbench.judge.case import Case
from workbench.judge.caveats import CAVEAT_MEANINGS
from workbench.judge.compare import parse_to_json
from workbench.judge.harm import HARM_MEANINGS, HARM_TITLES
from workbench.judge.recovery import RECOVERY_MEANINGS
from workbench.text import counted, for_python, printable, shortened, utf8, visible
from workbench.views.notes import notes_on

_HERE = Path(__file__).parent
_LONGEST_RUN = 600  # characters of raw output between two faults
_MOST_MARKS = 50
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)
_BEYOND_16_BITS = re.compile("[\U00010000-\U0010ffff]")
_OWN_ASSETS = re.compile(r"<(style|script) data-workbench>.*?</\1>", re.DOTALL)


@cache
def asset(name: str) -> str:
    return (_HERE / "assets" / name).read_text(encoding="utf-8")


def styles() -> str:
    sheets = "".join(asset(f"{name}.css") for name in ("workbench", "widgets", "stepper", "pages", "check"))
    return re.sub(r"\n\s*", " ", sheets)  # each of a notebook's outputs carries them


@cache
def bundle(entry: str) -> str:
    """A script with the modules that it imports joined in front, so that no build step is needed.

    They come to share one scope, so their top-level names must differ.
    """
    texts: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in texts:
            for imported in _IMPORT.findall(asset(name)):
                add(imported)
            texts[name] = _EXPORT.sub("", _IMPORT.sub("", asset(name)))

    add(entry)
    return "\n".join(texts.values())


@dataclass(frozen=True, repr=False)
class Html:
    """Shows in a notebook, where its steppers need no kernel. A page has the styles and the script once."""

    body: str

    def _repr_html_(self) -> str:
        html = f"<style data-workbench>{styles()}</style>{self.body}"
        if "data-view=" in self.body:
            html += f"<script data-workbench>(() => {{\n{bundle('output.js')}}})()</script>"
        return html


def without_assets(html: str) -> str:
    return _OWN_ASSETS.sub("", html)


def render(template: str, **values: Any) -> Html:
    body = utf8(fragment(template, **values)).decode()
    return Html(f'<div class="wb mathjax_ignore tex2jax_ignore">{body}</div>')


def fragment(template: str, **values: Any) -> Markup:
    html = _environment().get_template(f"{template}.html").render(values)
    # One emoji would have Python keep every copy of a page of megabytes at four bytes a character.
    return Markup(_BEYOND_16_BITS.sub(lambda char: f"&#{ord(char[0])};", html))


def page(title: str, *bodies: str) -> bytes:
    """A whole page. Its policy lets it run our one script and load nothing."""
    script = bundle("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    frame = fragment("page", title=title, digest=digest, styles=Markup(styles()), script=Markup(script))
    start, _, end = utf8(frame).partition(b"<!-- body -->")
    return b"".join([start, *(utf8(without_assets(body)) for body in bodies), end])


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
    )
    environment.filters |= {
        "visible": visible,
        "marked_raw": marked_raw,
        "packed": packed,
        "pretty": pretty,
        "parse_to_json": parse_to_json,
        "notes_on": notes_on,
        "shortened": shortened,
        "counted": counted,
        "for_python": for_python,
        "printable": printable,
        "quoted": shlex.quote,
    }
    environment.globals |= {
        "CAVEAT_MEANINGS": CAVEAT_MEANINGS,
        "HARM_TITLES": HARM_TITLES,
        "HARM_MEANINGS": HARM_MEANINGS,
        "RECOVERY_MEANINGS": RECOVERY_MEANINGS,
    }
    return environment


def pretty(value: Any, sort_keys: bool = False) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, sort_keys=sort_keys)


def packed(value: object) -> str:
    """Traces of one fixture are much alike, so they shrink about tenfold."""
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def marked_raw(case: Case) -> Markup:
    """The raw output with its faults marked, for where no script runs."""
    source_map = case.source_map
    if source_map is None:
        return Markup()
    faults = [finding for finding in case.findings if finding.kind != "modes-disagree" and finding.start < finding.end]
    kinds = {
        (source_map.character(fault.start), source_map.character(fault.end)): fault.kind
        for fault in faults[:_MOST_MARKS]
    }
    edges = {0, len(source_map.raw)}.union(*kinds)
    parts = []
    for start, end in pairwise(sorted(edges)):
        text = visible(shortened(source_map.raw[start:end], _LONGEST_RUN), breaks=True)
        covering = [(first, last) for first, last in kinds if first <= start < last]
        if covering:
            kind = kinds[min(covering, key=lambda span: span[1] - span[0])]
            text = Markup('<mark class="{}" title="{}">{}</mark>').format(_mark_class(kind), kind, text)
        parts.append(text)
    return Markup().join(parts)


def _mark_class(kind: str) -> str:
    if kind in ("off-format", "ambiguous"):
        return "mistake"
    if kind.startswith(("dropped", "missing")):
        return "lost"
    return "leaked" if kind == "leaked-marker" else "wrong"
