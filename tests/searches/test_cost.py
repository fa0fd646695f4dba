from types import SimpleNamespace

import pytest
from wrong_parsers import MODEL, Linear, Quadratic

import workbench as wb
from workbench.engines import custom
from workbench.errors import InputError, WorkbenchError


@pytest.fixture
def curves(monkeypatch):
    """On a clock that ticks once for each step and once for each character that a parser looks at."""
    clock = SimpleNamespace(now=0)

    def tick(count=1):
        clock.now += count
        return clock.now / 1e6

    monkeypatch.setattr(custom, "time", SimpleNamespace(perf_counter=tick))
    for parser in (Linear, Quadratic):
        monkeypatch.setattr(parser, "scan", lambda self, text: tick(len(text)))
    return wb.cost([Linear, Quadratic], MODEL, longest=800)


def test_a_quadratic_parser_is_told_from_a_linear_one(curves):
    assert [curve.exponent for curve in curves.curves] == pytest.approx([1, 1, 2, 1], abs=0.05)
    assert "exponent 2.0" in repr(curves) or "exponent 1.9" in repr(curves)
    assert "image/svg+xml" in curves._repr_html_()


def test_text_that_is_held_back_is_counted(curves):
    sent_on, held = curves.curves[1].measures[-1], curves.curves[2].measures[-1]
    assert sent_on.held == 0 and 0.95 * held.tokens < held.held <= held.tokens


def test_what_cannot_be_timed_is_refused():
    with pytest.raises(InputError, match="too few"):
        wb.cost(Linear, longest=10)
    with pytest.raises(WorkbenchError, match="no built-in parser"):
        wb.cost("ollama", "zai-org/GLM-4.5", longest=400)
