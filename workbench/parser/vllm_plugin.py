"""The parser as a plugin of vLLM, for `--tool-parser-plugin` and `--reasoning-parser-plugin`.

vLLM wants two objects for a response. The reasoner learns how the prompt ends and hands over at once, so that one
`Parser` reads all of the output.
"""

import threading
import uuid
from collections.abc import Sequence
from typing import Any

from .grammar import Tool, Unenforceable
from .served import Demand, ServedModel, answer_format
from .stream import Delta, Message, Parser, parse

try:
    from vllm.entrypoints.generate.base.protocol import DeltaMessage, ExtractedToolCallInformation
    from vllm.exceptions import VLLMValidationError
    from vllm.reasoning import ReasoningParser, ReasoningParserManager
    from vllm.sampling_params import StructuredOutputsParams
    from vllm.tool_parsers import ToolParser, ToolParserManager
    from vllm.tool_parsers.utils import iter_response_function_tool_dicts
    from vllm.v1.structured_output.backend_xgrammar import has_xgrammar_unsupported_json_features

    _ = ToolParser.engine_based_streaming, ReasoningParser.has_engine_confirmed_reasoning_end
except (ImportError, AttributeError) as error:  # vLLM would only log an ordinary exception
    raise SystemExit(f"This vLLM lacks a hook of {__package__}, which is for 0.30.0 to 0.36.0: {error}") from None

MODEL = ServedModel.load()
_newest = threading.local()  # vLLM makes a response's reasoner and then its tool parser, and links them in no way


class Reasoner(ReasoningParser):  # type: ignore[misc]
    engine_based_streaming = True
    reasoning_start_str = (MODEL.format.reasoning_open or "").strip() or None
    reasoning_end_str = MODEL.reasoning_close

    def __init__(self, tokenizer: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(tokenizer, *arguments, **options)
        # Before 0.33, vLLM does not always show the prompt.
        self.reasoning = MODEL.reasoning_after(MODEL.prompt_for(options.get("chat_template_kwargs") or {}))
        self.message = Message("", "", [])
        self.tokens = 0
        self.has_tool_parser = False
        _newest.reasoner = self

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self.reasoning = MODEL.reasoning_after(MODEL.end_of_prompt(self.model_tokenizer, prompt_token_ids))

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """vLLM asks this of the prompt. If not, a grammar waits until `is_reasoning_end_streaming`."""
        self.set_prompt_token_ids(input_ids)
        return self.reasoning != "open"

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Sequence[int]) -> bool:
        """Asked at every step, and of drafts that may be taken back. So it reads only the end, and keeps no state."""
        closes = [close.strip() for close in MODEL.format.reasoning_close]
        count = len(delta_ids) + max((len(close.encode()) for close in closes), default=0)
        text = self.model_tokenizer.decode(list(input_ids[-count:]), skip_special_tokens=False)
        return any(text.rfind(close) > text.rfind(self.reasoning_start_str or "") for close in closes)

    def setup(self, request: Any) -> tuple[Any, ...]:
        """The arguments of a `Parser`."""
        tools = {tool.name: tool.parameters for tool in _tools(request)}
        is_constrained = request.extract_structured_outputs() is not None
        return MODEL.format, MODEL.markers, tools, self.reasoning == "open", is_constrained

    def adjust_request(self, request: Any) -> Any:
        if not self.has_tool_parser:
            raise ValueError(f"--reasoning-parser {__package__} needs --tool-call-parser {__package__}.")
        return request

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str]:
        self.message = parse(model_output, *self.setup(request))
        if self.message.reasoning:
            self.tokens = len(self.model_tokenizer.encode(self.message.reasoning, add_special_tokens=False))
        return self.message.reasoning or None, self.message.content

    def extract_reasoning_streaming(self, previous_text: str, current_text: str, delta_text: str, *_: Any) -> Any:
        return DeltaMessage(content=delta_text)

    def has_engine_confirmed_reasoning_end(self) -> bool:
        return True

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        return input_ids

    def finish_streaming(self) -> None:
        return None

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return self.tokens


