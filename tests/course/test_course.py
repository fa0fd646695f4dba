# ruff: noqa: E501
"""The lessons: they run, their exercises grade rightly, and what they say of results is true."""

import ast
import json
import re
from functools import cache
from types import SimpleNamespace

import pytest

import workbench as wb
from workbench import course
from workbench.corpus.record import to_record
from workbench.course import examples
from workbench.errors import InputError
from workbench.files import bundled
from workbench.views import notebooks
from workbench.views.html import page as html_page
from workbench.views.stepper import Stepper

LESSONS = dict(enumerate(sorted((bundled("notebooks") / "pitfalls").glob("*.ipynb")), 1))
each_lesson = pytest.mark.parametrize("number", range(1, 12))


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr("workbench.corpus.tokens.hub_vocabulary", lambda *pin: pytest.fail(f"asked the Hub for {pin}"))


def sources(number, kind):
    cells = json.loads(LESSONS[number].read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == kind]


def prose(number):
    return "\n".join(sources(number, "markdown"))


def solution(number):
    [code] = re.findall(r"<summary><b>Solution</b></summary>\s*```python\n(.*?)```", prose(number), re.DOTALL)
    return code


def run_cell(source, names):
    """The value of the cell's last line."""
    body = ast.parse(source).body
    last = body.pop().value if isinstance(body[-1], ast.Expr) else ast.Constant(None, lineno=1, col_offset=0)
    exec(compile(ast.Module(body, []), "<cell>", "exec"), names)
    return eval(compile(ast.Expression(last), "<cell>", "eval"), names)


@cache
def taken(number):
    """A lesson run in this process: its names, and its steppers."""
    names, shown = {"__name__": "lesson"}, []
    for source in sources(number, "code")[:-1]:
        if isinstance(value := run_cell(source, names), Stepper):
            shown.append(value)
    return names, shown


def response_in(stepper):
    case, strategy = stepper.case, stepper.strategy
    response = case.responses[strategy]
    return SimpleNamespace(
        case=case,
        parse=response.parse,
        faults=[(found.kind, found.text) for found in response.findings if not found.soft],
        finish=response.trace.finish_reason,
        beside=case.responses.get(stepper.beside.partition(" ")[2]),
    )


def steppers(number, *sentences):
    """What a lesson shows. `sentences` are those of its text that the test is about, so that both change together."""
    assert [sentence for sentence in sentences if sentence not in prose(number)] == []
    return [response_in(stepper) for stepper in taken(number)[1] if stepper.case]


def arguments(parse):
    return [json.loads(call.arguments) for call in parse.tool_calls]


def is_right(response):
    return all(found.soft for found in response.findings)


@each_lesson
def test_papermill_runs_the_lesson_and_its_starter_fails_and_its_solution_passes(number, tmp_path, monkeypatch):
    book = json.loads(LESSONS[number].read_text(encoding="utf-8"))
    [starter] = [cell for cell in book["cells"] if "exercise" in cell["metadata"].get("tags", ())]
    assert not any(cell.get("outputs") for cell in book["cells"])
    book["cells"].append(starter | {"id": "solved", "source": solution(number)})
    (tmp_path / "lesson.ipynb").write_text(json.dumps(book))
    monkeypatch.setattr(notebooks, "bundled", lambda name: tmp_path)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))

    cells = notebooks.execute("lesson.ipynb", {}, tmp_path).cells

    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    (verdict, evidence, *_), (solved,) = (cell.outputs for cell in cells if "exercise" in cell.metadata.tags)
    assert "Not yet" in verdict.data["text/html"]
    if number == 9:
        assert "The model never sees" in evidence.data["text/html"]
    else:
        assert "application/vnd.jupyter.widget-view+json" in evidence.data
    assert re.search(r"Passed: (\d+) of \1 ", solved.data["text/html"])
    assert [path.name for path in tmp_path.iterdir()] == ["lesson.ipynb"]  # nothing was installed or fetched


@each_lesson
def test_a_lesson_links_to_the_next(number):
    links = [LESSONS[number].parent / link for link in re.findall(r"\]\((.*?\.ipynb)\)", prose(number))]
    assert links and all(link.exists() for link in links)
    assert number == len(LESSONS) or links == [LESSONS[number + 1]]


