"""The prompt against the request itself, which finds what a template loses too."""

import re
from collections.abc import Iterator

from workbench.prompts.check import PromptFinding
from workbench.prompts.experiments import Render
from workbench.prompts.losses import Inquiry
from workbench.prompts.parts import Part, Parts, path_of, shape_of
from workbench.wire.request import Request

# Templates leave out ids, past reasoning and a schema's constraints by design.
_OF_A_SCHEMA = re.compile(
    r"(properties \* |items )*required \*|(properties \* |items )+(description|enum \*|type( \*)?)"
)


def _is_required(part: Part, parts: Parts) -> bool:
    if part.kind == "schema":
        start = next(at for at, step in enumerate(part.place) if step in ("parameters", "input_schema"))
        return bool(_OF_A_SCHEMA.fullmatch(" ".join(map(str, shape_of(part.place[start + 1 :])))))
    if part.kind == "argument":
        return True
    holder = parts.at(part.place[:-1])
    if part.key in ("name", "description"):
        return isinstance(holder, dict) and "role" not in holder and holder.get("type") != "namespace"
    return parts.is_text(part) and not parts.is_reasoning(part)


def _required(request: Request) -> list[Part]:
    parts = Parts(request)
    return [part for part in parts if _is_required(part, parts)]


def _all_required(request: Request) -> str:
    """A prompt that holds just what every prompt must."""
    return "\n".join(f"{part.key * (part.kind == 'argument')} {str(part.value).strip()}" for part in _required(request))


def written_as_python(request: Request, prompt: str) -> Iterator[PromptFinding]:
    """A template that expects a string prints a list of parts as Python would, with the text still inside."""
    for part in _required(request):
        if part.key == "text" and f"'text': {part.value!r}" in prompt:
            message = "The prompt has this part as a Python dict, and not as its text."
            yield PromptFinding("prompt-changed", path_of(part.place), message)


def lost_from(request: Request, render: Render) -> Iterator[PromptFinding]:
    """The tools, calls, results and texts that the prompt lacks, and the results that it changes."""
    required = _required(request)
    results = {path_of(part.place) for part in required if part.kind == "result"}
    for found in Inquiry(request, render, _all_required, "the request has", required).findings():
        if found.kind == "prompt-dropped" or found.path in results:
            yield found.without_spans()
