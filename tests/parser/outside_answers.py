"""Right answers that others wrote down. `test_outside_answers.py` states the rules by which they are taken."""

import ast
import itertools
import json
import re
from collections import ChainMap
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from other_languages import WORDS, cpp_statements, go_functions
from static_reading import UNREAD, UNREADABLE, Function, Opaque, Reader, Result, Unknown, fields_of

from workbench.files import cached
from workbench.formats.models import Model, known_model
from workbench.models.downloads import source_package_files
from workbench.models.templates import PACKAGES
from workbench.parser.turn import opens_reasoning

# For each shipped model, the tests of its format: vLLM's and Ollama's by file, and llama.cpp's by template.
TESTS_OF = {
    "Apertus-8B-Instruct-2509": "apertus Apertus-8B-Instruct",
    "c4ai-command-r7b-12-2024": "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
    "DeepSeek-V3-0324": "deepseekv3",
    "DeepSeek-V3.1": "deepseekv31 deepseek3 deepseek-ai-DeepSeek-V3.1",
    "DeepSeek-V3.2": "deepseekv32 deepseek_v32 deepseek-ai-DeepSeek-V3.2",
    "DeepSeek-V4-Flash": "deepseekv4 deepseek_v4 deepseek-ai-DeepSeek-V4 deepseek-ai-DeepSeek-V4-Flash-0731",
    "DeepSeek-V4.1-Flash": "deepseek_v41 deepseek-v4.1-min",
    "Devstral-Small-2507": "unsloth-mistral-Devstral-Small-2507",
    "gemma-4-31B-it": "gemma4 gemma4_streaming_reasoning google-gemma-4-31B-it",
    "GigaChat3.1-10B-A1.8B": "gigachat3 GigaChat3.1-10B-A1.8B",
    "GLM-4.5": "glm4_moe glm46 GLM-4.6",
    "GLM-4.7": "glm47_moe glm4_moe_reasoning_parser glm47 GLM-4.7-Flash",
    "gpt-oss-20b": "openai-gpt-oss-120b",
    "granite-3.0-8b-instruct": "granite_tool_parser engine/granite",
    "granite-4.0-h-tiny": "granite4 ibm-granite-granite-4.0 ibm-granite-granite-4.1",
    "Inkling-2-Small": "inkling",
    "internlm2_5-7b-chat": "internlm2",
    "K2-Horizon-36B": "k2_horizon IFM-K2-Horizon",
    "Kimi-K2-Instruct-0905": "Kimi-K2-Instruct Kimi-K2-Thinking moonshotai-Kimi-K2",
    "Kimi-K2.6": "kimi_k2",
    "Kimi-K3": "kimi_k3 Kimi-K3",
    "Laguna-XS.2": "poolside_v1 laguna",
    "LFM2.5-8B-A1B": "lfm2 LFM2.5-8B-A1B",
    "Ling-3.0-flash": "ling3 inclusionai-ling-3.0-flash",
    "Llama-3.3-70B-Instruct": "llama_json meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct "
    "meta-llama-Llama-3.3-70B-Instruct",
    "Llama-4-Scout-17B-16E-Instruct": "pythonic llama4_pythonic",
    "Llama-xLAM-2-8B-fc-r": "xlam",
    "MiniCPM5-1B": "minicpm5xml minicpm5 openbmb-MiniCPM5-1B",
    "MiniMax-M2": "minimax_m2 MiniMax-M2",
    "MiniMax-M3": "minimax_m3 MiniMax-M3",
    "Ministral-3-14B-Reasoning-2512": "mistral/tool_calls mistral/reasoning mistral ministral "
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "Mistral-7B-Instruct-v0.3": "pre_v11 mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small-3.2-24B-Instruct-2506": "Mistral-Small-3.2-24B-Instruct-2506",
    "Muse-Glimmer-30B": "glimmer muse_glimmer muse-glimmer",
    "Muse-Spark-Open-816B-A42B": "muse muse_spark muse-spark",
    "North-Mini-Code-1.0": "cohere Cohere2MoE",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "nemotron_v3 nemotron3nano NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "Olmo-3-7B-Instruct": "olmo3_tool_parser parsers/olmo3",
    "Qwen3-4B-Instruct-2507": "hermes json_tools NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use",
    "Qwen3-4B-Thinking-2507": "parsers/qwen3 deepseekr1",
    "Qwen3-Coder-30B-A3B-Instruct": "qwen3coder qwen3_coder Qwen3-Coder",
    "Qwen3.5-9B": "qwen3 qwen3_reasoning qwen3.5 qwen35 qwen38 Qwen3.5-4B",
    "Seed-OSS-36B-Instruct": "seed_oss ByteDance-Seed-OSS",
    "Spark-X2.5-4B": "Spark2.5",
    "Step-3.5-Flash": "step3p5 StepFun3.5-Flash",
}
THINKING = ("enable_thinking", "thinking", "thinking_mode")
MODELS = {test: known_model(name) for name, tests in TESTS_OF.items() for test in tests.split()}