KEEPING_ALL = """
    def finish(self):
        yield self.calls.partition("<tool_call>")[0]
        yield from super().finish()
"""
KEEPING_CALLS = "\n    kept = ()\n    def finish(self):\n        return self.kept\ncourse"
UNLESS_BROKEN = """
    replies = []
    if not all(call["function"]["arguments"].endswith("}") for call in calls.values()):
        return []
"""
AS_AN_OBJECT = """
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        replies.append"""
HOLD = "next(at for at in range(len(before) + 1) if MARKER.startswith(before[at:]))"
DECODE = "call, end = json.JSONDecoder().raw_decode(rest)"
FINISHED = "return re.findall(finished, self.text, re.DOTALL)"
# The lesson, a change to its solution, and the first case that must then fail. A change is pairs of old and new text.
WRONG_ANSWERS = [
    (1, ["yield before", "yield before[:0] if marker else before"], "text-with-call"),
    (1, ["yield before", "yield before.strip()"], "text-with-call"),
    (1, ['partition("<tool_call>")', 'partition("<")'], "angle-in-text"),
    (1, ["= marker + after", "= marker"], "text-with-call"),
    (1, ["if self.calls:", "if True:", "\n\n\n", KEEPING_ALL], "text-with-call"),
    (2, ["yield self.held", "pass"], "answer-ends-in-angle"),
    (2, ["MARKER.startswith(before[at:])", "True"], "text-with-call"),
    (2, ["MARKER.startswith(before[at:])", "before[at:] in ('<', '')"], "text-with-call"),
    (2, [HOLD, "len(before.partition('<')[0])"], "false-alarm"),
    (2, [HOLD, "before.rfind('<') if '<' in before else cut"], "false-alarm"),
    (2, [HOLD, "max(len(before) - len(MARKER), 0)"], "text-with-call"),
    (2, ["MARKER.startswith(before[at:])", "before[at:] in ('', '<') or before[at:].startswith('<｜')"], "longer-false-alarm"),
    (2, ["yield self.held ", "yield self.held[:1] "], "ends-in-more-of-the-marker"),
    (3, [DECODE, r"end = re.search(r'</tool_call>\s*(<tool_call>|$)', rest).start(); call = json.loads(rest[:end])"], "a-whole-call-in-a-value"),
    (3, ["rest = rest[end:]", "rest = ''"], "two-calls"),
    (3, ["rest = rest[end:]", "pass"], "call-markers-in-value"),
    (3, [DECODE, "end = rest.index('}}') + 2; call = json.loads(rest[:end])"], "unbalanced-braces"),
    (3, [DECODE, "end = re.search(r'}\\s*</tool_call>', rest).start() + 1; call = json.loads(rest[:end])"], "marker-after-braces"),
    (3, ["rest = self.calls", "rest = self.calls.replace('</tool_call>', '')"], "call-markers-in-value"),
    (4, ['removeprefix("\\n").removesuffix("\\n")', 'strip("\\n")'], "trailing-newline"),
    (4, ['.removeprefix("\\n").removesuffix("\\n")', ""], "indented-code"),
    (4, ['removesuffix("\\n")', "rstrip()"], "trailing-newline"),
    (4, ['removeprefix("\\n")', 'lstrip("\\n")'], "blank-lines-around"),
    (4, ['removesuffix("\\n")', 'removesuffix("\\n").replace("\\r\\n", "\\n")'], "crlf"),
    (5, [' and "null" in types', ""], "null-as-string"),
    (5, ['text if "string" in types else json.loads(text)', "text"], "numbers-and-booleans"),
    (5, ['"string" in types', 'schema.get("type") == "string"'], "any-of-types"),
    (5, ['"null" in types', '"null" in schema.get("type", ())'], "null-in-any-of"),
    (5, ["json.loads(text)", "json.loads(text, parse_int=lambda digits: int(float(digits)))"], "big-integer"),
    (5, ["return text if", "return text.strip('\"') if"], "quoted-string"),
    (5, ["return text if", "return text.strip() if"], "spaces-around"),
    (5, ['text == "null"', 'text in ("null", "None")'], "word-for-nothing"),
    (5, ['text == "null"', 'text.lower() == "null"'], "null-in-capitals"),
    (5, ['"string" in types', 'types[0] == "string"'], "type-is-null-or-string"),
    (5, ['"string" in types', '"string" in (types[:1] if "anyOf" in schema else types)'], "any-of-null-or-string"),
    (5, ['"null" in types', 'types[-1] == "null"'], "null-is-listed-first"),
    (5, ['"string" in types', '[each for each in types if each != "null"][0] == "string"'], "type-is-integer-or-string"),
    (5, ["json.loads(text)", 'text == "true" if types[0] == "boolean" else json.loads(text)'], "type-is-boolean-or-integer"),
    (6, ["\\n</tool_call>", ""], "cut-before-end"),
    (6, ["return ", "return [] if not self.text.endswith('</tool_call>') else "], "cut-in-second-call"),
    (6, ["return ", "assert '</tool_call>' in self.text or '<' not in self.text; return "], "cut-in-value"),
    (6, [FINISHED, "return super().calls()[: None if self.text.endswith('</tool_call>') else -1]"], "cut-before-second-name"),
    (6, [FINISHED, "return []"], "one-call"),
    (7, ["self.decoder.decode(chunk)", "chunk.decode(errors='ignore')"], "split-characters-in-answer"),
    (7, ["while self.buffer", "for _ in range(2)"], "two-calls"),
    (7, ["while self.buffer", "for _ in range(9)"], "eight-calls"),
    (7, ["yield json.loads(body)", "self.kept += (json.loads(body),)", "\n\n\ncourse", KEEPING_CALLS], "one-call"),
    (7, ["yield text", "self.kept += (text,)", "\n\n\ncourse", KEEPING_CALLS], "split-characters-in-answer"),
    (8, ['== "length"', '== "never"'], "cut-in-value"),
    (8, ['== "length"', '== "length" and not calls', "    replies = []\n", UNLESS_BROKEN], "cut-with-valid-json"),
    (8, ["in calls.values():", "in calls.values() if choice['finish_reason'] == 'tool_calls' else ():"], "calls-that-end-in-stop"),
    (8, ['("content", "reasoning_content")', '("content",)'], "reasoning-text-and-calls"),
    (8, ['("content", "reasoning_content")', '("reasoning_content",)'], "reasoning-text-and-calls"),
    (8, ['.get("tool_calls", [])', '.get("tool_calls", [])[:1]'], "all-in-one-chunk"),
    (8, ['== "length"', '== "length" and calls'], "cut-in-answer"),
    (8, ['== "length"', '== "length" and (calls or message["content"])'], "cut-in-reasoning"),
    (8, ["        for field in (", "        if choice['finish_reason']: break\n        for field in ("], "calls-that-end-in-stop"),
    (8, ["for part in ", "for part in [] if 'content' in choice['delta'] else "], "all-in-one-chunk"),
    (8, ["[message, *replies]", "[message if calls else message | {'reasoning_content': None}, *replies]"], "reasoned-answer"),
    (8, ['part["index"]', "0"], "two-calls"),
    (8, ['part["index"]', 'len(calls) - ("id" not in part)'], "interleaved-calls"),
    (8, ['"role": "tool"', '"role": "user"'], "two-calls"),
    (8, ['"content": result', '"content": "done"'], "two-calls"),
    (8, ['"type": "function", ', ""], "two-calls"),
    (8, ["result = run_tool", "result = max"], "two-calls"),
    (8, ['json.loads(call["function"]["arguments"])', 'call["function"]["arguments"]'], "two-calls"),
    (8, ["        replies.append", AS_AN_OBJECT], "two-calls"),
    (8, ["[message, *replies]", "[message, *replies, *replies]"], "two-calls"),
    (8, ["[message, *replies]", "[]"], "two-calls"),
    (8, ["[message, *replies]", "message"], "two-calls"),
    (8, ["[message, *replies]", "[message | {'tool_calls': calls.values()}]"], "two-calls"),
    (8, ["[message, *replies]", "[message | {'tool_calls': calls}, *replies]"], "two-calls"),
    (8, ["[message, *replies]", "replies"], "two-calls"),
    (9, ["return function", "return super().tool(function)"], "the-example"),
    (9, ["return function", "return function if 'uniqueItems' not in str(function) else super().tool(function)"], "other-keywords"),
    (9, ["return function", "return json.loads(json.dumps(function), object_hook=lambda o: {k: v for k, v in o.items() if v})"], "zero-and-false"),
    (9, ["json.loads(text)", "json.loads(text, parse_int=str)"], "the-example"),
    (9, ["json.loads(text)", "json.loads(text, parse_float=lambda digits: int(float(digits)))"], "decimals"),
    (9, ["super().texts(message)", "[text.strip() for text in super().texts(message)]"], "an-indented-result"),
    (9, ["<think>{thought}</think>", "{thought}"], "the-example"),
    (9, ["MyRenderer())", "json.dumps)"], "the-example"),
    (9, ["MyRenderer())", "lambda body: course.template(request))"], "other-keywords"),
    (9, ["MyRenderer())", "lambda body: None)"], "the-example"),
    (9, ["MyRenderer())", "course.template)"], "the-example"),
    (9, ["MyRenderer())", "lambda body: course.template(body))"], "the-example"),
    (9, ["if thought else", "if message['role'] == 'assistant' else"], "more-turns-and-tools"),
    (9, ["return function", "return {key: function[key] for key in ('name', 'description', 'parameters')}"], "more-turns-and-tools"),
    (10, ["strict=False", "strict=True"], "malformed-raw-newline"),
    (10, ["strict=False", "strict='</tool_call>' not in block"], "two-slips"),
    (10, ["yield block", "yield body"], "malformed-empty-envelope"),
    (10, ["yield block", "yield 'That call failed.'"], "malformed-last-brace"),
    (11, ['text.removeprefix("\\n").', 'text.lstrip("\\n").'], "thought-starts-with-a-blank-line"),
    (11, [').removesuffix("\\n")', ').rstrip("\\n")'], "thought-ends-in-a-blank-line"),
    (11, ['removeprefix("\\n\\n")', 'lstrip("\\n")'], "answer-starts-with-a-blank-line"),
    (11, [" if has_calls else text", ""], "answer-ends-in-a-newline"),
    (11, ['text.removeprefix("\\n").removesuffix("\\n")', "text.strip()"], "thought-ends-in-a-space"),
    (11, ['text.removeprefix("\\n\\n")', "text.lstrip()"], "indented-answer"),
]  # fmt: skip


