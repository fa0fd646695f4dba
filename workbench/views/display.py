"""How the plain data of the lower layers shows as the last line of a cell."""

from typing import Any

from workbench.corpus.fixture import Fixture
from workbench.corpus.masking import masked_fixture
from workbench.diagnosis.blame import Recovered
from workbench.diagnosis.doctor import Diagnosis
from workbench.diagnosis.probe.conclusions import ProbeResult
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.views.html import render
from workbench.views.runs import Runs
from workbench.views.score import score
from workbench.views.shares import shares_of


def runs(shown: Runs) -> Any:
    shares = {run.name: shares_of(run) for run in shown.members}
    return render("runs", rows=[(run, score(run.cases)) for run in shown.members], shares=shares)


def case(*shown: Case) -> Any:
    from workbench.views.stepper import stepper

    return stepper(list(shown))


def model(shown: Model) -> Any:
    from workbench.views.model_sample import model_sample

    return model_sample(shown)


def fixture(shown: Fixture) -> Any:
    return render("fixture", fixture=masked_fixture(shown))


def diagnosis(shown: Diagnosis) -> Any:
    rates = [(rate.group, rate.failed, rate.total, rate.codes) for rate in shown.rates]
    several = sum(rate.total for rate in shown.rates) > 1
    return render("diagnosis", verdict=shown.verdict, findings=shown.findings, rates=rates if several else [])


def probe(shown: ProbeResult) -> Any:
    rates = [(f"{row.route}: {row.trial}", row.failed, row.answered, row.codes) for row in shown.rows]
    return render("diagnosis", verdict=shown.conclusion, findings=shown.first_of_each_code, rates=rates)


def recovered(shown: Recovered) -> Any:
    from IPython.display import display

    display(render("diagnosis", verdict=shown.verdict, findings=[], rates=[]))  # type: ignore[no-untyped-call]
    return case(*shown.cases)
