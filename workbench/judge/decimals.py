"""Numbers with more digits than a float holds, which compare as equal after a parser has rounded them."""

import re
from decimal import Decimal

# A float keeps any 15 digits, unless the exponent is out of its range.
_BEYOND_A_FLOAT = re.compile(r"\d[\d.]{15}|\d[eE][-+]?\d{3}")


def may_be_rounded(text: str) -> bool:
    return _BEYOND_A_FLOAT.search(text) is not None


def is_rounded(written: str, returned: str) -> bool:
    """Whether a digit that the model wrote is lost. Digits added after its last, as in 0.10000000000000001, are not."""
    if not may_be_rounded(written):
        return False
    try:
        wanted, got = Decimal(written), Decimal(returned)
        last_place = Decimal(1).scaleb(int(wanted.as_tuple().exponent))
        return 2 * abs(wanted - got) > last_place
    except (ArithmeticError, ValueError):  # one of them is no number
        return False