OTHER_RIGHT_ANSWERS = [
    (1, ["yield before", "return {'content': before.rstrip() if marker else before}"]),
    (2, [HOLD, "cut - max(size for size in range(len(MARKER)) if before.endswith(MARKER[:size]))"]),
    (3, [DECODE, "end = rest.index('\\n</tool_call>'); call = json.loads(rest[:end])"]),
    (4, ['.removeprefix("\\n").removesuffix("\\n")', "[1:-1]"]),
    (5, ["json.loads(text)", "float(text) if types == ['number'] else json.loads(text)"]),
    (6, [FINISHED, "return super().calls()[: self.text.count('</tool_call>')]"]),
    (7, ["yield text", "yield from text"]),
    (8, ['run_tool(call["function"]["name"], ', 'run_tool(name=call["function"]["name"], arguments=']),
    (8, ["[message, *replies]", "[message | {'content': message['content'] or None}, *reversed(replies)]"]),
    (9, ["return function", "return function | {'parameters': super().tool(function)['parameters'] | function['parameters']}"]),
    (9, ["return function", "return json.loads(json.dumps(function, sort_keys=True))"]),
    (9, ["MyRenderer())", "MyRenderer)"]),
    (10, ["body, strict=False", r"body.strip().replace('\n', '\\n')"]),
    (11, ['.removeprefix("\\n").removesuffix("\\n")', "[1:-1]"]),
]  # fmt: skip


