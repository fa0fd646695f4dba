"""Reading raw output by its model's format."""

from dataclasses import replace

from workbench.formats.models import Model
from workbench.formats.strays import note_strays
from workbench.parser.cursor import Cursor, Source, completed
from workbench.parser.reading import Reading, Span
from workbench.parser.turn import TurnReader, opens_reasoning
from workbench.trace import Json, Parse


def without_stop(raw: str, model: Model) -> str:
    """Pasted output often keeps the stop token, which is how the output ended and no part of it."""
    trimmed = raw.rstrip("\r\n")
    for stop in model.plain_stops:
        if trimmed.endswith(stop):
            return trimmed.removesuffix(stop)
    return raw


def read(raw: str, model: Model, tools: list[Json], generation_prompt: str) -> Reading:
    """What `raw` says in the model's format. It never raises: a fault in the text is the reading's `problem`.

    A span's `call` is the call's place in the parse. Calls that are cut or broken are numbered after the others.
    """
    if not model.has_format:
        return Reading((Span(0, len(raw), "content", raw),), Parse())
    said = without_stop(raw, model).removesuffix(model.format.ending)
    cursor = Cursor(Source(said), model.markers, schemas_of(tools))
    completed(TurnReader(cursor, model.format).read(opens_reasoning(generation_prompt, model.format)))
    reading = cursor.reading()
    note_strays(cursor, said, reading.spans, model)
    ending = () if said == raw else (Span(len(said), len(raw), "markup"),)
    return replace(reading, spans=reading.spans + ending, problem=cursor.problem, ambiguous=cursor.ambiguous)


def schemas_of(tools: list[Json]) -> dict[str, object]:
    schemas: dict[str, object] = {}
    for tool in tools:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if isinstance(function, dict):
            schemas[str(function.get("name"))] = function.get("parameters")
    return schemas
