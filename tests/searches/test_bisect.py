from dataclasses import fields, replace
from types import SimpleNamespace

import pytest

import workbench as wb
from workbench.engines.base import Build, Settings
from workbench.engines.registry import create_engine
from workbench.errors import InputError, WorkbenchError
from workbench.judge.case import Case
from workbench.judge.harm import HARMFUL
from workbench.searches.bisect import Bisection, bisect, versions_in
from workbench.searches.recorded_bisections import bad_releases_of
from workbench.views.case_details import report_details
from workbench.views.notes import notes_on
from workbench.views.searches.bisection import BisectView

STATUSES = {"p": "pass", "f": "fail", "s": "soft_pass", "e": "error", "u": "unsupported"}


def history(letters, each=False):
    """A letter for each release. `x` cannot be installed."""
    tried = []

    def replay(version):
        tried.append(version)
        if (letter := letters[int(version)]) == "x":
            raise WorkbenchError("It does not start.")
        return Case(version, Build(version), "a/b", STATUSES[letter], reason="No parser.")

    found = bisect([str(place) for place in range(len(letters))], replay, each)
    assert len(tried) == len(set(tried))
    return found, [
        (int(it["from"]), int(it["to"]), it["before"][0], it["after"][0]) for it in BisectView(found).changes
    ]


@pytest.mark.parametrize("at", range(1, 33))
def test_one_change_is_found_in_few_replays(at):
    found, changes = history("p" * at + "f" * (33 - at))
    assert changes == [(at - 1, at, "p", "f")] and len(found.cases) <= 7


def test_each_change_between_unlike_ends_is_found():
    assert history("fffsssspp")[1] == [(2, 3, "f", "s"), (6, 7, "s", "p")]


def test_like_ends_hide_changes_unless_each_is_tried():
    assert history("pfp")[1] == []
    assert history("pfp", each=True)[1] == [(0, 1, "p", "f"), (1, 2, "f", "p")]


def test_releases_that_cannot_be_driven_are_named_and_never_fail():
    found, changes = history("xuppexffx")
    assert changes == [(3, 6, "p", "f")] and sorted(found.skipped) == list("01458")
    assert "5         skipped       It does not start." in repr(BisectView(found))
    assert "It does not start." in BisectView(found)._repr_html_()
    assert history("xpex")[1] == history("xx")[1] == []


def test_releases_come_from_the_registries():
    assert versions_in("0.17.7..0.18.3", create_engine("ollama", Settings())) == ["0.17.7", "0.18.3"]
    found = versions_in("5.16.0..5.17.0", create_engine("transformers", Settings()))
    assert (found[0], found[-1]) == ("5.16.0", "5.17.0")
    assert versions_in("0.10.0, 0.9.0", create_engine("vllm", Settings())) == ["0.9.0", "0.10.0"]


@pytest.mark.parametrize(
    ("engine", "versions", "message"),
    [
        ("ollama", "0.24.0", "fewer than two"),
        ("ollama", "0.17.0..", "not a version"),
        ("ollama@0.24.0", "1..2", "only the engine's name"),
    ],
)
def test_bad_ranges_are_refused(engine, versions, message):
    with pytest.raises(InputError, match=message):
        wb.bisect("glm/glm47--one-call", engine, versions)


def test_ollama_mended_the_missing_tag():
    found = wb.bisect("glm/glm47-missing-last-close-arg-value", "ollama", "0.0.1,0.17.7,0.24.0", "public").to_json()
    [change] = found["changes"]
    assert (
        change.items()
        > {"from": "0.17.7", "to": "0.24.0", "before": "fail", "after": "pass", "change": "fixed"}.items()
    )
    assert list(found["skipped"]) == ["0.0.1"]


def test_a_worse_harm_under_the_same_status_is_a_change(recorded):
    id = "glm/glm47--call-markers-in-value"
    found = wb.bisect(id, "ollama", "0.17.7,0.24.0")
    assert "regressed between 0.17.7 and 0.24.0: client-error → wrong-call" in repr(found)
    changes = wb.compare("ollama@0.17.7", recorded["ollama@0.24.0"]).changes.set_index("fixture_id")
    assert [(it["change"], it["what"]) for it in found.changes] == [tuple(changes.loc[id, ["change", "what"]])]


@pytest.mark.parametrize(
    ("harms", "sentences"),
    [
        ("--ll-", ["Bad since 2, last in 3, and fixed in 4."]),
        ("ll", ["Bad since 0 or earlier, and still in 1."]),
        (
            "-lw",
            ["Bad since 1, last in 1, and bad in another way in 2.", "Bad since 2, the latest release that was tried."],
        ),
        ("lb", ["Bad since 0 or earlier, last in 0, and blocked in 1."]),
        ("-h-", []),
    ],
)
def test_each_stretch_of_one_harm_has_its_first_and_last_release(harms, sentences):
    names = {"-": None, "h": "harmless", "l": "lost-call", "w": "wrong-call"}
    cases = {
        str(place): SimpleNamespace(harm=names.get(letter), was_replayed=letter != "b", shown_status="blocked")
        for place, letter in enumerate(harms)
    }
    assert [stretch.sentence for stretch in Bisection(list(cases), cases, {}).bad_releases] == sentences


def test_a_recorded_case_says_since_when_it_is_bad_and_a_bisection_agrees(recorded):
    case = recorded.case("gemma4/31b--cut-in-value", "ollama@0.24.0")
    stretch = bad_releases_of(case)
    assert (stretch.before, stretch.first, stretch.last) == ("0.20.2", "0.20.7", "0.24.0")
    assert stretch.sentence in list(notes_on(case))
    assert stretch.sentence in report_details(case)
    assert wb.bisect(case, "ollama", "0.20.2,0.20.7,0.24.0").bisection.bad_releases == [stretch]


def test_a_case_that_was_set_up_otherwise_or_has_another_harm_gets_no_recorded_releases(recorded):
    case = recorded.case("gemma4/31b--cut-in-value", "ollama@0.24.0")
    whole = Case(**{field.name: getattr(case, field.name) for field in fields(Case)})
    assert bad_releases_of(whole)
    for build in (replace(case.build, details={"engine_args": ["--x"]}), replace(case.build, version="0.20.2")):
        assert bad_releases_of(replace(whole, build=build)) is None
    assert bad_releases_of(replace(whole, checks=())) is None


def test_every_confirmed_harm_of_a_recorded_release_was_bisected(recorded):
    runs = [run for run in recorded.members if run.engine.is_plain and run.engine.is_installable]
    harms = [case for run in runs for case in run.cases if case.harm in HARMFUL and not case.caveats]
    assert sum(bad_releases_of(case) is not None for case in harms) == len(harms)