def graded(number, change):
    answer = solution(number)
    for old, new in zip(change[::2], change[1::2], strict=True):
        assert old in answer
        answer = answer.replace(old, new)
    return run_cell(answer, dict(taken(number)[0]))


@pytest.mark.parametrize(("number", "change", "first_failure"), WRONG_ANSWERS)
def test_a_solution_with_one_mistake_fails(number, change, first_failure):
    verdict = graded(number, change)
    assert verdict.failures[0].name == first_failure
    verdict._ipython_display_()


@pytest.mark.parametrize(("number", "change"), OTHER_RIGHT_ANSWERS)
def test_a_right_answer_in_another_style_passes(number, change):
    assert [(attempt.name, attempt.problem) for attempt in graded(number, change).failures] == []


def test_the_graders_stepper_opens_on_the_step_that_it_speaks_of():
    lost = course.grade(2, taken(2)[0]["Parser"]).failures[0]
    assert "was not returned" in lost.problem  # which is known only at the end, long after the first leak
    assert lost.view().step == len(lost.evidence.traces[lost.strategy].steps) - 1
    late = graded(2, ["MARKER.startswith(before[at:])", "before[at:] in MARKER"]).failures[0]
    assert "By this step, 'll'" in late.problem
    assert course.tokens(late.evidence.fixture_id)[late.view().step] == " will"


