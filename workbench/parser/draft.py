"""The message as far as it has been read, and the deltas in which a client could get it."""

from typing import Literal, NamedTuple

from .reading import Call

Kind = Literal["reasoning", "content", "name", "arguments"]


class Delta(NamedTuple):
    """A name starts the next call, and arguments continue it."""

    kind: Kind
    text: str
    id: str | None = None  # with a name: the id that the model wrote before the arguments


class Draft:
    def __init__(self) -> None:
        self.deltas: list[Delta] = []
        self.certain: int | None = None  # how many deltas came before the first doubt
        self.calls: list[Call | None] = []  # None until a call is read to its end
        self.call: int | None = None  # the one that is being read, of which the rest is true
        self.name = ""
        self.id: str | None = None
        self.arguments: list[str] = []  # pieces of JSON
        self.is_complete = False  # no further argument can follow
        self._is_sending = False

    def hold(self) -> None:
        """What follows may be read otherwise once the whole output is known."""
        if self.certain is None:
            self.certain = len(self.deltas)

    def text(self, kind: Kind) -> str:
        return "".join(delta.text for delta in self.deltas if delta.kind == kind)

    def begin_call(self) -> None:
        self.call = len(self.calls)
        self.calls.append(None)

    def write(self, json: str) -> None:
        self.arguments.append(json)
        if self._is_sending:
            self.deltas.append(Delta("arguments", json))

    def announce(self) -> None:
        """Start to send the call. A name alone is too little, as prose may follow a marker too."""
        if self.name and not self._is_sending:
            self._is_sending = True
            self.deltas += [Delta("name", self.name, self.id), Delta("arguments", "".join(self.arguments))]

    def end_call(self) -> None:
        """Only now do the arguments become valid JSON, so that no client can run a call that breaks."""
        self.write("}" if self.arguments else "{}")
        self.announce()
        self.calls[-1] = Call(self.name, "".join(self.arguments), self.id)
        self.drop_call()

    def drop_call(self) -> None:
        self.call, self.name, self.id, self.arguments = None, "", None, []
        self.is_complete = self._is_sending = False
