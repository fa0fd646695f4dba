"""Grading an exercise, with the checks that judge real engines and real clients."""

from typing import Any

from workbench.course.clients import try_client
from workbench.course.grade_sheet import Verdict
from workbench.course.parser_exercises import exercises, try_parser
from workbench.course.renderers import try_renderer
from workbench.errors import InputError


def grade(lesson: int, answer: Any) -> Verdict:
    """Try the reader's answer on each case of a lesson's exercise: a parser, a client (8) or a renderer (9)."""
    if lesson in exercises():
        return Verdict(try_parser(answer, exercises()[lesson]))
    if lesson not in (8, 9):
        raise InputError(f"There is no lesson {lesson!r}. Use a number from 1 to 11.")
    if not callable(answer):
        raise InputError(f"The answer to lesson {lesson} is a function. Give it with no () after it.")
    if lesson == 8:
        return Verdict(try_client(answer))
    return Verdict(try_renderer(answer() if isinstance(answer, type) else answer))
