"""Which stretch of a prompt belongs to which message. Each text of the conversation gets a tag at its end to tell."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from workbench.errors import InputError, Unsupported
from workbench.prompts.experiments import Render
from workbench.prompts.parts import Parts, Place, path_of
from workbench.wire.request import Request

_TAG = re.compile(r" Zq(\d{6})X")


class Text(NamedTuple):
    path: str
    message: int  # its place among the request's messages
    role: str  # `system` for all instructions


class TaggedPrompt(NamedTuple):
    prompt: str  # empty where none was made
    ends: dict[Text, int]  # of the texts that it has, in the request's order

    def between(self, before: Text | None, after: Text | None) -> str:
        """From the end of one text to the end of another. None stands for an end of the prompt."""
        return self.prompt[self.ends[before] if before else 0 : self.ends[after] if after else None]

    def pairs(self, *without: str) -> Iterator[tuple[Text, Text]]:
        """Neighbours in the request, when those of these roles are passed over."""
        return pairwise(text for text in self.ends if text.role not in without)


class TaggedRequest:
    def __init__(self, request: Request) -> None:
        self._parts = parts = Parts(request)
        entries = [int(message.path.rpartition("[")[2][:-1]) for message in request.messages]
        numbers: dict[object, int] = {}
        self._texts: list[Text] = []
        self._tagged: dict[Place, object] = {}
        for part in filter(parts.is_text, parts):
            if not str(part.value).strip():  # renderers treat a blank text in ways of their own, which a tag would hide
                continue
            key = part.place[:2], part.value  # reasoning may stand under two names
            if key not in numbers:
                numbers[key] = len(self._texts)
                is_listed = part.place[0] in ("messages", "input")
                message = bisect_right(entries, int(part.place[1]) if part.place[1:] else 0) - 1 if is_listed else -1
                role = request.messages[message].role if message >= 0 else "system"
                self._texts.append(Text(path_of(part.place), message, role.replace("developer", "system")))
            self._tagged[part.place] = f"{part.value} Zq{numbers[key]:06}X"

    def through(self, render: Render | None, changes: dict[Place, object] | None = None) -> TaggedPrompt:
        prompt = ""
        with suppress(Unsupported, InputError):
            prompt = render(self._parts.changed(self._tagged | (changes or {}))) if render else ""
        ends = {int(tag[1]): tag.end() for tag in _TAG.finditer(prompt)}
        return TaggedPrompt(prompt, {text: ends[at] for at, text in enumerate(self._texts) if at in ends})


def tags_in(text: str) -> int:
    return len(_TAG.findall(text))


def untagged(text: str) -> str:
    return _TAG.sub("", text)
