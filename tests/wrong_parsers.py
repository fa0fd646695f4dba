"""A right parser of Qwen3's JSON calls, and parsers that are each wrong in one way."""

import json
import re

MODEL = "Qwen/Qwen3-4B-Instruct-2507"
OPEN, CLOSE = "<tool_call>", "</tool_call>"


class Right:
    """Waits for the whole output."""

    def __init__(self):
        self.text = ""

    def feed(self, text):
        self.text += text

    def finish(self):
        content, found, rest = self.text.partition(OPEN)
        yield self.content(content.rstrip() if found else content)
        while found:
            try:
                call, after = self.decode(rest.lstrip())
            except ValueError:
                after = ""
            if not after.lstrip().startswith(CLOSE):
                yield self.unreadable(OPEN + rest)
                return
            yield self.call(call["name"], self.value(call["arguments"]))
            between, found, rest = after.lstrip().removeprefix(CLOSE).partition(OPEN)
            yield between.strip()

    def unreadable(self, text):
        return text

    def decode(self, text):
        call, end = json.JSONDecoder().raw_decode(text)
        return call, text[end:]

    def content(self, text):
        return text

    def call(self, name, arguments):
        return {"name": name, "arguments": arguments}

    def value(self, value):
        if isinstance(value, dict):
            return {key: self.value(part) for key, part in value.items()}
        return list(map(self.value, value)) if isinstance(value, list) else self.leaf(value)

    def leaf(self, value):
        return value


class StripsValues(Right):
    def leaf(self, value):
        return value.strip() if isinstance(value, str) else value


class GuessesTypes(Right):
    def leaf(self, value):
        return {"true": True, "null": None, "1": 1}.get(value, value) if isinstance(value, str) else value


class RoundsIntegers(Right):
    def leaf(self, value):
        return int(float(value)) if type(value) is int else value


class OnlyAscii(Right):
    def leaf(self, value):
        return value.encode("ascii", "ignore").decode() if isinstance(value, str) else value


class EndsAtFirstCloser(Right):
    def decode(self, text):
        body, closer, rest = text.partition(CLOSE)
        return json.loads(body), closer + rest


class CountsBraces(Right):
    def decode(self, text):
        call, rest = super().decode(text)
        body = text.removesuffix(rest)
        if body.count("{") != body.count("}"):
            raise ValueError
        return call, rest


class WantsPlainNames(Right):
    def call(self, name, arguments):
        return super().call(name, arguments) if re.fullmatch(r"\w+", name) else None


class WantsArguments(Right):
    def call(self, name, arguments):
        return super().call(name, arguments) if arguments else None


class KeepsOneCall(Right):
    def finish(self):
        return list(super().finish())[:2]


class NeverFlushes(Right):
    def content(self, text):
        starts = (OPEN[:end] for end in range(len(OPEN), 0, -1))
        return text.removesuffix(next((start for start in starts if text.endswith(start)), ""))


class LosesTextBesideOpener(Right):
    """Only in a delta that has text, the opener, and no closer."""

    def feed(self, text):
        self.text += text[text.index(OPEN) :] if OPEN in text and CLOSE not in text else text


class ClosesCutCalls(Right):
    def finish(self):
        if self.text.count(OPEN) > self.text.count(CLOSE):
            self.text += '"}}' * (not self.text.rstrip().endswith("}")) + CLOSE
        return super().finish()


# The end of the cause that a hunt must name, and what its smallest case must hold.
PLANTED = {
    StripsValues: ("dropped from an argument.", '{"a": "\\n"}'),
    GuessesTypes: ("type or precision.", '{"a": "null"}'),
    RoundsIntegers: ("type or precision.", '{"a": 9007199254740993}'),
    OnlyAscii: ("dropped from an argument.", '{"a": "中"}'),
    EndsAtFirstCloser: ("call is lost.", '{"a": "</tool_call>"}'),
    CountsBraces: ("call is lost.", '{"a": "}"}'),
    WantsPlainNames: ("call is lost.", '"name": "a:b"'),
    WantsArguments: ("call is lost.", '"arguments": {}'),
    KeepsOneCall: ("call is lost.", "</tool_call>\n<tool_call>"),
    NeverFlushes: ("dropped from the content.", "<"),
    LosesTextBesideOpener: ("only with multi-token deltas.", "a\n<tool_call>"),
}


class Linear:
    """Sends the output on as it comes, and looks at each character once."""

    def __init__(self):
        self.calling = False

    def scan(self, text):
        for char in text:
            self.calling |= char == "{"

    def feed(self, text):
        self.scan(text)
        return text

    def finish(self):
        pass


class Quadratic(Right):
    """Looks through all of an open call again at each token."""

    calling = False
    scan = Linear.scan

    def feed(self, text):
        self.text += text
        self.scan(self.text if self.text.startswith(OPEN) else text)
