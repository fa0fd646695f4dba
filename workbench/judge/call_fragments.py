"""Following each call through its fragments, and the rules on the ids and indices by which a client joins them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from workbench.judge.checks import not_an_object
from workbench.text import brief
from workbench.trace import Call, CallDelta, Trace

ViolationCode = Literal[
    "index-missing", "index-reused", "index-changed", "id-shared", "id-changed", "id-repeated", "name-repeated"
]


class ProtocolViolation(NamedTuple):
    """A fragment that misleads a client about which call it belongs to."""

    code: ViolationCode
    step: int
    seen: str


@dataclass(eq=False)
class SentCall:
    """A call as the server meant it, which a client that joins by index may not end up with."""

    step: int
    id: str | None = None
    name: str = ""
    fragments: list[tuple[int, str]] = field(default_factory=list)  # of the arguments, each with its step

    @cached_property
    def call(self) -> Call:
        return Call(self.name, "".join(text for _, text in self.fragments), self.id)

    def is_followed_by(self, fragment: CallDelta) -> bool:
        """Whether a fragment with this call's index starts another call."""
        if not fragment.name or not self.name:
            return False
        if fragment.id and fragment.id == self.id:
            return False
        has_new_id = bool(fragment.id and self.id)
        if fragment.name != self.name:
            return has_new_id or bool(self.fragments)
        last = self.fragments[-1][1] if self.fragments else ""
        text = fragment.arguments or ""
        if has_new_id:
            return last.rstrip().endswith("}") and text.lstrip()[:1] in ("", "{")
        if why_unusable(last) or why_unusable(text):
            return False
        is_sent_again = text.startswith(self.fragments[0][1][:-1])
        return not is_sent_again


def why_unusable(arguments: str | None) -> str | None:
    problem = not_an_object(Call("", arguments))
    return problem and f"{problem}: {brief(arguments)}"


def follow_calls(trace: Trace, has_gaps: bool = False) -> tuple[list[SentCall], list[ProtocolViolation]]:
    """With `has_gaps`, parts of the stream are missing, so an index that skips ahead proves nothing."""
    follower = _Follower(has_gaps)
    for step, fragment in _fragments(trace):
        follower.take(step, fragment)
    return follower.calls, list(follower.violations.values())


def _fragments(trace: Trace) -> Iterator[tuple[int, CallDelta]]:
    for number, step in enumerate(trace.steps):
        for delta in step.deltas:
            for fragment in delta.calls:
                yield number, fragment


class _Follower:
    def __init__(self, has_gaps: bool) -> None:
        self.calls: list[SentCall] = []
        # The first of each code for each call.
        self.violations: dict[tuple[ViolationCode, int | None], ProtocolViolation] = {}
        self._by_index: dict[int | None, SentCall] = {}
        self._by_id: dict[str | None, SentCall] = {}
        self._has_gaps, self._step = has_gaps, 0

    def take(self, step: int, fragment: CallDelta) -> None:
        self._step = step
        call = self._call_of(fragment)
        if fragment.index is None:
            violation = ProtocolViolation("index-missing", step, "A fragment of a call has no index")
            self.violations.setdefault((violation.code, None), violation)
        if fragment.id and call.id == fragment.id:
            self._see("id-repeated", "The id comes again, and clients that join every string will double it")
        elif fragment.id and call.id:
            self._see("id-changed", f"The id of one call changes from {brief(call.id)} to {brief(fragment.id)}")
        if fragment.name and fragment.name == call.name:
            self._see("name-repeated", f"The name comes again, and clients that join it get {brief(call.name * 2)}")
        elif fragment.name:
            call.name += fragment.name
        if fragment.id and not call.id:
            call.id = fragment.id
        if fragment.arguments:
            call.fragments.append((step, fragment.arguments))
        self._by_index[fragment.index] = call
        if call.id:
            self._by_id[call.id] = call

    def _call_of(self, fragment: CallDelta) -> SentCall:
        index, with_its_id = fragment.index, self._by_id.get(fragment.id)
        call = self._by_index.get(index)
        if with_its_id and (index is None or not fragment.name):
            call = with_its_id
        if index is None and call is None and self.calls:
            call = self.calls[-1]
        if index is not None and call and index not in self._by_index:
            self._see("index-changed", f"Fragments of the call {brief(fragment.id)} come under several indexes")
        if call and not call.is_followed_by(fragment):
            return call

        count = len(self.calls)
        if index is not None and call:
            seen = f"A second call has index {index}, so a client that joins by index merges two calls"
            self._see("index-reused", seen)
        elif index is not None and not 0 <= index <= count and not self._has_gaps:
            self._see("index-missing", f"A call has index {index}, and none before it has index {count}")
        self.calls.append(SentCall(self._step))
        if with_its_id:
            self._see("id-shared", f"Two calls have the id {brief(fragment.id)}, so their replies cannot be told apart")
        return self.calls[-1]

    def _see(self, code: ViolationCode, seen: str) -> None:
        self.violations.setdefault((code, len(self.calls)), ProtocolViolation(code, self._step, seen))