@dataclass
class Answer:
    source: str
    test: str
    model: Model
    raw: str
    tools: dict | None  # each one's parameters by its name; None where the test gives none
    in_reasoning: bool
    claims: list  # pairs of a path into the parse, such as ("calls", 0, "name"), and the value that is there
    job: str = "both"  # or "calls" or "reasoning", where the tested parser leaves the other in the content

    def __post_init__(self):
        format = self.model.format
        for stop in self.model.plain_stops:
            self.raw = self.raw.removesuffix(stop)
        # Some tests draw the line between prompt and output elsewhere than the model's template does.
        if self.source != "public" and self.model.label.startswith("muse"):
            self.raw = self.raw.removeprefix(self.model.prompt)
        if self.source == "vllm" and self.model.label.startswith("inkling"):
            self.raw = "<|message_model|>" + self.raw.removeprefix("<|message_model|>")
        patterns = [pattern for calls in format.calls for pattern in (calls.open, *calls.call)]
        of_calls = [text for pattern in patterns for text in re.split(r"\$[A-Z]+", pattern) if len(text) > 4]
        of_reasoning = [format.reasoning_open or "", *format.reasoning_close, "<|channel|>analysis" * format.harmony]
        others = {"both": [], "calls": of_reasoning, "reasoning": of_calls}[self.job]
        is_mixed = any(text.strip() and text.strip() in self.raw for text in others)
        self.unjudged = {"reasoning"} if self.job == "calls" else set()
        self.unjudged |= {"content"} if is_mixed or (self.job == "calls" and self.in_reasoning) else set()

    @property
    def stated(self):
        return [(path, value) for path, value in self.claims if path[0] not in self.unjudged]


def distinct(answers):
    """One for each input, with all that is claimed of it. That there was some call is too little to be an answer."""
    found = {}
    for answer in (answer for answer in answers if UNREAD not in answer.claims):
        key = (answer.model.repo, answer.raw, json.dumps(answer.tools), answer.in_reasoning, answer.job)
        if (first := found.setdefault(key, answer)) is not answer:
            first.claims += [claim for claim in answer.claims if claim not in first.claims]
    return [answer for answer in found.values() if any(claim != (("called",), True) for claim in answer.stated)]


def public_answers(fixtures):
    for fixture in fixtures:
        claims, right = [], fixture.expected
        Result(claims, "calls").equals(
            [{"name": c.name, "arguments": c.arguments} for c in right.tool_calls] if right else []
        )
        if right:
            claims += [(("content",), right.content), (("reasoning",), right.reasoning_content)]
        is_open = opens_reasoning(fixture.generation_prompt, fixture.model.format)
        yield Answer("public", fixture.id, fixture.model, fixture.raw, _tools(fixture.tools), is_open, claims)


def _source_files(name, version, pattern):
    def download(folder):
        files = {path.partition("/")[2]: data.decode() for path, data in source_package_files(name, version, pattern)}
        folder.mkdir(parents=True)
        (folder / "files.json").write_text(json.dumps(files))

    return json.loads((cached(f"parser-tests/{name}-{version}", download) / "files.json").read_text())


def _model_of(path):
    folder, stem = Path(path).parent.name, Path(path).stem.removeprefix("test_").removesuffix("_test")
    names = (f"{folder}/{stem}", stem, re.sub("_(tool|reasoning)_parser", "", stem))
    return next((MODELS[name] for name in names if name in MODELS), None)


def _settings(value, name):
    """Every value of that name among a call's arguments, however deep."""
    if isinstance(value, Opaque | dict):
        for key, item in fields_of(value).items():
            if key == name:
                yield item
            elif key != "tools":
                yield from _settings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _settings(item, name)


def _tools(tools):
    functions = [fields_of(fields_of(tool).get("function", tool)) for tool in tools]
    return json.loads(json.dumps({function["name"]: function.get("parameters") for function in functions}))


