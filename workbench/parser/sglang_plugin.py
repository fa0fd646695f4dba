"""The parser as a plugin of SGLang, which calls `register` through the entry point `sglang.srt.plugins`.

SGLang tells a detector nothing of the prompt, keeps special tokens only for detectors of its own, and ignores a
grammar that raises. So the plugin also uses SGLang's hook registry. Those hooks do nothing under another parser.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .grammar import Tool, Unenforceable
from .served import Demand, ServedModel, answer_format
from .stream import Delta, Parser, ReasoningSplitter, parse

try:
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest
    from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
    from sglang.srt.environ import envs
    from sglang.srt.function_call.base_format_detector import BaseFormatDetector
    from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.managers.io_struct import GenerateReqInput
    from sglang.srt.parser import reasoning_parser
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    _ = BaseFormatDetector.finish, BaseFormatDetector.get_auto_tool_call_structural_tag
    _ = FunctionCallParser.parse_stream_end, reasoning_parser.ReasoningParser.parse_stream_end
    _ = ChatCompletionRequest.to_sampling_params, ResponsesRequest.to_sampling_params
    _ = OpenAIServingChat.apply_reasoning_enabled, GenerateReqInput.require_reasoning
except (ImportError, AttributeError) as error:  # SGLang logs this, and then refuses the parser's name
    raise RuntimeError(f"This SGLang lacks a hook of {__package__}, which is for 0.5.20 to 1.0.1: {error}") from None

NAME = str(__package__)
MODEL = ServedModel.load()
_CONSTRAINTS = ("json_schema", "regex", "ebnf", "structural_tag")
_tokenizer: Any = None  # the server's, if it runs with this parser
_is_constrained = ContextVar("is_constrained", default=False)  # whether the response in hand is under a grammar


class Reasoner(reasoning_parser.BaseReasoningFormatDetector):  # type: ignore[misc]
    def __init__(self, tool_call_parser_active: bool = False, **_: Any) -> None:
        opening = (MODEL.format.reasoning_open or "<think>").strip()  # SGLang needs both, though no model writes them
        default = "enable_thinking" if MODEL.thinks else "explicit_enable_thinking"
        super().__init__(opening, MODEL.reasoning_close or "</think>", reasoning_default=default)
        self._leaves_markup = tool_call_parser_active
        self.start(in_reasoning=False)

    def start(self, in_reasoning: bool) -> None:
        if self._leaves_markup:
            splitter = ReasoningSplitter(MODEL.format, MODEL.markers, in_reasoning, _is_constrained.get())
            self._feed, self._finish = splitter.feed, splitter.finish
        else:
            parser = Parser(MODEL.format, MODEL.markers, {}, in_reasoning)
            self._feed, self._finish = lambda text: _texts(parser.feed(text)), lambda: _texts(parser.finish())

    def detect_and_parse(self, text: str) -> Any:
        (reasoning, rest), (last_reasoning, last) = self._feed(text), self._finish()
        return reasoning_parser.StreamingParseResult(rest + last, reasoning + last_reasoning)

    def parse_streaming_increment(self, new_text: str) -> Any:
        reasoning, rest = self._feed(new_text)
        return reasoning_parser.StreamingParseResult(rest, reasoning)

    def finish(self) -> Any:
        reasoning, rest = self._finish()
        return reasoning_parser.StreamingParseResult(rest, reasoning)


def _texts(deltas: list[Delta]) -> tuple[str, str]:
    reasoning = "".join(delta.text for delta in deltas if delta.kind == "reasoning")
    return reasoning, "".join(delta.text for delta in deltas if delta.kind == "content")


# SGLang only reads the fields of what a stream gives it, and its own validated classes cost as much as our parsing.
@dataclass(slots=True)
class _CallPiece:
    tool_index: int
    name: str | None
    parameters: str
    source_text: None = None


@dataclass(slots=True)
class _Segment:
    normal_text: str
    calls: list[_CallPiece]


def _joined(segments: list[_Segment]) -> _Segment:
    if len(segments) == 1:
        return segments[0]
    return _Segment("".join(it.normal_text for it in segments), [call for it in segments for call in it.calls])


class CallParser(BaseFormatDetector):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.eot_token = MODEL.stops[0]  # for Kimi K3 SGLang stops at this, and would at once if it were empty
        self._parser: Parser | None = None
        self._held: list[_Segment] = []
        self._index = -1

    def has_tool_call(self, text: str) -> bool:
        return True  # text alone may have markup to take off

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        message = parse(text, MODEL.format, MODEL.markers, _schemas(tools), False, _is_constrained.get())
        calls = [
            ToolCallItem(tool_index=index, name=call.name, parameters=call.arguments)
            for index, call in enumerate(message.calls)
        ]
        return StreamingParseResult(normal_text=message.reasoning + message.content, calls=calls)

    def parse_streaming_segments(self, new_text: str, tools: list[Any]) -> list[_Segment]:
        if self._parser is None:
            self._parser = Parser(MODEL.format, MODEL.markers, _schemas(tools), False, _is_constrained.get())
        return self._segments(self._parser.feed(new_text))

    def finish_streaming_segments(self, tools: list[Any]) -> list[_Segment]:
        return self._segments(self._parser.finish() if self._parser else [])

    def _segments(self, deltas: list[Delta]) -> list[_Segment]:
        segments = []
        for kind, text, _ in deltas:
            if kind == "arguments":
                segments.append(_Segment("", [_CallPiece(self._index, None, text)]))
            elif kind == "name":
                self._index += 1
                segments.append(_Segment("", [_CallPiece(self._index, text, "")]))
            else:
                segments.append(_Segment(text, []))  # reasoning too, if the client wants it left in the text
        return segments

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> _Segment:
        """Before 1.0, a step has one segment, whose text is sent first. So text after a call waits for the next."""
        segments = self._held + self.parse_streaming_segments(new_text, tools)
        end = 1
        while end < len(segments) and not (segments[end - 1].calls and segments[end].normal_text):
            end += 1
        self._held = segments[end:]
        return _joined(segments[:end])

    def finish(self, tools: list[Any]) -> _Segment:
        return _joined(self._held + self.finish_streaming_segments(tools))

    def structure_info(self) -> Any:
        raise NotImplementedError  # SGLang asks only a detector that has no structural tag

    def get_structural_tag(
        self,
        tools: Any = None,
        tool_choice: Any = "auto",
        thinking_mode: bool = False,
        parallel_tool_calls: bool = True,
    ) -> Demand:
        """Only what is asked. `_prepare` makes the tag, where the prompt is known and a refusal reaches the client."""
        offered = [Tool(it.function.name, it.function.parameters, bool(it.function.strict)) for it in tools]
        if not isinstance(tool_choice, str):
            return Demand([tool for tool in offered if tool.name == tool_choice.function.name], True, parallel=False)
        level = int(envs.SGLANG_TOOL_STRICT_LEVEL.get())
        return Demand(offered, tool_choice == "required", parallel_tool_calls is not False, level)

    get_auto_tool_call_structural_tag = get_structural_tag


def _schemas(tools: list[Any]) -> dict[str, object]:
    return {tool.function.name: tool.function.parameters for tool in tools}


# The hooks, in the order in which a request meets them


def _note_server(_: None, server: Any, *__: Any, **___: Any) -> None:
    global _tokenizer
    chosen = server.tool_call_parser, server.reasoning_parser
    _tokenizer = server.tokenizer_manager.tokenizer if NAME in chosen else None
    if NAME in chosen and chosen != (NAME, NAME):
        raise ValueError(f"Give {NAME} as both --tool-call-parser and --reasoning-parser.")
    if NAME in chosen and getattr(getattr(server, "encoding_adapter", None), "output", None):
        raise ValueError("SGLang reads this model's output with its own encoder, and never asks a plugin.")


def _switch_thinking(original: Callable[..., None], server: Any, request: Any, enabled: bool) -> None:
    """For Anthropic's `thinking`. SGLang knows some templates' switches only by the name of its own parser."""
    if _tokenizer is None or MODEL.thinking_prompt in (None, MODEL.prompt):
        return original(server, request, enabled)
    switches = MODEL.thinking_on if enabled else MODEL.thinking_off
    request.chat_template_kwargs = (request.chat_template_kwargs or {}) | switches
    return None


def _carry_demand(original: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    if _tokenizer is None:
        return original(request, *arguments, **options)
    _, demand = options.pop("tool_call_constraint", None) or (None, Demand())
    if not demand.tools and request.tools and request.tool_choice == "auto" and request.parallel_tool_calls is False:
        raise Unenforceable("parallel_tool_calls=false needs a server with --grammar-backend xgrammar. Leave it out.")
    return original(request, *arguments, **options) | {NAME: (request, demand)}


def _prepare(_: None, generation: Any, *__: Any, **___: Any) -> None:
    sampling = generation.sampling_params
    if not isinstance(sampling, dict) or NAME not in sampling:
        return
    request, demand = sampling.pop(NAME)
    sampling.update(skip_special_tokens=False, spaces_between_special_tokens=False)
    prompt = generation.text or MODEL.end_of_prompt(_tokenizer, generation.input_ids)
    reasoning = MODEL.reasoning_after(prompt)
    is_constrained = any(map(sampling.get, _CONSTRAINTS))
    # The prompt is made, so a template's variable is free to carry this to the response's reasoner.
    start = [reasoning == "open", is_constrained or demand.needs_grammar]
    request.chat_template_kwargs = (request.chat_template_kwargs or {}) | {NAME: start}
    if is_constrained or demand.needs_grammar:
        # SGLang can make a grammar wait for one closer of the reasoning. For several, our grammar does the waiting.
        is_ours = bool(MODEL.format.reasoning_close[1:]) and not is_constrained
        generation.require_reasoning = waits = reasoning == "open" and not is_ours
        answer = answer_format(sampling.get("json_schema"), sampling.get("regex"))
        if tag := MODEL.grammar(demand, answer, is_constrained, "closed" if waits else reasoning):
            sampling.update(dict.fromkeys(_CONSTRAINTS), structural_tag=tag)


def _start_reasoner(_: None, parser: Any, *arguments: Any, request: Any = None, **__: Any) -> None:
    request = arguments[3] if len(arguments) > 3 else request
    if isinstance(parser.detector, Reasoner) and request is not None:
        in_reasoning, is_constrained = (request.chat_template_kwargs or {}).get(NAME) or (False, False)
        _is_constrained.set(is_constrained)  # for the response's tool parser too, which the same task makes next
        parser.detector.start(in_reasoning)


def register() -> None:
    FunctionCallParser.ToolCallParserEnum[NAME] = CallParser
    reasoning_parser.ReasoningParser.DetectorMap[NAME] = Reasoner
    hooks: list[tuple[type, str, Callable[..., Any], Any]] = [
        (OpenAIServingChat, "__init__", _note_server, HookType.AFTER),
        (OpenAIServingChat, "apply_reasoning_enabled", _switch_thinking, HookType.AROUND),
        (ChatCompletionRequest, "to_sampling_params", _carry_demand, HookType.AROUND),
        (ResponsesRequest, "to_sampling_params", _carry_demand, HookType.AROUND),
        (GenerateReqInput, "__init__", _prepare, HookType.AFTER),
        (reasoning_parser.ReasoningParser, "__init__", _start_reasoner, HookType.AFTER),
    ]
    for owner, method, hook, kind in hooks:
        HookRegistry.register(f"{owner.__module__}.{owner.__name__}.{method}", hook, kind)
