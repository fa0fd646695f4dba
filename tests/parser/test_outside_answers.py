"""Our parser against answers that we did not write. Run this file as a script to list those that differ.

The answers are the public corpus, and the parser tests in the source packages of vLLM, llama.cpp (inside
llama-cpp-python) and mlx-lm. Ollama's are added if `WORKBENCH_TEST_OLLAMA_SOURCE` names a checkout. SGLang publishes no
source package, and that of transformers has no parser tests. The tests are read, and never run.

These rules were fixed before the parser first saw an answer, but for the one on where the prompt ends. No answer is
left out because we disagree with it.

Taken:
- Every case that can be read, malformed input too, of a parser whose format we ship. The same input counts once in
  each source. A stop token at its end is removed, as a server removes it.
- Only finished outputs of a plain request. That leaves out the middle of a stream, a prefilled turn, a forced
  `tool_choice`, a response schema, template options other than thinking, and tests that their authors skip.
- Where a parser gets only the inside of a call, the markers around it are put back. An error means no call.
- The output starts where the shipped template ends its prompt. vLLM's tests of Muse and Inkling start a header earlier
  or later, so that header is taken off or put back.
- Where a test gives no tools, each word of its text and each expected name is a tool without a schema. llama.cpp's
  tests state their whole request, so there none means none.
- Reasoning is open if the model's prompt opens it, with thinking as the test sets it. vLLM's tests have no prompt, so
  there it is closed for a parser of calls alone, and where the text opens it itself.

Agreement is with all that the test states:
- Names and arguments are equal as JSON values. An argument that is not stated is not compared.
- Content and reasoning are equal apart from whitespace at their edges, and none is the same as empty.
- A parser of calls alone leaves reasoning in its content, and the reverse. Its content is not compared where the text
  holds the other's markers.
"""

import json
import os
import re
from collections import Counter

import pytest
from outside_answers import distinct, llama_cpp_answers, mlx_lm_answers, ollama_answers, public_answers, vllm_answers
from static_reading import LENGTH

from workbench.corpus.fixture_files import load_fixtures
from workbench.formats.read import read
from workbench.parser.stream import parse

# The fewest answers that each source must give, so that a reader that goes blind is noticed.
FEWEST = {"public": 450, "vllm": 550, "llama.cpp": 300, "mlx-lm": 80, "ollama": 280}
ABSENT = "<absent>"


def all_answers(fixtures):
    sources = [public_answers(fixtures), vllm_answers(), llama_cpp_answers(), mlx_lm_answers()]
    if checkout := os.environ.get("WORKBENCH_TEST_OLLAMA_SOURCE"):
        sources.append(ollama_answers(checkout))
    return [answer for source in sources for answer in distinct(source)]


def our_parse(answer):
    tools = answer.tools
    if tools is None:
        names = [value for path, value in answer.claims if path[2:] == ("name",)]
        tools = dict.fromkeys([*names, *re.findall(r"\w+", answer.raw), *re.findall(r"[\w.-]+", answer.raw)])
    message = parse(answer.raw, answer.model.format, answer.model.markers, tools, answer.in_reasoning)
    calls = [{"name": call.name, "arguments": json.loads(call.arguments)} for call in message.calls]
    return {"reasoning": message.reasoning, "content": message.content, "calls": calls, "called": bool(calls)}


def part_of(value, path):
    try:
        for step in path:
            value = len(value) if step is LENGTH else step[0] in value if isinstance(step, tuple) else value[step]
    except (LookupError, TypeError):
        return ABSENT
    return value


def as_json(value):
    """Python takes `True` for 1, and JSON does not."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)


def differences(answer, ours, trim=str.strip):
    found = []
    for path, theirs in answer.stated:
        is_text = path in (("content",), ("reasoning",))
        mine = part_of(ours, path)
        if trim(mine) != trim(theirs or "") if is_text else as_json(mine) != as_json(theirs):
            found.append((path, theirs, mine))
    return found


def is_sound(answer):
    """In the format that the model's template writes. Our reader decides that, so this part flatters it."""
    model = answer.model
    tools = [{"name": name, "parameters": parameters} for name, parameters in (answer.tools or {}).items()]
    prompt = model.format.reasoning_open or "" if answer.in_reasoning else ""
    return read(answer.raw, model, tools, prompt).is_sound


def report(answers):
    """The figures by source, and then each answer that differs."""
    counts, details = {}, []
    for answer in answers:
        ours = our_parse(answer)
        differing = differences(answer, ours)
        for source in (answer.source, "all", "sound output" if is_sound(answer) else "other output"):
            count = counts.setdefault(source, Counter())
            count.update(answers=1, agree=not differing, exact=not differences(answer, ours, trim=str))
        if differing:
            details.append(f"\n{answer.source} {answer.test} ({answer.model.label}, open: {answer.in_reasoning})")
            details.append(f"  input: {answer.raw!r}")
            for path, theirs, mine in differing:
                place = ".".join("count" if step is LENGTH else str(step) for step in path)
                details.append(f"  {place}: theirs {theirs!r}, ours {mine!r}")
    figures = [
        f"{source}: {n['agree']} of {n['answers']} agree ({n['agree'] / n['answers']:.1%}), {n['exact']} exactly"
        for source, n in sorted(counts.items())
    ]
    return "\n".join(figures + details)


@pytest.fixture(scope="module")
def answers(public):
    return all_answers(public.values())


def test_each_source_gives_its_answers(answers):
    counts = Counter(answer.source for answer in answers)
    for source in FEWEST.keys() - (set() if os.environ.get("WORKBENCH_TEST_OLLAMA_SOURCE") else {"ollama"}):
        assert counts[source] >= FEWEST[source], source


def test_the_agreement_does_not_fall(answers):
    """The aim is 95%. `docs/own-parser.md` has the figure, and the kinds of answer that differ."""
    agreeing = sum(not differences(answer, our_parse(answer)) for answer in answers)
    assert agreeing >= 0.84 * len(answers), report(answers)


def test_a_parser_that_returns_all_as_content_agrees_with_few(answers):
    idle = {"reasoning": "", "calls": [], "called": False}
    assert sum(not differences(answer, idle | {"content": answer.raw}) for answer in answers) < 0.2 * len(answers)


if __name__ == "__main__":
    print(report(all_answers(load_fixtures(["public"]))))