def _opens(model, thinking):
    return opens_reasoning(model.generation_prompt(thinking), model.format)


def _python_tests(reader, files, path):
    """Reads each test of a file, once for each set of its parameters, and yields its name before that."""

    @cache
    def module(path):
        scope = ChainMap()
        for node in ast.parse(files.get(path, "")).body:
            if isinstance(node, ast.ImportFrom) and node.module:
                folder = f"{Path(path).parent}/" * bool(node.level)
                theirs = module(folder + node.module.replace(".", "/") + ".py") if path.startswith("tests") else {}
                for name in node.names:
                    value = theirs.get(name.name)
                    if isinstance(value, str) or (value is not None and not node.module.startswith("vllm")):
                        scope[name.asname or name.name] = value
            elif isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
                reader.read(node.body, members := scope.new_child())
                scope[node.name] = Opaque("class", keywords=members.maps[0])
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.FunctionDef | ast.Expr | ast.For):
                reader.read([node], scope)
        return scope

    def called(function, known):
        """With its fixtures. One that has parameters takes the first."""
        given = {}
        for name in (argument.arg for argument in function.node.args.args):
            if name not in known:
                known[name] = Opaque(name)
                fixture = function.scope.get(name) if name != function.node.name else None
                fixture = known["self"].fields.get(name, fixture or conftest.get(name))
                if isinstance(fixture, Function):
                    options = next(_settings(_marks(reader, fixture), "params"), None)
                    known |= {"request": {"param": options[0]}} if isinstance(options, list) else {}
                    known[name] = called(fixture, known)
            given[name] = known[name]
        return reader.follow(function, [], given)

    scope, conftest = module(path), module(f"{Path(path).parent}/conftest.py")
    classes = [value for value in scope.values() if isinstance(value, Opaque) and value.name == "class"]
    for owner in [Opaque(keywords=scope), *classes]:
        for name, test in list(owner.fields.items()):
            if isinstance(test, Function) and name.startswith("test"):
                with suppress(*UNREADABLE):
                    for parameters in itertools.product(*map(_parameters, _marks(reader, test))):
                        yield name
                        called(test, {"self": owner, **ChainMap(*parameters)})


def _marks(reader, function):
    return [reader.value(node, function.scope) for node in function.node.decorator_list]


def _parameters(mark):
    if mark.name != "parametrize":
        return [] if mark.name in ("skip", "xfail") else [{}]
    names, rows = mark.fields.get(0) or mark.fields["argnames"], mark.fields.get(1) or mark.fields["argvalues"]
    names, found = re.findall(r"\w+", names) if isinstance(names, str) else names, []
    for row in rows:
        if not (isinstance(row, Opaque) and row.name == "param"):
            found.append(dict(zip(names, row if len(names) > 1 else [row], strict=True)))
        elif "marks" not in row.fields:
            found.append({name: row.fields[index] for index, name in enumerate(names)})
    return found


def _is_plain_request(context):
    """Whether the test gives vLLM's parser nothing but tools, the switch for thinking, and a whole text."""
    options = {name for given in _settings(context, "chat_template_kwargs") for name in given or ()}
    prompts = ("set_prompt_token_ids", "adjust_initial_state_from_prompt")
    return (
        options <= set(THINKING)
        and not any(True for name in prompts for _ in _settings(context, name))
        and not any(_settings(context, "streaming"))
        and all(choice in ("auto", None) for choice in _settings(context, "tool_choice"))
        and all(_settings(context, "include_reasoning"))
    )


