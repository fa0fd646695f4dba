"""The request that a run shows to each model: a schema and a history with the parts that engines tend to lose."""

from workbench.formats.models import Model
from workbench.wire.chat import json_text
from workbench.wire.request import Request, read_request

_SCHEMA = {
    "type": "object",
    "properties": {
        "booking": {"type": "integer", "description": "The number on the ticket."},
        "route": {"type": "string", "description": "Two ports' codes.", "pattern": "^[A-Z]{3}-[A-Z]{3}$"},
        "seats": {"type": "integer", "description": "How many travel.", "minimum": 1, "default": 2},
        "deck": {"type": "string", "description": "Where they sit.", "enum": ["upper", "lower"]},
        "currency": {"type": "string", "description": "What they pay in.", "const": "GBP"},
        "stop": {"$ref": "#/$defs/Port"},
    },
    "required": ["booking"],
    "$defs": {"Port": {"type": "string", "description": "A port on the way."}},
}
_FUNCTION = {"name": "change_booking", "description": "Change a ferry booking.", "parameters": _SCHEMA}
_ARGUMENTS = {"booking": 12345678901234567890, "seats": 3}


def sample_request(model: Model) -> Request:
    name = "change_booking"
    id = model.history.call_id.format(name=name, number=0)
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json_text(_ARGUMENTS)}}
    past = {"role": "assistant", "content": "", "tool_calls": [call]}
    if model.thinks:
        past["reasoning_content"] = "The party has grown by one."
    messages = [
        {"role": "system", "content": "You sell ferry tickets."},
        {"role": "user", "content": "My aunt is coming too."},
        past,
        {"role": "tool", "tool_call_id": id, "content": "Changed. The boat leaves at noon."},
    ]
    tools = [{"type": "function", "function": _FUNCTION}]
    return read_request({"model": model.repo, "messages": messages, "tools": tools}, "the sample request")
