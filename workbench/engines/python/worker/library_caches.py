"""The library calls that a worker remembers. Keep a patch here only if it saves a twentieth of the time or more.

Each figure is the CPU time of one worker, from its start to its end, with and without the patch.
"""

from collections.abc import Callable
from typing import Any

_MOST = 64
_SHORTEST_PROMPT = 200  # characters; a parser's markers must not push the prompt out
last_prompt: dict[object, Any] = {}  # cleared when the vocabulary changes


def remember_last_prompt() -> None:
    """Each strategy has the same prompt, which a stub tokenizer encodes byte by byte.

    On the 203 public fixtures of four families, this saves SGLang 0.5.20 one second of fifteen, by a profile.
    """
    from tokenizers import Tokenizer

    encode = Tokenizer.encode_batch

    def encode_once(tokenizer: Any, texts: Any, **options: Any) -> Any:
        if len(texts) != 1 or len(texts[0]) < _SHORTEST_PROMPT:
            return encode(tokenizer, texts, **options)
        key = (
            tokenizer,
            repr((texts, options, tokenizer.truncation, tokenizer.padding, tokenizer.encode_special_tokens)),
        )
        if key not in last_prompt:
            last_prompt.clear()
            last_prompt[key] = encode(tokenizer, texts, **options)
        return last_prompt[key]

    Tokenizer.encode_batch = encode_once  # type: ignore[method-assign,assignment]


def remember_sound_schemas() -> None:
    """SGLang checks each tool's schema on every request.

    On the 155 public fixtures of glm, qwen3-hermes and qwen3-xml, this takes SGLang 1.0.1 from 12.3 s to 8.1 s.
    """
    from jsonschema import Draft202012Validator

    check = Draft202012Validator.check_schema
    sound: set[str] = set()

    def check_once(schema: object, **options: Any) -> None:
        key = repr((schema, options))
        if key not in sound:
            check(schema, **options)  # type: ignore[arg-type]
            sound.add(key)

    Draft202012Validator.check_schema = check_once  # type: ignore[method-assign,assignment]


def remember_templates() -> None:
    """A server reads the chat template several times as it starts, and `fit` starts one for each pair of parsers.

    In `fit zai-org/GLM-4.7`, this takes vLLM 0.36.0 from 16.4 s to 13.6 s, and SGLang 1.0.1 from 26.7 s to 23.0 s.
    """
    import jinja2

    for name in ("parse", "compile"):
        setattr(jinja2.Environment, name, _remembering(getattr(jinja2.Environment, name)))


def _remembering(method: Callable[..., Any]) -> Callable[..., Any]:
    results: dict[str, Any] = {}

    def remembered(environment: Any, source: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(source, str):
            return method(environment, source, *arguments, **options)
        # The result depends on the environment's settings, and on which extensions, filters and tests it has.
        settings = {name: value for name, value in vars(environment).items() if isinstance(value, str | bool)}
        names = [*environment.extensions, *environment.filters, *environment.tests]
        key = repr((type(environment), settings, names, source, arguments, options))
        if key not in results:
            if len(results) >= _MOST:
                results.clear()
            results[key] = method(environment, source, *arguments, **options)
        return results[key]

    return remembered
