"""A server reads the chat template several times as it starts, and that is most of the cost of switching parsers."""

from collections.abc import Callable
from typing import Any

_MOST = 64


def remember_templates() -> None:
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