def vllm_answers():
    pattern = r"^[^/]*/(tests/(tool_parsers|reasoning|parser|.*/tool_use)|vllm/(tool_parsers|reasoning|parser))/.*\.py$"
    files, answers = _source_files("vllm", PACKAGES["vllm"], pattern), []

    def entry(job, *returns):
        def parse(parser, call):
            if not _is_plain_request(context := [parser, call]) or "mimo" in test:  # a format that we do not ship
                return Unknown()
            model = MODELS["pre_v11"] if "pre_v11" in test else _model_of(path)
            [text, *_] = [given for given in call.fields.values() if isinstance(given, str | list)]
            raw, opener = "".join(text), (model.format.reasoning_open or "").strip()
            tools = next((_tools(tools) for tools in _settings(context, "tools") if tools), None)
            thinking = next(
                (given in (True, "enabled") for name in THINKING for given in _settings(context, name)), None
            )
            is_open = job != "calls" and _opens(model, thinking) and not raw.lstrip().startswith(opener)
            answers.append(Answer("vllm", f"{path}::{test}", model, raw, tools, is_open, claims := [], job))
            return [Result(claims, part) for part in returns] or Result(claims)

        return parse

    hooks = dict.fromkeys(["extract_tool_calls", "run_tool_extraction_nonstreaming"], entry("calls"))
    # A text that a test cuts into tokens stays one token.
    hooks["tokenize"] = hooks["gemma4_encode_output"] = lambda _, call: list(call.fields.values())[-1:]
    hooks["convert_tokens_to_string"] = hooks["decode"] = lambda _, call: "".join(call.fields[0])
    hooks["isinstance"] = lambda _, call: False if call.fields[1].name == "DeltaToolCall" else Unknown()
    hooks["model_validate"] = lambda _, call: Opaque(keywords=call.fields[0])
    hooks["run_tool_extraction"] = entry("calls", "content", "calls")
    hooks["extract_reasoning"] = hooks["extract_reasoning_content"] = entry("reasoning", "reasoning", "content")
    hooks["run_reasoning_extraction"] = entry("reasoning", "reasoning", "content")
    hooks["parse"] = entry("both", "reasoning", "content", "calls")
    for path in files:
        if "/test_" in path and _model_of(path):
            for test in _python_tests(Reader(hooks), files, path):  # noqa: B007 - the hooks read it
                pass
    return answers


def mlx_lm_answers():
    """Its parsers get what stands between the two markers that each names, so those are put back."""
    files, answers = _source_files("mlx-lm", "0.32.2", r"/(tests/test_tool_parsing|tool_parsers/\w+)\.py$"), []

    class Calls(Result):
        """Such a parser returns one call as it is, and several as a list."""

        def __getitem__(self, step):
            return super().__getitem__(0)[step] if isinstance(step, str) else super().__getitem__(step)

        def equals(self, value):
            super().equals([value] if isinstance(value, dict) else value)

    def parse(parser, call):
        model = MODELS["pre_v11" if "json_list" in test else "lfm2" if parser.name == "pythonic" else parser.name]
        source, text = files[f"mlx_lm/tool_parsers/{parser.name}.py"], call.fields[0]
        start, end = (re.search(rf'(?m)^tool_call_{edge}\b.*?"(.*)"', source)[1] for edge in ("start", "end"))
        raw = start * (not text.startswith(start)) + text + end * (not text.endswith(end))
        if parser.name == "muse_spark" and (name := re.search('invoke name="(.*?)"', text)):
            raw = f" to={name[1]}<|message|>{raw}"  # the header that its server takes off first
        answers.append(Answer("mlx-lm", test, model, raw, _tools(call.fields[1] or []) or None, False, claims := []))
        return Calls(claims, "calls")

    for test in _python_tests(Reader({"parse_tool_call": parse}), files, "tests/test_tool_parsing.py"):  # noqa: B007
        pass
    return answers


# The order in which llama.cpp's helpers take the parts of a message.
MESSAGES = {
    "simple_assist_msg": "content reasoning name arguments",
    "message_with_tool_calls": "name arguments",
    "message_with_tool_calls_and_reasoning": "name arguments reasoning",
    "message_with_content_and_tool_call": "content name arguments",
    "message_with_reasoning_and_tool_call": "reasoning name arguments",
    "message_with_reasoning_content_and_multiple_tool_calls": "reasoning content calls",
}
# Three groups of its tests run for several templates, which a variable names.
IN_VARIABLES = {
    "version": "inkling",
    "template_path": "LFM2.5-8B-A1B",
    "path": "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use",
}


def llama_cpp_answers():
    [source] = _source_files("llama-cpp-python", PACKAGES["llama-cpp-python"], r"/tests/test-chat\.cpp$").values()
    reader, scope, counts = Reader(), ChainMap(WORDS | {"version": 2}), {}
    for statement in list(cpp_statements(source, scope)):
        node, steps = statement.value, {}
        while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            steps[node.func.attr], node = reader.value(node.args[0], scope) if node.args else True, node.func.value
        if statement.targets[0].id == "tst":
            template = IN_VARIABLES.get(node.id) or Path(scope[node.id]).name.removesuffix(".jinja")
        elif "run" not in steps:
            reader.read([statement], scope)
        elif not steps.keys() & {"is_partial", "continue_final_message", "json_schema", "chat_template_kwargs"}:
            with suppress(*UNREADABLE):
                counts[template] = counts.get(template, 0) + 1
                yield _llama_cpp_answer(f"{template} #{counts[template]}", MODELS[template], steps)