class CallParser(ToolParser):  # type: ignore[misc]
    engine_based_streaming = True
    supports_required_and_named = False  # or vLLM would force plain JSON, and parse that itself
    structural_tag_model = __package__  # so that `get_structural_tag` is told the server's --tool-strict-level

    def __init__(self, tokenizer: Any, tools: Any = None) -> None:
        super().__init__(tokenizer, tools)
        if "reasoner" not in vars(_newest):
            raise ValueError(f"--tool-call-parser {__package__} needs --reasoning-parser {__package__}.")
        self._reasoner: Reasoner = vars(_newest).pop("reasoner")
        self._reasoner.has_tool_parser = True
        self._parser: Parser | None = None
        self._held: list[Delta] = []
        self._latest: Any = None
        self._strict_level, self._index, self._tokens = 0, -1, 0

    def get_structural_tag(self, request: Any, *, reasoning: bool = False, strict_level: int = 0) -> None:
        """Releases differ in what they make of a tag, so `adjust_request` sets ours."""
        self._strict_level = strict_level

    def adjust_request(self, request: Any) -> Any:
        # Mistral's tokenizer keeps its markers anyway, and in 0.30 it breaks characters if it may skip nothing.
        request.skip_special_tokens = getattr(self.model_tokenizer, "IS_MISTRAL_TOKENIZER", False)
        request.spaces_between_special_tokens = False
        reasoning = self._reasoner.reasoning
        if reasoning == "open" and _waits_for_reasoning(request):
            reasoning = "closed"
        own = request.extract_structured_outputs()
        try:
            tag = MODEL.grammar(_demand(request, self._strict_level), _answer(own), own is not None, reasoning)
        except Unenforceable as error:
            raise VLLMValidationError(str(error)) from None
        if tag:
            request.structured_outputs = StructuredOutputsParams(structural_tag=tag)
            setattr(request, "response_format" if _is_chat(request) else "text", None)
        return request

    def extract_tool_calls(self, model_output: str, request: Any) -> Any:
        message = self._reasoner.message
        calls = [
            {"id": call.id or _new_id(), "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
        return ExtractedToolCallInformation(tools_called=bool(calls), tool_calls=calls, content=message.content or None)

    def extract_tool_calls_streaming(
        self,
        previous_text: str,
        current_text: str,
        delta_text: str,
        previous_token_ids: Sequence[int],
        current_token_ids: Sequence[int],
        delta_token_ids: Sequence[int],
        request: Any,
    ) -> Any:
        if self._parser is None:
            self._parser = Parser(*self._reasoner.setup(request))
            self._is_chat = _is_chat(request)
        self._tokens += len(delta_token_ids)
        self._latest = self._message(self._parser.feed(delta_text))
        return self._latest

    def finish_streaming(self) -> Any:
        """vLLM adds this to the latest message."""
        if self._parser is None:
            return None
        last = self._message(self._parser.finish(), is_last=True)
        if not self._is_chat:
            _keep_call_or_text([it for it in (self._latest, last) if it], len(self._parser.whole_calls()))
        return last

    def _message(self, deltas: list[Delta], is_last: bool = False) -> Any:
        if self._held:
            deltas, self._held = self._held + deltas, []
        fields: dict[str, Any] = {}
        for place, (kind, text, id) in enumerate(deltas):
            if kind == "arguments" and "tool_calls" in fields:
                fields["tool_calls"][-1]["function"]["arguments"] += text
            elif kind == "arguments":
                fields["tool_calls"] = [{"index": self._index, "function": {"arguments": text}}]
            elif kind == "name":
                self._index += 1
                call = {"index": self._index, "id": id or _new_id(), "type": "function"}
                fields.setdefault("tool_calls", []).append(call | {"function": {"name": text, "arguments": ""}})
            elif "tool_calls" in fields and not is_last:
                self._held = deltas[place:]  # vLLM sends a message's text first, which would cut the call in two
                break
            else:
                fields[kind] = fields.get(kind, "") + text
                if kind == "reasoning":
                    self._reasoner.tokens = self._tokens
        return DeltaMessage(**fields) if fields else None


def _keep_call_or_text(messages: list[Any], whole_calls: int) -> None:
    """Responses fails on a last message that carries on a call and has text too, as it sends the text first."""
    calls = [call for message in messages for call in message.tool_calls]
    if not calls or calls[0].id or not any(message.content or message.reasoning for message in messages):
        return
    for message in messages:
        if calls[0].index < whole_calls:
            message.content = message.reasoning = None
        else:  # the text has all of a broken call
            message.tool_calls = [call for call in message.tool_calls if call.index != calls[0].index]


def _waits_for_reasoning(request: Any) -> bool:
    """Whether a grammar does. In the earlier releases it does not, if the client asks not to see the reasoning."""
    if hasattr(request, "resolve_reasoning_ended"):
        return not request.resolve_reasoning_ended(None, [])
    return bool(request.include_reasoning) or not _is_chat(request)


def _is_chat(request: Any) -> bool:
    """Anthropic's requests have become these. The others are of Responses."""
    return hasattr(request, "messages")


def _tools(request: Any) -> list[Tool]:
    if not request.tools or request.tool_choice == "none":
        return []
    if _is_chat(request):
        functions = [vars(tool.function) for tool in request.tools]
    else:
        functions = iter_response_function_tool_dicts(request.tools)
    return [Tool(it["name"], it.get("parameters"), bool(it.get("strict"))) for it in functions]


def _demand(request: Any, strict_level: int) -> Demand:
    tools, choice = _tools(request), request.tool_choice or "auto"
    if not isinstance(choice, str):
        name = getattr(getattr(choice, "function", choice), "name", None)
        tools, choice = [tool for tool in tools if tool.name == name], "named"
    required = choice in ("required", "named")
    if required and not tools:
        raise Unenforceable("This tool_choice cannot be enforced. Use auto, none, required or a function's name.")
    return Demand(tools, required, request.parallel_tool_calls is not False and choice != "named", strict_level)


def _answer(constraint: Any) -> dict[str, Any] | None:
    """None for one that vLLM must be left to enforce with another backend."""
    if constraint is None or constraint.whitespace_pattern or constraint.disable_any_whitespace:
        return None
    answer = answer_format({"type": "object"} if constraint.json_object else constraint.json, constraint.regex)
    schema = answer and answer.get("json_schema")
    return None if schema and has_xgrammar_unsupported_json_features(schema) else answer


def _new_id() -> str:
    return uuid.uuid4().hex[:9]  # Mistral's templates take no other length


ReasoningParserManager.register_module(__package__, module=Reasoner)
ToolParserManager.register_module(__package__, module=CallParser)
