"""Secrets to plant, and a search that finds them in whatever is written: packed, escaped or a token at a time."""

import base64
import gzip
import random
import re
from contextlib import suppress

# A secret's letters are rare in all else, so they stay neighbours once every other character is dropped.
_RARE, _STRETCH = "QXZJKVW", 12
_PACKED = re.compile(rb"H4sI[A-Za-z0-9+/]+=*")


class Planted(dict):
    """A secret for each name that is asked for."""

    def __missing__(self, name):
        dice = random.Random(name)
        self[name] = "".join(dice.choice(_RARE) + dice.choice("abcdefgh0123456789|:+") for _ in range(24)) + "7"
        return self[name]

    def found_in(self, *texts):
        """The names of those of which any of the texts holds half or more."""
        data = b"\n".join(
            unpacked(text if isinstance(text, bytes) else text.encode(errors="replace")) for text in texts
        )
        letters = _rare_letters(data.decode("latin-1"))
        found = []
        for name, secret in self.items():
            own = _rare_letters(secret)
            if any(own[at : at + _STRETCH] in letters for at in range(len(own) - _STRETCH + 1)):
                found.append(name)
        return found

    def found_under(self, *folders):
        """The same for each file that holds any."""
        found = {}
        for path in (path for folder in folders for path in folder.rglob("*")):
            with suppress(FileNotFoundError):
                if path.is_file() and (names := self.found_in(path.read_bytes())):
                    found[str(path)] = names
        return found


def _rare_letters(text):
    return re.sub(f"[^{_RARE}]+", "", text)


def unpacked(data):
    """A gzipped file, or a page with its packed steppers."""
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    return _PACKED.sub(lambda found: unpacked(base64.b64decode(found[0])), data)
