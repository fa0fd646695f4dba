"""Runs as JUnit XML, which CI services show as a list of tests."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from workbench.errors import InputError
from workbench.files import check_writable, read_bytes
from workbench.judge.case import Case
from workbench.runs.changes import has_regressed
from workbench.runs.run import Run
from workbench.text import printable

_JUNIT_START = re.compile(rb"\s*(<\?xml[^>]*>\s*)?(<testsuite|\Z)")


def check_junit_path(path: Path) -> None:
    """Only an earlier JUnit file may be replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --junit the name of a file, such as {path / 'junit.xml'}.")
    if path.is_file() and not _JUNIT_START.match(read_bytes(path)):
        raise InputError(f"{path} is not JUnit XML, and would be lost. Give --junit another name, such as junit.xml.")
    check_writable(path.parent)


def junit_suite(run: Run, baseline: Run | None = None) -> Element:
    """A test for each case. A failure is skipped if it has a caveat or the baseline has it too, unless it regressed."""
    earlier = {case.fixture_id: case for case in baseline.cases} if baseline else {}
    suite = Element("testsuite", name=run.name, tests=str(len(run.cases)), timestamp=run.info.started_at.rstrip("Z"))
    group = f"{run.engine.subject}.{run.engine.api or 'chat'}"  # no version, so that a test keeps its history
    for case in run.cases:
        classname = f"{group}.{case.family}{'.malformed' * (case.model_fault is not None)}"
        test = SubElement(suite, "testcase", classname=classname, name=case.fixture_id)
        old = earlier.get(case.fixture_id)
        if old and has_regressed(old, case):
            _add(test, "failure", case)
        elif case.fails and case.caveats:
            _add(test, "skipped", case, " ".join(["Unconfirmed.", *case.footnotes, ""]))
        elif case.fails and not (old and old.fails):
            _add(test, "failure", case)
        elif case.fails:
            _add(test, "skipped", case, "Known from the baseline. ")
        elif case.status == "error":
            _add(test, "error", case)
        elif case.status == "unsupported":
            _add(test, "skipped", case)
    for tag, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    return suite


def _add(test: Element, tag: str, case: Case, preface: str = "") -> None:
    why = case.cause.sentence if case.cause else case.reason
    message = f"{preface}{case.verdict}: {why}" if why else f"{preface}{case.verdict}"
    # XML cannot hold most control characters, which a model may write.
    outcome = SubElement(test, tag, message=printable(message))
    if tag != "skipped":
        lines = [f"{finding.kind} ({', '.join(finding.strategies)}): {finding.message}" for finding in case.findings]
        outcome.set("type", case.verdict)
        outcome.text = "\n".join(map(printable, lines))


def junit_xml(suites: list[Element]) -> bytes:
    root = Element("testsuites")
    root.extend(suites)
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.get(total, 0)) for suite in suites)))
    indent(root)
    text: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return text + b"\n"
