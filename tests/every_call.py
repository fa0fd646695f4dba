"""A program that calls every public name. It is only type-checked, never run."""

from pathlib import Path
from typing import assert_type

import workbench as wb

ID = "glm/glm47--one-call"

runs = wb.load_runs("runs", fixtures="public") + wb.run(["ollama", "vllm"], family="glm", hub="hub", jobs=1)
failures: int = len(runs["ollama"].cases.query("status == 'fail'"))
model = wb.model("tune.jinja")
fixtures = wb.load_fixtures(model=model)
assert_type(fixtures[0].request.thinking, bool | None)
problems: list[str] = wb.validate("my-fixtures").problems
skipped: dict[str, str] = wb.build_fixtures("models/tune", "my-fixtures").skipped

with wb.engine("vllm", tool_parser="glm47", inside=True) as vllm:
    case = vllm.replay(fixtures[0], strategies=["one"])
messages: list[str] = [finding.message for finding in wb.explain(ID, "ollama").findings]
assert_type(wb.save_fixture(case, "mine").id, str)
assert_type(wb.report(runs, out="reports"), Path)
installed: list[str] = [listing.name for listing in wb.list_engines() if listing.installed]
removed: list[str] = wb.remove_engine("ollama@0.17.7")

wb.stepper(runs, ID, engine="ollama", beside="vllm")
wb.explorer(runs, harm="wrong-call")
wb.playground(case)
wb.matrix(runs)
wb.endpoints(runs)
wb.compare(runs["ollama@0.17.7"], runs["ollama"])
wb.token_chart(case)
wb.fault_chart(runs)

wb.sweep(ID, "vllm")
tokens: list[str] = wb.shrink(ID, "ollama", seconds=10).tokens
markdown: str = wb.bug_report(ID, "vllm", test="test_it.py").markdown
wrong: str | None = wb.retest("test_it.py", "vllm", source="vllm")["streaming"]
wb.bisect(ID, "ollama", "0.17.7..0.24.0")
wb.hunt("vllm", family="glm", seconds=5)
wb.cost("sglang", longest=1000)
assert_type(wb.check(model, "vllm", request="request.json").harms_calls, bool)
wb.fit(model, "vllm")
wb.fit_output("<tool_call>f</tool_call>")
wb.make_parser(model, "parser", "vllm")

wb.prompt("request.json", "ollama")
wb.paste_box()
with wb.serve("ollama", model=model, say=[wb.Said("Hello")]) as server:
    wb.probe(server.url, "any")
try:
    verdict: str = wb.replay_capture(wb.doctor("stream.sse"), "ollama").verdict
except wb.WorkbenchError as error:
    status: int = error.exit_status
