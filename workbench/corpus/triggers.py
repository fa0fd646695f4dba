"""The values that set known bugs off. A test holds that they find each bug of docs/found.md that lies in a value."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Trigger:
    """What one call gives to whatever a schema leaves free."""

    name: str
    about: str  # of one argument
    scenarios: tuple[str, ...] = ()  # ours that it stands for, the most like it first
    text: str = "sample"
    integer: int = 3
    number: float = 2.5
    second: str = ""  # the text in a second item of a list
    prefers: str = "string"  # where several types are allowed
    is_empty: bool = False  # null where that is allowed, and empty lists

    def varied(self, place: int) -> "Trigger":
        """For the item at that place of a list whose items must differ."""
        if place == 0:
            return self
        return replace(self, text=f"{place}{self.text}", integer=self.integer + place, number=self.number + place)


_BEYOND_FLOATS = 2**53 + 1
_OF_TYPES = ("numbers-and-booleans", "object-last", "list-of-objects", "hunted-ref-to-number", "hunted-const-integer")
_OF_NAMES = ("dotted-name", "hyphenated-name", "keys-like-the-envelope", "hunted-colon-in-name")
PLAIN = Trigger("plain", "a plain value", (*_OF_TYPES, *_OF_NAMES))
CHOICE = Trigger("choice", "a choice that looks like another type", ("strings-without-a-plain-type",))
TRIGGERS = (
    Trigger("trailing-newline", "text that ends in a newline", ("trailing-newline",), "build/\n"),
    Trigger("whitespace", "indented text", ("indented-code",), "  indented\n\tline\n"),
    Trigger("blank-lines", "text between blank lines", ("blank-lines-around",), "\n\n# Notes\n\n"),
    Trigger("only-whitespace", "nothing but whitespace", ("only-whitespace",), "    "),
    Trigger("crlf", "Windows line ends", ("crlf",), "one\r\ntwo"),
    Trigger("lookalike", "text that looks like a number", ("number-as-string",), "3.10"),
    Trigger("digits", "text of digits", ("any-of-types",), "2024"),
    Trigger("leading-zeros", "digits with zeros in front", ("leading-zeros",), "007"),
    Trigger("underscored-digits", "digits with an underscore", ("underscored-digits",), "7041_2280"),
    Trigger("repeats", "one token many times over", ("hunted-run-of-zeros",), "a" + " a" * 33),
    Trigger("true", "the word true", ("true-as-string",), "true"),
    Trigger("null", "the word null", ("null-as-string",), "null"),
    Trigger("json-text", "text that is JSON", ("json-as-string",), '{"a": [1, true]}'),
    Trigger("quoted", "text in quotes", ("quoted-string",), '"hello"'),
    Trigger(
        "escapes",
        "quotes, backslashes and tags",
        ("quotes-and-backslashes", "html-entities"),
        'say "hi" in C:\\new &amp; <b>it\'s</b>',
    ),
    Trigger("colour-code", "a terminal's colour code", ("hunted-escape-character",), "\x1b[31mred"),
    Trigger("angle", "text that ends in <", ("value-ends-in-angle",), "if a <"),
    Trigger("marker-start", "text that holds <|", ("hunted-marker-start-in-value",), "f <| x"),
    Trigger("braces", "braces that do not pair up", ("unbalanced-braces",), "}} else {"),
    Trigger("brackets", "brackets that do not pair up", ("brackets-in-nested-lists",), "b]", second="[c"),
    Trigger("unicode", "characters of several tokens", ("split-characters",), "Grüße, 東京 🫠"),
    Trigger(
        "extremes",
        "a long integer or a tiny number",
        ("big-integer", "exponents"),
        integer=_BEYOND_FLOATS,
        number=1e-07,
    ),
    Trigger(
        "number",
        "a number where other types are allowed",
        ("hunted-boolean-or-integer", "hunted-one-of", "hunted-any-type"),
        prefers="number",
    ),
    Trigger(
        "long-number",
        "a long integer",
        ("big-integer",),
        integer=_BEYOND_FLOATS,
        number=_BEYOND_FLOATS,
        prefers="number",
    ),
    Trigger("huge-number", "a number with an exponent", ("exponents",), number=6.022e23, prefers="number"),
    Trigger("boolean", "a boolean where other types are allowed", ("hunted-boolean-or-string",), prefers="boolean"),
    Trigger("list", "a list where other types are allowed", prefers="array"),
    Trigger("object", "an object where other types are allowed", prefers="object"),
    CHOICE,
    Trigger(
        "empty",
        "an empty value, zero or null",
        ("empty-string", "nullable-types", "empty-containers"),
        text="",
        integer=0,
        number=0.0,
        is_empty=True,
    ),
)
# What a parser makes of these does not depend on what follows them.
ANYWHERE = {
    *("plain", "crlf", "digits", "leading-zeros", "underscored-digits", "repeats", "true", "null"),
    *("colour-code", "marker-start", "unicode"),
}
