"""Untrusted text made visible. `assets/text.js` draws the same glyphs."""

import re
import unicodedata

# A single space between two words needs no drawing. Every other kind does, as does one alone in quotes.
_UNSEEN = re.compile(r'(?<!\S) | (?!\S)|(?<=") (?=")|[^ -~]')
_GLYPHS = {" ": "·", "\n": "↵", "\t": "⇥", "\x7f": "␡"}
_JOINERS = "\u200d\ufe0f"  # parts of emoji


def visible(text: str, breaks: bool = False) -> str:
    """With `breaks`, a newline is drawn and also kept."""

    def draw(found: re.Match[str]) -> str:
        char = found[0]
        if char in _GLYPHS:
            return _GLYPHS[char] + ("\n" if breaks and char == "\n" else "")
        if char < " ":
            return chr(0x2400 + ord(char))
        unseen = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zs", "Zl", "Zp") and char not in _JOINERS
        return f"‹U+{ord(char):04X}›" if unseen else char

    return _UNSEEN.sub(draw, text)