def _llama_cpp_answer(test, model, steps):
    right, claims = {}, []
    if "expect" in steps:
        right = dict(zip(MESSAGES[steps["expect"].name].split(), steps["expect"].fields.values(), strict=False))
    calls = right.get("calls", [[right["name"], right.get("arguments")]] if right.get("name") else [])
    Result(claims, "calls").equals([{"name": c[0], "arguments": c[1]} for c in steps.get("expect_tool_calls", calls)])
    for part in ("content", "reasoning"):
        Result(claims, part).equals(steps.get(f"expect_{part}", right.get(part)))
    tools = {name: json.loads(parameters) for name, _, parameters in steps.get("tools", [])}
    tools = {} if steps.get("tool_choice", Opaque()).name.endswith("NONE") else tools
    job = "calls" if steps.get("reasoning_format", Opaque("NONE")).name.endswith("NONE") else "both"
    is_open = _opens(model, steps.get("enable_thinking", True))
    return Answer("llama.cpp", test, model, format(steps["test"]), tools, is_open, claims, job)


# Ollama's functions that read the inside of one call or list of calls, and the markup that its parsers take off first.
INSIDES = {
    "parseToolCall": ("<tool_call>", "</tool_call>"),
    "parseGLM46ToolCall": ("<tool_call>", "</tool_call>"),
    "parseGemma4ToolCall": ("<|tool_call>", "<tool_call|>"),
    "parseToolCallsContent": ("<|tool_call_start|>", "<|tool_call_end|>"),
    "parseOlmo3FunctionCalls": ("<function_calls>", "</function_calls>"),
}


class Share(Unknown):
    """What one piece of a stream gave. Adding the last piece's to the others makes the whole result."""

    def __init__(self, whole):
        self.whole = whole

    def __radd__(self, _):
        return self if self.whole is None else self.whole

    def __add__(self, later):
        return later.__radd__(self)


def ollama_answers(checkout):
    scope, answers, tests = ChainMap(dict(WORDS)), [], []

    def answer(model, raw, tools, is_open):
        answers.append(Answer("ollama", test, model, raw, _tools(tools or []) or None, is_open, claims := []))
        return [Result(claims, part) for part in ("content", "reasoning", "calls", "error")]

    def add(parser, call):
        (text, is_last), (tools, last_message, think) = call.fields.values(), parser["request"].values()
        parser["pieces"].append(text)
        if last_message or not is_last:
            return [Share(None)] * 4
        named = parser.get("model") or model
        is_open = parser.get("hasThinkingSupport", True) and _opens(named, think and think.get("value", False))
        results = answer(named, "".join(parser["pieces"]), tools, is_open)
        return results if len(parser["pieces"]) == 1 else [*map(Share, results[:3]), results[3]]

    def inside(_, call):
        text = call.fields[0]["raw"] if isinstance(call.fields[0], dict) else call.fields[0]
        *_, calls, error = answer(model, text.join(INSIDES[call.name]), call.fields.get(1), False)
        return [calls[0] if call.name.endswith("Call") else calls, error]

    hooks = dict.fromkeys(INSIDES, inside) | {"add": add}
    hooks["init"] = lambda parser, call: parser.update(request=call.fields, pieces=[])
    hooks |= dict.fromkeys(["testArgs", "testPropsMap", "float64", "int64", "int"], lambda _, call: call.fields[0])
    hooks |= dict.fromkeys(["newToolCallFunctionArguments", "newToolPropertiesMap"], lambda *_: {})
    hooks["ParserForName"] = lambda _, call: {"model": MODELS.get(call.fields[0])}
    hooks["entries"] = lambda _, call: (
        call.fields[0].items() if isinstance(call.fields[0], dict) else enumerate(call.fields[0])
    )
    hooks["args"] = lambda _, call: json.loads(call.fields[0])
    hooks["set"] = lambda owner, call: owner.update([call.fields.values()])
    hooks["append"] = lambda _, call: call.fields[0] + call.fields[1]
    reader = Reader(hooks)
    for path in sorted(Path(checkout, "model/parsers").glob("*_test.go")):
        functions = list(go_functions(path.read_text(), scope))
        reader.read(functions, scope)
        tests += [(_model_of(path), node.name) for node in functions if getattr(node, "name", "").startswith("Test")]
    for model, test in tests:
        if model:
            reader.follow(scope[test], [], {})
    return answers