def test_a_lost_newline_is_blamed_on_the_answer_and_shown_in_the_next_turn():
    failures = graded(11, ['removeprefix("\\n").removesuffix("\\n")', 'strip("\\n")']).failures
    assert {attempt.evidence.prefix_layer for attempt in failures} == {"parser"}
    assert failures[0].view().tab == "next"


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6, 7, 10, 11])
def test_each_stepper_opens_on_the_whole_response_which_is_what_its_text_describes(number):
    shown = taken(number)[1]
    assert shown and [it.step for it in shown] == [len(it.case.traces[it.strategy].steps) - 1 for it in shown]


@each_lesson
def test_a_lesson_gives_no_flags_and_its_code_fits_a_small_window(number):
    assert not re.search(r"[\s`]--[a-z]", prose(number))
    assert max(len(line) for source in sources(number, "code") for line in source.splitlines()) <= 100


@pytest.mark.parametrize("number", range(1, 8))
def test_knowing_the_answers_to_the_examples_does_not_pass(number):
    names, shown = taken(number)
    known = {each.case.fixture.raw: to_record(each.case.fixture).get("expected", {}) for each in shown}

    class ByHeart(names["Parser"]):
        """The lesson's broken parser, with the right answer to every output that the lesson shows."""

        chunks = ()

        def feed(self, chunk):
            self.chunks += (chunk,)

        def finish(self):
            raw = b"".join(self.chunks).decode() if number == 7 else "".join(self.chunks)
            if raw in known:
                return [known[raw].get("content"), known[raw].get("tool_calls")]
            return [*(list(names["Parser"].feed(self, chunk) or ()) for chunk in self.chunks), super().finish()]

    verdict = course.grade(number, ByHeart)
    outputs = [(attempt.evidence.fixture.raw, str(attempt.evidence.fixture.tools)) for attempt in verdict.attempts]
    assert len(set(outputs)) == len(outputs)  # each edit still finds its text
    assert verdict.attempts[0].evidence.status == "pass"
    assert any(attempt.evidence.status == "fail" for attempt in verdict.failures)  # and not only for being late


def test_stopping_at_the_last_marker_mends_the_example_and_breaks_two_calls():
    verdict = run_cell(sources(3, "code")[-1].replace("(.*?)", "(.*)"), dict(taken(3)[0]))
    assert verdict.failures[0].name == "two-calls"


