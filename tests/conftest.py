import os
import shutil
import socket

import pytest
from hypothesis import HealthCheck, settings

import workbench as wb
from workbench.corpus.fixture_files import load_fixtures

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The tests give the same results with and without access to the Hub, or a folder of the developer's.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("WORKBENCH_HUB", None)


@pytest.fixture(scope="session")
def public():
    """The public corpus by id."""
    return {fixture.id: fixture for fixture in load_fixtures(["public"])}


@pytest.fixture(scope="session")
def recorded():
    return wb.load_runs()


@pytest.fixture
def offline(tmp_path):
    """An environment with an empty cache, in which every download meets a port that we hold shut."""
    with socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{shut.getsockname()[1]}")
        yield os.environ | proxies | {"WORKBENCH_CACHE": str(tmp_path / "cache"), "NO_PROXY": "", "no_proxy": ""}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("no Chromium or Chrome is on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)
