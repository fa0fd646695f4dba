"""How `doctor` scales with the size of a capture, and whether it raises false alarms on real engines' streams.

python benchmarks/captures.py speed
python benchmarks/captures.py alarms ollama llamacpp vllm sglang [--fixtures public] [--hub DIR]
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.diagnosis.doctor import doctor
from workbench.errors import InputError
from workbench.runs.live import LiveEngine
from workbench.runs.replay import prepare, replay_case
from workbench.trace import Call, Json, Parse
from workbench.wire.protocols import PATHS
from workbench.wire.translate import body_for

LINEAR = 2.0  # at most this many times the cost per byte at a tenth of the size


def frame(delta: Json, finish: str | None = None) -> str:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "glm-5"}
    return f"data: {json.dumps(head | {'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n"


def call_stream(length: int, piece: int) -> str:
    text = json.dumps({"text": "tide {x}\n" * (length // 10)})
    first = {"index": 0, "id": "call_a1b2c3", "function": {"name": "save", "arguments": ""}}
    rest = ({"index": 0, "function": {"arguments": text[at : at + piece]}} for at in range(0, len(text), piece))
    return "".join(frame({"tool_calls": [call]}) for call in (first, *rest)) + frame({}, "tool_calls")


def repeated(text: str) -> Callable[[int], str]:
    return lambda size: text * (size // len(text))


SHAPES: dict[str, tuple[int, Callable[[int], str]]] = {
    "one stream": (50_000_000, repeated(frame({"content": "tide "}))),
    "many responses": (50_000_000, repeated(call_stream(200, 4) + "data: [DONE]\n\n")),
    "corrupt frames": (50_000_000, repeated(frame({"content": "tide "})[:-30] + "\n\n")),
    "logged chunks": (50_000_000, repeated(frame({"content": "tide "}).replace("data:", "12:00:01 DEBUG chunk"))),
    "a log with one error": (50_000_000, lambda size: repeated("12:00:01 INFO all is well\n")(size) + "Error: no"),
    "a stream with a key": (
        50_000_000,
        lambda size: "x-api-key: a1b2c3d4e5\n" + repeated(frame({"content": "a"}))(size),
    ),
    "argument, 4 characters a chunk": (600_000, lambda size: call_stream(size, 4)),
    "argument, one chunk": (600_000, lambda size: call_stream(size, size * 2)),
    "argument, hard-wrapped": (600_000, lambda size: call_stream(size, size * 2).replace("tide", "ti\nde")),
}


def seconds(text: str) -> float:
    start = time.process_time()
    try:
        doctor(text)
    except InputError as error:
        print(f"  {error}")
    return time.process_time() - start


def speed() -> bool:
    ratios = []
    for name, (size, build) in SHAPES.items():
        small, large = build(size // 10), build(size)
        tenth, whole = min(seconds(small) for _ in range(2)), seconds(large)
        ratios.append(whole / len(large) / (tenth / len(small)))
        print(
            f"{name}: {len(large) / 1e6:.1f} MB in {whole:.2f} s, {ratios[-1]:.2f} times the cost per byte of a tenth"
        )
    for name, text in (("too large", " " * (129 << 20)), ("too deep", 'data: {"a": ' + "[" * 50_000_000)):
        print(f"{name}: refused in {seconds(text):.2f} s")
    return max(ratios) <= LINEAR


def real_streams(live: LiveEngine, fixtures: Sequence[Fixture]) -> Iterator[tuple[Fixture, list[Json]]]:
    """The chunks that the engine streams for each passing fixture with an expected parse."""
    work = [(each, tokenize(each, live.engine.settings.hub)) for each in fixtures if each.expected]
    prepare(live.engine, work)
    for fixture, tokens in sorted(work, key=lambda entry: entry[0].model.repo):
        if replay_case(live.engine, fixture, ["token"], tokens).status != "pass":
            continue
        script = script_for(fixture, tokens)
        body = body_for(script.request, "chat") | {"model": fixture.model.repo, "stream": True}
        response = live.engine.exchange(script, PATHS["chat"], json.dumps(body).encode(), "token")
        lines = b"".join(response.chunks).decode().split("\n")
        yield fixture, [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data: {")]


def assembled_by_sdk(chunks: list[Json]) -> Parse:
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(ChatCompletionChunk.construct(**chunk))
    message = state.current_completion_snapshot.choices[0].message.to_dict(warnings=False)
    calls = message.get("tool_calls") or ()
    return Parse(
        message.get("content") or None,
        message.get("reasoning_content") or message.get("reasoning") or None,
        tuple(Call(call["function"]["name"], call["function"]["arguments"], call["id"]) for call in calls),
    )


def complaints(fixture: Fixture, chunks: list[Json]) -> list[str]:
    request = {"model": fixture.model.repo, "messages": [{"role": "user", "content": "Go."}], "tools": fixture.tools}
    diagnosis = doctor(request, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks))
    found = [f"{each.code}: {each.seen}" for each in diagnosis.findings if each.severity != "note"]
    same = diagnosis.parse == diagnosis.captures[0].trace.parse == assembled_by_sdk(chunks)
    return found + ([] if same else ["sdk-differs"])


def alarms(engines: list[str], sources: list[str], hub: str | None) -> bool:
    fixtures, clean = load_fixtures(sources), True
    for name in engines:
        counts: Counter[str] = Counter()
        with LiveEngine(name, hub=hub) as live:
            for fixture, chunks in real_streams(live, fixtures):
                found = complaints(fixture, chunks)
                counts.update(["streams", *{line.partition(":")[0] for line in found}])
                clean &= not found
                for line in found:
                    print(f"  {fixture.id}: {line!a}", flush=True)
            print(f"{live.name}: {dict(counts)}", flush=True)
    return clean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "alarms"])
    parser.add_argument("engines", nargs="*")
    parser.add_argument("--fixtures", action="append", default=[])
    parser.add_argument("--hub")
    given = parser.parse_args()
    sys.exit(not (speed() if given.what == "speed" else alarms(given.engines, given.fixtures, given.hub)))
