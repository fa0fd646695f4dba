import runpy
from pathlib import Path

import pytest

from workbench.corpus.fixture_files import load_fixtures
from workbench.runs.live import LiveEngine

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "captures.py"))


@pytest.mark.parametrize("engine", ["ollama", "llamacpp", "vllm", "sglang"])
def test_real_streams_raise_no_alarm_and_assemble_as_in_the_sdk(engine):
    names = ("two-calls", "no-arguments", "reasoned-call", "split-characters")
    with LiveEngine(engine) as live:
        streams = list(BENCHMARK["real_streams"](live, load_fixtures([], [], [f"glm/glm47--{name}" for name in names])))
    assert len({fixture.id for fixture, _ in streams}) >= 2
    assert [BENCHMARK["complaints"](fixture, chunks) for fixture, chunks in streams] == [[]] * len(streams)
    fixture, chunks = streams[0]
    assert BENCHMARK["complaints"](fixture, chunks[:-1])[0].startswith("stream-cut")
