"""A folder of reports. It keeps every different run, and no file of anyone else's is ever replaced in it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import msgspec
from filelock import FileLock

from workbench.corpus.fixture import is_public
from workbench.errors import InputError
from workbench.files import check_writable, notify, read_json, write_atomically, writing
from workbench.runs.loading import load_all
from workbench.runs.run import Run, numbered, renamed
from workbench.runs.store import copy_run, write_run

FORMAT = 1
_MANIFEST, _RESULTS = ".manifest.json", "results"


class _Page(msgspec.Struct, omit_defaults=True):
    identity: str  # of what it shows, so that its address never comes to show anything else
    results: str | None = None  # the folder's copy of the run; a comparison has none
    fixtures: list[str] = []  # for a run without traces; paths are as seen from the folder
    fixtures_shown: int | None = None  # how many cases had their fixture


class _Manifest(msgspec.Struct):
    format: int
    pages: dict[str, _Page] = {}  # by name, which is that of its files without their suffixes
    written: dict[str, str] = {}  # the SHA-256 of each page's files, as we wrote them


@contextmanager
def report_folder(path: Path) -> Iterator["ReportFolder"]:
    """The folder, which no other process changes meanwhile."""
    check_writable(path)
    with FileLock(path / ".lock"):
        yield ReportFolder(path)


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = _read_manifest(path / _MANIFEST)

    def name_for(self, names: Iterable[str], identity: str) -> str:
        """The name of the page that shows this already, or else the first of `names` that nothing here has."""
        pages = self._manifest.pages
        for name, page in pages.items():
            if page.identity == identity:
                return name
        name = next(name for name in names if name not in pages and not self._has_files_named(name))
        pages[name] = _Page(identity, fixtures_shown=0)
        return name

    def page_of(self, run: Run) -> str | None:
        """The name of the page that shows this run, if there is one."""
        names = (name for name, page in self._manifest.pages.items() if page.identity == run.identity)
        return next((name for name in names if (self.path / f"{name}.html").exists()), None)

    @property
    def index(self) -> str | None:
        """The file of the index, once there is one."""
        return self._index_file() if (self.path / self._index_file()).exists() else None

    def _index_file(self) -> str:
        return next(filter(self._may_write, (f"{name}.html" for name in numbered("index"))))

    def _has_files_named(self, name: str) -> bool:
        files = [f"{name}.html", f"{name}.ipynb", f"{_RESULTS}/{name}.json", f"{_RESULTS}/{name}.json.gz"]
        return any((self.path / file).exists() for file in files)

    def add(self, run: Run, fixtures: list[str]) -> Run | None:
        """Keep a copy of the run, since its own file may go. Returns it under the name of its page.

        None if it has a page already that was made with more of its fixtures at hand.
        """
        self._renew_identities(run)
        name = self.name_for(chain([run.name], numbered(run.engine.run_name)), run.identity)
        page = self._manifest.pages[name]
        shown = sum(run.is_summarized or case.fixture is not None for case in run.cases)
        if page.fixtures_shown is None:  # which 0.2.0 did not count
            page.fixtures_shown = len(run.cases) if page.fixtures else 0
        if shown < page.fixtures_shown and (self.path / f"{name}.html").exists():
            notify(f"{self.path / name}.html stays as it is, as it was made with fixtures that are not given now.")
            return None
        page.results, page.fixtures, page.fixtures_shown = f"{_RESULTS}/{name}.json.gz", fixtures, shown
        self._save_manifest()
        copy = self.path / page.results
        if run.path is None or not run.is_as_saved:
            return renamed(write_run(run, copy), name)
        return renamed(copy_run(run, copy), name)

    def outdated(self, hub: Path | None) -> Iterator[tuple[Run, list[str]]]:
        """The runs whose pages 0.2.0 wrote and may have put keys or a conversation in, each with its fixtures."""
        for name, page in self._manifest.pages.items():
            if page.fixtures_shown is not None or not (self.path / f"{name}.html").exists():
                continue
            if page.results is None:
                notify(f"{self.path / name}.html is from 0.2.0, and may hold keys. Remove it, and compare again.")
                continue
            with suppress(InputError):  # which `runs_besides` tells
                run = renamed(self._run_of(page, hub), name)
                if not run.is_as_saved or any(case.fixture and not case.fixture.is_published for case in run.cases):
                    yield run, page.fixtures

    def _renew_identities(self, run: Run) -> None:
        """Of the pages that may show this run, as an earlier release worked identities out in another way."""
        for name, page in self._manifest.pages.items():
            if page.results and page.fixtures_shown is None and name.startswith(run.engine.run_name):
                with suppress(InputError):
                    page.identity = self._run_of(page, None).identity

    def _run_of(self, page: _Page, hub: Path | None) -> Run:
        sources = [source if is_public(source) else self.path / source for source in page.fixtures]
        at_hand = [source for source in sources if isinstance(source, str) or source.exists()]
        [run] = load_all([self.path / str(page.results)], at_hand, hub)
        return run

    def runs_besides(self, names: Iterable[str], hub: Path | None) -> list[Run]:
        """The other runs that have a page here."""
        runs, skipped = [], set(names)
        for name, page in self._manifest.pages.items():
            if name in skipped or page.results is None or not (self.path / f"{name}.html").exists():
                continue
            try:
                runs.append(renamed(self._run_of(page, hub), name))
            except InputError as error:
                notify(f"{name}.html stays, but the index cannot list it. {error}")
        return runs

    def write(self, file: str, content: bytes) -> Path:
        """Write one of a page's files, unless someone has changed it since we did."""
        path = self.path / file
        if not self._may_write(file):
            notify(f"{path} was edited, so it stays as it is. Remove it to have it written again.")
            return path
        write_atomically(path, content)
        self._manifest.written[file] = hashlib.sha256(content).hexdigest()
        self._save_manifest()
        return path

    def write_index(self, content: bytes) -> Path:
        file = self._index_file()
        if file != "index.html":
            notify(f"{self.path / 'index.html'} is not this folder's list of runs, so it stays as it is.")
        return self.write(file, content)

    def _may_write(self, file: str) -> bool:
        path = self.path / file
        with writing(path):
            if not path.exists():
                return True
            return hashlib.sha256(path.read_bytes()).hexdigest() == self._manifest.written.get(file)

    def _save_manifest(self) -> None:
        write_atomically(self.path / _MANIFEST, msgspec.json.format(msgspec.json.encode(self._manifest)))


def _read_manifest(path: Path) -> _Manifest:
    if not path.exists():
        return _Manifest(FORMAT)
    try:
        manifest = msgspec.convert(read_json(path), _Manifest)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Mend it, or choose another folder with --out.") from None
    if manifest.format != FORMAT:
        raise InputError(f"{path} is not of format {FORMAT}. Upgrade the workbench, or choose another folder.")
    for name, page in manifest.pages.items():
        if Path(name).name != name or page.results not in (None, f"{_RESULTS}/{name}.json.gz"):
            raise InputError(f"{path} names a file outside its folder. Mend it, or choose another folder with --out.")
    return manifest
