"""When two parses are the same: strictly, or under `soft-v1`, which ignores the whitespace around text fields."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from workbench.files import refuse_constant
from workbench.text import brief, shortened
from workbench.trace import Call, Json, Parse

Status = Literal["pass", "soft_pass", "fail", "error", "unsupported"]
STATUSES: tuple[Status, ...] = ("pass", "soft_pass", "fail", "error", "unsupported")
NORMALIZATION = "soft-v1"
TEXT_FIELDS = ("content", "reasoning_content")
MAX_DEPTH = 200


def worst(statuses: Iterable[Status]) -> Status:
    present = set(statuses)
    order: tuple[Status, ...] = ("fail", "error", "soft_pass")
    return next((status for status in order if status in present), "pass")


def decode_arguments(text: str | None) -> Any:
    """Strict JSON. Raises `ValueError` for no text, NaN, or a repeated key, of which clients keep either value."""
    if text is None:
        raise ValueError("no arguments were sent")
    try:
        value = json.loads(text, parse_constant=refuse_constant, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    if _depth(value) > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    return value


def _depth(value: Any) -> int:
    """Counted level by level, since recursion is what a deep value would overflow."""
    level, depth = [value], -1
    while level:
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
        level, depth = below, depth + 1
    return depth


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("a key is repeated")
    return result


def same_json(left: Any, right: Any) -> bool:
    """Equality in which 1 is 1.0, but not `true`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same_json, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def same_arguments(left: Call, right: Call) -> bool:
    if left.arguments == right.arguments:
        return True
    try:
        return same_json(decode_arguments(left.arguments), decode_arguments(right.arguments))
    except ValueError:
        return False


def same_call(left: Call, right: Call) -> bool:
    return left.name == right.name and same_arguments(left, right)


def strings_in(value: Any) -> Iterator[str]:
    """Every key and string of a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        yield from strings_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)


def argument_strings(parse: Parse) -> list[str]:
    return list(strings_in([arguments_or_text(call) for call in parse.tool_calls]))


def exception_type(parse: Parse) -> str | None:
    if not parse.exception:
        return None
    return parse.exception.partition(":")[0].strip() or parse.exception


def compare_text(left: str | None, right: str | None) -> Status:
    left, right = left or "", right or ""
    if left == right:
        return "pass"
    return "soft_pass" if left.strip() == right.strip() else "fail"


def compare(
    wanted: Parse, got: Parse, label: str, got_label: str = "got", text_at_worst: Status = "fail"
) -> tuple[Status, str | None]:
    """The status of `got` against `wanted`, and the differences in words, which call the two by their labels."""
    statuses: list[Status] = []
    sentences: list[str] = []

    def differ(field: str, left: str, right: str, status: Status = "fail") -> None:
        statuses.append(status)
        sentences.append(f"{field}: {label} {left}, {got_label} {right}")

    if exception_type(wanted) != exception_type(got):
        differ("exception", brief(wanted.exception), brief(got.exception))
    for field in TEXT_FIELDS:
        left, right = getattr(wanted, field), getattr(got, field)
        status = compare_text(left, right)
        if status != "pass":
            differ(field, brief(left or None), brief(right or None), text_at_worst if status == "fail" else status)
    if call_names(wanted) != call_names(got):
        differ("tool_calls", brief(call_names(wanted)), brief(call_names(got)))
    else:
        for place, (left, right) in enumerate(zip(wanted.tool_calls, got.tool_calls, strict=True)):
            if not same_arguments(left, right):
                differ(f"tool_calls[{place}].arguments", _shown_arguments(left), _shown_arguments(right))
    return worst(statuses), "; ".join(sentences) or None


def _shown_arguments(call: Call) -> str:
    """Arguments are JSON text already, and quoting them again would double each backslash."""
    return shortened(call.arguments) if call.arguments else repr(call.arguments)


def call_names(parse: Parse) -> list[str]:
    return [call.name for call in parse.tool_calls]


def parse_to_json(parse: Parse) -> Json:
    """The public form of a parse. Arguments that are not JSON stay the text that they were."""
    calls = [{"name": call.name, "arguments": arguments_or_text(call)} for call in parse.tool_calls]
    message: Json = {
        "content": parse.content or None,
        "reasoning_content": parse.reasoning_content or None,
        "tool_calls": calls,
    }
    if parse.exception:
        message["exception"] = parse.exception
    return message


def arguments_or_text(call: Call) -> Any:
    try:
        return decode_arguments(call.arguments)
    except ValueError:
        return call.arguments
