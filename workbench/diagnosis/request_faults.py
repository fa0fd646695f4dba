"""The doctor's checks of the request behind a prompt or a pasted output. A model copies what its history shows."""

from workbench.corpus.fixture import PASTED
from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import diagnose
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.wire.request import Request

_COPIED = ("call-id-form", "call-flattened", "history-invalid-json")


def request_faults(case: Case) -> list[Symptom]:
    fixture = case.fixture
    if fixture is None or PASTED not in fixture.tags or not fixture.request.messages:
        return []
    found = faults_of_request(fixture.request, fixture.model)
    return sorted(found, key=lambda symptom: not explains_the_mistake(symptom, case))


def faults_of_request(request: Request, model: Model) -> list[Symptom]:
    capture = Capture(request.source, request.line, model=model.repo, stated_model=model, request=request)
    return [symptom for symptom in diagnose([capture]).findings if symptom.severity != "note"]


def explains_the_mistake(symptom: Symptom, case: Case) -> bool:
    return case.model_fault is not None and symptom.code in _COPIED