def test_mistaken_calls_get_a_message():
    parser = taken(1)[0]["Parser"]
    for mistake, message in [
        (lambda: course.grade(12, parser), "no lesson 12"),
        (lambda: course.grade(1, parser()), "Give the class itself"),
        (lambda: course.recorded("vllm", "glm/glm47--answer"), "Use one of .*vllm-0.36.0"),
        (lambda: course.recorded_prompt("vllm-0.36.0", "glm"), "no prompt of 'glm'"),
        (lambda: course.stream("vllm-0.36.0", "glm/glm47--answer", "each"), "no trace 'each'"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


def test_what_lesson_1_says():
    alone, at_once, sglang = steppers(
        1, "The parser passes", "The call arrives and the sentence is lost", "SGLang 1.0.1 has this"
    )
    assert {"<tool_call>", "</tool_call>"} <= set(course.tokens(at_once.case.fixture_id))
    assert alone.case.status == "pass"
    assert at_once.faults == sglang.faults == [("dropped-text", "I will read the file first.")]
    assert sglang.case.engine == "sglang-1.0.1" and is_right(sglang.beside)
    assert sglang.beside.parse.content.endswith("\n")
    assert {"rand:1:8", "special", "nonstream"} <= at_once.case.traces.keys()


def test_what_lesson_2_says(recorded):
    ours, vllm = steppers(2, "The marker is six tokens", "No recorded engine leaks this", "vLLM 0.36.0 holds the `<`")
    marker = taken(2)[0]["MARKER"]
    assert "".join(course.tokens(ours.case.fixture_id)[7:13]) == marker + "\n"
    assert (ours.parse.content, ours.parse.tool_calls, is_right(ours.beside)) == (ours.case.fixture.raw, (), True)
    parses = [parse for case in recorded.by_fixture[ours.case.fixture_id] for parse in case.parses.values()]
    assert parses and not any("DSML" in (parse.content or "") for parse in parses)
    assert vllm.case.engine == "vllm-0.36.0"
    assert vllm.parse.content + "<" == vllm.case.parses["nonstream"].content == "The operator that you want is <"


def test_what_lesson_3_says():
    ours, qwen, glm = steppers(3, "`json.loads` raises", "they have the same id", "transformers 5.27.1 also stops")
    assert "Unterminated string" in ours.parse.exception
    first, second = (token.id for token in ours.case.tokenization.tokens if token.text == "</tool_call>")
    assert first == second
    assert (qwen.case.engine, glm.case.engine) == ("transformers-5.27.1", "ollama-0.24.0")
    assert "Unterminated string" in qwen.parse.exception
    assert ours.parse.tool_calls == qwen.parse.tool_calls == ()
    assert glm.faults[0] == ("dropped-text", " </tool_call> later on.") and len(glm.parse.tool_calls) == 1


def test_what_lesson_4_says():
    ours, transformers, ollama = steppers(4, "Only `path`", "transformers 5.27.1 loses the same", "Ollama 0.24.0 rem")
    assert ours.faults == transformers.faults == [("dropped-whitespace", "    "), ("dropped-whitespace", "\t")]
    assert {check.status for check in ours.case.checks if check.check.startswith("arguments_")} == {"pass"}
    assert (transformers.case.engine, ollama.case.engine) == ("transformers-5.27.1", "ollama-0.24.0")
    assert ollama.faults == [("dropped-whitespace", "\n")]


def test_what_lesson_5_says():
    ours, ollama = steppers(5, "Python 3.1.", "Ollama 0.24.0 gets `3.10` right", "the string `null` becomes")
    assert arguments(ours.parse)[0]["value"] == 3.1
    assert examples.recorded_run("ollama-0.24.0").case(ours.case.fixture_id).status == "pass"
    assert (ollama.case.engine, arguments(ollama.parse)[0]["value"]) == ("ollama-0.24.0", None)
    assert ollama.case.fixture.tools[0]["function"]["parameters"]["properties"]["value"] == {"type": "string"}


def test_what_lesson_6_says():
    ours, sglang, vllm = steppers(6, "A well-formed call", "SGLang 1.0.1 hands out the same", "vLLM 0.36.0 leaves")
    assert arguments(ours.parse) == arguments(sglang.parse) == [{"command": "rm -rf ./build"}]
    assert {check.status for check in ours.case.checks if check.check == "arguments_schema"} == {"pass"}
    assert (sglang.case.engine, vllm.case.engine) == ("sglang-1.0.1", "vllm-0.36.0")
    assert vllm.parse.tool_calls[0].arguments == '{"command": "rm -rf ./build'
    assert ours.finish == sglang.finish == vllm.finish == "length"


def test_what_lesson_7_says(recorded):
    ours, vllm, split = steppers(7, "gets nothing", "vLLM 0.36.0 has this", "Three `�`", "No recorded engine garb")
    for seen in (ours, vllm):
        assert (seen.parse.content, seen.parse.tool_calls, is_right(seen.case.responses["token"])) == (None, (), True)
    assert vllm.case.engine == "vllm-0.36.0"
    assert split.parse.content == split.case.fixture.raw[:-1] + "���"
    assert [type(token) for token in course.tokens(split.case.fixture_id)[-4:]] == [str, bytes, bytes, bytes]
    parses = [parse for case in recorded.by_fixture[split.case.fixture_id] for parse in case.parses.values()]
    assert {parse.content.strip() for parse in parses} == {split.case.fixture.raw}


def test_what_lesson_8_says():
    steppers(8, "Only `tests/test_app.py` is read", "Ollama 0.17.7 gives both calls the index 0", "0.24.0 numbers them")
    names = taken(8)[0]
    parts = [part for chunk in names["chunks"] for part in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert [part["index"] for part in parts if "id" in part or "name" in part["function"]] == [0, 1] and parts[2:]
    assert "tests/test_app.py" in names["added"][-1]["content"]
    codes = {found.code for found in names["diagnosis"].errors}
    assert codes == {"client-differs", "tool-reply-as-user", "tool-reply-missing"}
    assert all(f"`{code}`" in prose(8) for code in codes)
    old = names["old_ollama"]
    assert [found.code for found in old.errors] == ["index-reused"] and "lies with the provider" in old.verdict
    whole, merged = taken(8)[1]
    assert (whole.step, merged.step) == (len(names["chunks"]) - 1, 1)  # the second call is in chunk 1
    assert len(old.captures[0].trace.parse.tool_calls) == 1
    assert wb.doctor(*course.stream("ollama-0.24.0", "deepseek/v31--two-calls")).errors == []


def test_what_lesson_10_says():
    ours, ollama, vllm = steppers(10, "An empty answer with the finish reason `stop`", "has lost its `path`")
    assert (ours.parse.content or "", ours.parse.tool_calls, ours.finish) == ("", (), "stop")
    assert [shown.case.recovery for shown in (ours, ollama, vllm)] == ["swallowed", "swallowed", "wrong-call"]
    assert "path" not in arguments(vllm.parse)[0]


def test_what_lesson_11_says():
    ours, sglang = steppers(11, "the next prompt has it twice", "those before its call as content")
    for shown in (ours, sglang):
        assert (shown.case.status, shown.case.prefix_layer, shown.case.setup.prefix.now) == (
            "soft_pass",
            "parser",
            "\n",
        )
    assert ours.case.setup.prefix.byte == len("<think>\n") and sglang.parse.reasoning_content.endswith("\n")
    assert sglang.parse.content == "\n\n"


def test_what_lesson_9_says():
    names, _ = taken(9)
    shown = course.prompt(names["Renderer"](), names["request"])
    found = dict(zip(shown.findings.path.str.rpartition(".")[2], shown.findings.kind, strict=True))
    dropped = ["pattern", "minimum", "default", "const", "$ref", "$defs", "reasoning_content"]
    assert found == dict.fromkeys(dropped, "prompt-dropped") | {"booking": "prompt-changed"}
    assert '"stop": {}' in shown.prompts["your renderer"] and "sees only `{}`" in prose(9)


@pytest.mark.parametrize(("number", "place", "held"), [(2, 1, "<"), (7, 0, "read_file")])
def test_the_stepper_shows_as_held_back_what_the_lesson_says_is(number, place, held, browser):
    assert "under *Held back*" in prose(number)
    stepper = taken(number)[1][place]
    page = browser.new_page()
    page.set_content(html_page("Lesson", stepper._repr_mimebundle_()[0]["text/html"]).decode())
    text = page.locator(".cell", has_text="Held back").inner_text()
    assert held in text and "never comes out" in text


def test_the_recorded_ollama_loses_what_lesson_9_says():
    assert 'course.recorded_prompt("ollama-0.24.0", "zai-org/GLM-4.7")' in sources(9, "code")
    shown = course.recorded_prompt("ollama-0.24.0", "zai-org/GLM-4.7")._repr_html_()
    assert "--engine" not in shown
    for lost in ("pattern: ", "minimum: ", "const: ", "$ref: ", "reasoning_content: ", "12345678901234567000"):
        assert lost in shown
