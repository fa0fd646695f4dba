"""When two parses are the same: strictly, or under `soft-v1`, which ignores the whitespace around text fields."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from workbench.files import refuse_constant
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
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not (level := [child for container in containers for child in container]):
            return value
    raise ValueError(f"nested more than {MAX_DEPTH} deep")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(result := dict(pairs)) < len(pairs):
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


def strings_in(value: Any) -> Iterator[str]:
    """Every key and string of a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(item)


def exception_type(parse: Parse) -> str | None:
    return parse.exception and (parse.exception.partition(":")[0].strip() or parse.exception)


def compare_text(left: str | None, right: str | None) -> Status:
    left, right = left or "", right or ""
    return "pass" if left == right else "soft_pass" if left.strip() == right.strip() else "fail"


def compare(
    wanted: Parse, got: Parse, label: str, got_label: str = "got", text_at_worst: Status = "fail"
) -> tuple[Status, str | None]:
    """The status of `got` against `wanted`, and the differences in words, which call the two by their labels."""
    found: list[tuple[Status, str, Any, Any]] = []
    if exception_type(wanted) != exception_type(got):
        found.append(("fail", "exception", wanted.exception, got.exception))
    for name in TEXT_FIELDS:
        left, right = getattr(wanted, name), getattr(got, name)
        if (status := compare_text(left, right)) != "pass":
            found.append((text_at_worst if status == "fail" else status, name, left or None, right or None))
    if call_names(wanted) != call_names(got):
        found.append(("fail", "tool_calls", call_names(wanted), call_names(got)))
    else:
        for place, (left, right) in enumerate(zip(wanted.tool_calls, got.tool_calls, strict=True)):
            if not same_arguments(left, right):
                found.append(("fail", f"tool_calls[{place}].arguments", left.arguments, right.arguments))
    words = "; ".join(
        f"{name}: {label} {_shown(name, left)}, {got_label} {_shown(name, right)}" for _, name, left, right in found
    )
    return worst(status for status, *_ in found), words or None


def _shown(field: str, value: Any) -> str:
    """Arguments are JSON text already, and quoting them again would double each backslash."""
    return _shortened(value) if field.endswith(".arguments") and value else brief(value)


def call_names(parse: Parse) -> list[str]:
    return [call.name for call in parse.tool_calls]


def brief(value: object, limit: int = 160) -> str:
    return _shortened(repr(value), limit)


def _shortened(text: str, limit: int = 160) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"


def parse_to_json(parse: Parse) -> Json:
    """The public form of a parse. Arguments that are not JSON stay the text that they were."""
    calls = [{"name": call.name, "arguments": arguments_or_text(call)} for call in parse.tool_calls]
    message = {
        "content": parse.content or None,
        "reasoning_content": parse.reasoning_content or None,
        "tool_calls": calls,
    }
    return message | ({"exception": parse.exception} if parse.exception else {})


def arguments_or_text(call: Call) -> Any:
    try:
        return decode_arguments(call.arguments)
    except ValueError:
        return call.arguments
