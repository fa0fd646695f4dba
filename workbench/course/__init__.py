"""What the lessons in `notebooks/pitfalls` call. Nothing here needs an engine or the network."""

from workbench.course.examples import example, next_turn, recorded, recorded_prompt, replay, stream, tokens
from workbench.course.grading import grade
from workbench.course.renderers import prompt, request, template
from workbench.course.turn_template import TURN_TEMPLATE

__all__ = [
    "TURN_TEMPLATE",
    "example",
    "grade",
    "next_turn",
    "prompt",
    "recorded",
    "recorded_prompt",
    "replay",
    "request",
    "stream",
    "template",
    "tokens",
]
