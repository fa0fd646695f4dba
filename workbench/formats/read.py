"""Reading raw output. A family's readers, one for each variant, are in the module that is named after it."""

import re
from dataclasses import replace
from importlib import import_module

from workbench.formats.cursor import Cursor
from workbench.formats.models import Model
from workbench.formats.reading import Reading, Span
from workbench.trace import Json, Parse


def without_stop(raw: str, model: Model) -> str:
    """Pasted output often keeps the stop token, which is how the output ended and no part of it."""
    trimmed = raw.rstrip("\r\n")
    for stop in model.stops:
        if trimmed.endswith(stop):
            return trimmed.removesuffix(stop)
    return raw


def read(raw: str, model: Model, tools: list[Json], generation_prompt: str) -> Reading:
    """What `raw` says in the model's format. It never raises: a fault in the text is the reading's `problem`.

    A span's `call` is the call's place in the parse. Calls that are cut or broken are numbered after the others.
    """
    if not model.has_format:
        return Reading((Span(0, len(raw), "content", raw),), Parse())
    said = without_stop(raw, model)
    functions = [tool.get("function", tool) for tool in tools if isinstance(tool, dict)]
    schemas = {str(tool.get("name")): tool.get("parameters") for tool in functions if isinstance(tool, dict)}
    cursor = Cursor(said, tuple(model.markers), schemas)
    import_module(f"workbench.formats.{model.family.replace('-', '_')}").READERS[model.variant](
        cursor, generation_prompt
    )
    markers = re.compile("|".join(map(re.escape, model.markers)))
    for span in cursor.spans:
        if span.role == "content" and (found := markers.search(span.text)):
            cursor.note(f"{found[0]} stands in the content, where it has no meaning", span.start + found.start())
    reading = cursor.reading()
    return reading if said == raw else replace(reading, spans=(*reading.spans, Span(len(said), len(raw), "markup")))
