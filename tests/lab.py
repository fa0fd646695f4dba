"""JupyterLab in a browser, at 1280x720 with the file browser open, and the few things that a reader does in it."""

import base64
import gzip
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import nbformat
from helpers import write_lines
from playwright.sync_api import expect

FLAGS = [
    "--no-browser",
    "--allow-root",
    "--IdentityProvider.token=test",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
]
LIVE_STEPPER = ".wb-live.wb-stepper"


@contextmanager
def serving(folder):
    """`workbench lab` in a folder, with settings of its own. Yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    names = ("_CONFIG", "_DATA", "LAB_WORKSPACES", "LAB_SETTINGS")
    private = {f"JUPYTER{name}_DIR": str(folder / ".private" / name) for name in names}
    quiet = Path(private["JUPYTERLAB_SETTINGS_DIR"], "@jupyterlab/apputils-extension/notification.jupyterlab-settings")
    write_lines(quiet, {"fetchNews": "false"})
    command = [sys.executable, "-m", "workbench", "lab", f"--port={port}", *FLAGS]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | private, stderr=subprocess.DEVNULL)
    try:
        for _ in range(1200):
            try:
                httpx.get(f"http://127.0.0.1:{port}/api", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


class Lab:
    def __init__(self, browser, address, folder):
        self.folder = folder
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.page = context.new_page()
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.address = address
        self.notebook = self.page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")
        self.load()

    def load(self):
        """A new page, which knows nothing of the cells that an earlier one ran. Kernels live on."""
        self.page.goto(f"{self.address}/lab?token=test&reset", timeout=120_000)
        self.page.wait_for_function("window.jupyterapp", timeout=120_000)
        self.page.evaluate("jupyterapp.restored.then(() => true)")

    def save_widget_state(self, is_on):
        name = "@jupyter-widgets/jupyterlab-manager:saveWidgetState"
        if self.page.evaluate("name => jupyterapp.commands.isToggled(name)", name) != is_on:
            self.command(name)

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, given]) => jupyterapp.commands.execute(name, given).then(() => true)", [name, arguments]
        )

    def session(self, code):
        return self.page.evaluate(f"async () => {{ const it = jupyterapp.shell.currentWidget; {code} }}")

    def open(self, path, kernel=True, alone=True):
        if alone:
            self.page.evaluate("[...jupyterapp.shell.widgets('main')].forEach((widget) => widget.dispose())")
        preference = {} if kernel else {"kernelPreference": {"shouldStart": False, "canStart": False}}
        self.command("docmanager:open", path=path, **preference)
        self.session("await it.context.ready; await it.revealed")
        if kernel:
            self.session("await it.sessionContext.ready; await it.sessionContext.session.kernel.info")

    def write(self, path, *sources):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / path)
        self.open(path)

    def run_all(self):
        self.command("notebook:run-all-cells")

    def python(self, code):
        """What the code prints in the notebook's kernel. No cell is touched."""
        script = """async (code) => {
            let text = "";
            const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
            future.onIOPub = ({ content }) => { text += content.text ?? content.evalue ?? ""; };
            await future.done;
            return text.trim();
        }"""
        return self.page.evaluate(script, code)

    def held(self):
        """All that a save would write now, with packed states unpacked."""
        return unpacked(self.session("return it.context.model.toString()"))

    def wait_to_hold(self, text):
        """Static views follow a moment after an edit."""
        for _ in range(100):
            if text in self.held():
                return
            self.page.wait_for_timeout(300)
        raise AssertionError(f"The notebook never came to hold {text!r}.")

    def save(self):
        """With a checkpoint, as Ctrl+S does."""
        self.session("await it.context.save(); await it.context.createCheckpoint()")

    def save_and_close(self):
        """The kernel ends too."""
        self.session(
            "await it.context.save(); await it.sessionContext.shutdown(); await it.context.save(); it.dispose()"
        )

    def stepper(self, place=0):
        stepper = self.notebook.locator(LIVE_STEPPER).nth(place)
        expect(stepper).to_be_attached()
        return stepper


def unpacked(text):
    """With the contents in place of whatever is gzip in base64."""
    return re.sub(r"H4sI[\w+/]+=*", lambda packed: gzip.decompress(base64.b64decode(packed[0])).decode(), text)


def bring_to_top(locator):
    """Twice, as a notebook gives far cells their true height only once they are near."""
    for _ in range(2):
        locator.evaluate("node => node.scrollIntoView({ block: 'start' })")
        locator.page.wait_for_timeout(200)


def in_view(locator):
    """Whether its corners are on screen, and neither clipped nor covered."""
    script = """node => {
        const box = node.getBoundingClientRect();
        const corners = [[box.left + 4, box.top + 4], [box.right - 4, box.bottom - 4]];
        return corners.every(([x, y]) => node.contains(document.elementFromPoint(x, y)));
    }"""
    return locator.evaluate(script)


def characters_a_line(locator):
    """How many characters a reader finds on an average full line. Text that fits one line gives infinity."""
    script = """node => {
        const lines = Math.round(node.getBoundingClientRect().height / parseFloat(getComputedStyle(node).lineHeight));
        return lines > 1 ? node.innerText.length / (lines - 1) : Infinity;
    }"""
    return locator.evaluate(script)
