"""What a reader must know of a result's footing."""

from collections.abc import Iterator

from workbench.judge.case import Case


def caveats(case: Case) -> Iterator[str]:
    model = case.fixture.model if case.fixture else None
    if model and model.basis == "guess":
        yield (
            f"The format is a guess from the model's name: that of {model.original.repo}. "
            "The model's own chat template would settle it."
        )
    if case.stand_in_template:
        yield "The chat template was a stand-in. With the model's own, the result may differ."
    if case.ignored:
        yield f"The replay ignored these fields of the request: {', '.join(case.ignored)}."
