"""Whether the value under a name is a key, and not a reference to one or a program's code."""

import json
import re
from functools import lru_cache
from typing import Literal

Secrecy = Literal["sure", "maybe"] | None

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_UNSPEAKABLE = re.compile(r"[^aeiouy\d]{6}|^[^aeiouy\d]{4}.*[aeiouy]", re.IGNORECASE)
_SECRETS = {"authorization", "password", "passwd", "passphrase", "pgpassword", "secret", "apikey", "authtoken"}
_SECRETS_OF_A_SETTING = {"auth", "cookie", "sig", "signature", "credential", "credentials", "pass", "pwd"}
# The words before `key` or `token` that settle what it is.
_OF_A_SECRET = {
    *("api", "access", "secret", "subscription", "private", "auth", "bearer", "refresh", "security", "license"),
    *("master", "account", "functions", "virtual", "signing", "encryption", "hf"),
}
_OF_NO_SECRET = {
    *("primary", "foreign", "sort", "partition", "cache", "public", "idempotency", "socket", "hot", "page"),
    *("next", "continuation", "bos", "eos", "eot", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end"),
    *("special", "max", "min", "first", "last", "per"),
}
_NO_VALUES = {
    "none",
    "null",
    "true",
    "false",
    "required",
    "optional",
    "read",
    "write",
    "str",
    "string",
    "bytes",
    "bool",
}
_REFERENCES = (
    r"\$\{?(?:[A-Z_][A-Z0-9_]*|[a-z_]+)\}?|\$[({](?!\w+:-\w).*|%\w+%|%s|\{\{.*|!vault",  # of a shell or a template
    r"[A-Z_]+_(?:KEY|TOKEN|SECRET)|\[[A-Z_]+\]|(?i:your[\W_]\D*)",  # a variable's name, or a placeholder
    r"[\s*#.…|>_\"'\\-]*",  # masked or left out
)
_REFERENCE = re.compile("|".join(_REFERENCES), re.DOTALL)
MENTIONS_A_KEY = re.compile("key|token|secret|pass|auth|cred|env|config", re.IGNORECASE)


@lru_cache(maxsize=4096)
def secrecy(name: str, is_setting: bool = False) -> Secrecy:
    """What a name says of its value. A setting is a header, a flag, a URL's parameter or a shell's variable."""
    words = [word.lower() for word in _WORD.findall(name)]
    before, last = ["", "", *words][-2:]
    if last in _SECRETS or (before, last) == ("api", "keys") or words[-3:] == ["access", "key", "id"]:
        return "sure"
    if last in ("pass", "pwd") and before and name.isupper():
        return "sure"
    if last in _SECRETS_OF_A_SETTING:
        return "maybe" if is_setting or last == "auth" else None
    if last not in ("key", "token") or before in _OF_NO_SECRET:
        return None
    if before in _OF_A_SECRET or (is_setting and (last == "token" or name.lower().startswith("x-"))):
        return "sure"
    return "maybe" if is_setting or before or last == "token" or name.isupper() else None


def is_secret(name: str, value: str, is_setting: bool = False, is_literal: bool = True) -> bool:
    """A value that is not `is_literal` stands with no quotes where a program may have an expression."""
    kind = secrecy(name, is_setting)
    if kind is None:  # as in `API_KEY_PROD`, whose last word may as well say that it is no key
        is_qualified = name.isupper() and secrecy(name.rpartition("_")[0]) == "sure"
        return is_qualified and is_random(value) and not is_reference(value)
    if is_reference(value) or value.lower() in _NO_VALUES:
        return False
    if kind == "sure":
        return is_literal or not is_code(value)
    if is_setting or name.isupper():
        is_one_word = is_setting and name.isupper() and value.isalpha()  # which in a shell is no program's name
        return len(value) >= 8 and (is_one_word or not (is_code(value) or _is_path(value)))
    return is_random(value, 20 if name.lower().endswith("key") else 12)


def is_reference(value: str) -> bool:
    """Whether it stands for a key, or is a structure, as `<your key>`, `{self.token}` and `["a", "b"]` do."""
    inner = value[1:].rstrip("}>()")
    if value.startswith(("{", "<")) and (is_code(inner) or is_words(inner.strip("|/"))):
        return True
    if re.fullmatch(r"[a-z_]\w*(\.[A-Za-z_]\w*)+", value) and MENTIONS_A_KEY.search(value) and is_words(value):
        return True
    try:
        return bool(_REFERENCE.fullmatch(value)) or (value[0] in "[{" and json.loads(value) is not None)
    except (ValueError, RecursionError):
        return False


def is_code(value: str) -> bool:
    """Whether it reads as a word, a number or an expression. `hunter2` and `my-key` do not, and `conf.key_v2` does."""
    head = re.match(r"[A-Za-z_][\w.]*(?=[(\[,;)]|$)", value)
    if not head:
        return bool(re.fullmatch(r"-?[\d.]{1,11}|[(\[{]|\{\*\*.*", value))
    name = head[0]
    if value.startswith(("(", "["), head.end()) and (name.islower() or is_words(name)):
        return True
    if "." not in name and (re.search(r"\d\d$", name) or (name.isalnum() and name[-1].isdigit())):
        return False
    return is_words(name) or (name.endswith(("Key", "Token", "Secret")) and is_words(re.sub(r"\d", "", name)))


def _is_path(value: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9_.~-]*/[a-z0-9_.~/-]+", value)) and not is_random(value)


def is_random(value: str, least: int = 12) -> bool:
    return any(not is_words(run) for run in re.findall(rf"[A-Za-z0-9]{{{least},}}", value))


def is_words(text: str) -> bool:
    """Whether it reads as a name that a person chose, such as `searchModelsByTask` or `create_ipv4_rule`."""
    if re.search(r"\d{5}|[^\w\s.:/-]", text):
        return False
    words = _WORD.findall(re.sub(r"(?<=[_.-])v\d+\b", "", text))
    if any(len(word) > 15 or _UNSPEAKABLE.search(word) for word in words):
        return False
    least = 4.5 if re.search("[A-Za-z0-9]{30}", text) else 3.2  # letters in a word, on average
    odd = sum(not re.search("(?i)[aeiouy]", word) for word in words)
    return odd <= max(1, (len(words) + 1) // 3) and (len(words) < 4 or len(text) >= least * len(words))
