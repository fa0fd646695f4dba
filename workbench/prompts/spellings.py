"""Whether two prompts say the same of one value."""

import json
from decimal import Decimal, InvalidOperation

from workbench.prompts.parts import Part


def says_the_same(written: str, wanted: str, part: Part) -> bool:
    """Another spelling of the same JSON does no harm, and nor does other space around prose."""
    if not isinstance(part.value, str):
        try:
            return Decimal(written) in (Decimal(wanted), Decimal(str(part.value)))
        except InvalidOperation:
            return written == wanted
    readings, right = _readings(written), _readings(wanted) | {part.value}
    if part.kind in ("schema", "text"):
        readings, right = {text.strip() for text in readings}, {text.strip() for text in right}
    if readings & right:
        return True
    try:  # a result that is JSON, written out again
        return bool(json.loads(written, parse_float=Decimal) == json.loads(part.value, parse_float=Decimal))
    except ValueError:
        return False


def _readings(text: str) -> set[str]:
    """The text as it stands, and as the inside of a JSON string."""
    try:
        return {text, json.loads(f'"{text}"')}
    except ValueError:
        return {text}
