"""The process that runs templates. Each line of input is one rendering to do, and gets one line back."""

import json
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment

MEMORY_BYTES = 1 << 30
MAX_OUTPUT_CHARACTERS = 64 << 20


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks text for training. Its body has a scope of its own."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_write"), [], [], body).set_lineno(line)

    def _write(self, caller: Callable[[], str]) -> str:
        return caller()


def _tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=64)
def _compile(text: str, dialect: str) -> jinja2.Template:
    # llama.cpp lets a template append to lists. All that it can change here is its own copy.
    kind = SandboxedEnvironment if dialect == "llama.cpp" else ImmutableSandboxedEnvironment
    environment = kind(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols])
    environment.filters["tojson"] = _tojson
    if dialect == "llama.cpp":
        environment.filters |= {"tojson": _lenient_tojson, "from_json": json.loads, "fromjson": json.loads}
    environment.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    return environment.from_string(text)


def _lenient_tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)


def _answer(text: str, variables: dict[str, Any], dialect: str) -> tuple[str | int | None, ...]:
    try:
        written = _compile(text, dialect).render(variables)
    except jinja2.TemplateSyntaxError as error:
        return "broken", f"line {error.lineno}: {str(error.message).rstrip('.')}"
    except MemoryError:
        return "broken", "it needs too much memory"
    except RecursionError:
        return "refused", "it calls itself without end"
    except Exception as error:  # a template is a program, and can raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        return "refused", str(error)[:400], *lines[-1:]
    return ("written", written) if len(written) <= MAX_OUTPUT_CHARACTERS else ("broken", "it writes too much")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for line in sys.stdin:
        # The timer counts CPU time, and its signal ends the process even inside a call into C.
        signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
        print(json.dumps(_answer(*json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
