"""What the lessons in `notebooks/pitfalls` call. Nothing here needs an engine or the network."""

from workbench.course.examples import example, recorded, recorded_prompt, replay, stream, tokens
from workbench.course.grading import grade
from workbench.course.renderers import prompt, request, template

__all__ = [
    "example",
    "grade",
    "prompt",
    "recorded",
    "recorded_prompt",
    "replay",
    "request",
    "stream",
    "template",
    "tokens",
]
