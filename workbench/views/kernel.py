"""A kernel of this Python, whatever kernels the user has, that serves notebook after notebook."""

import os
import subprocess
from pathlib import Path
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from workbench.files import KERNEL_OF_A_COMMAND

_QUICK_START = "import sys; sys.modules['rfc3987_syntax'] = None"  # as the command line does, and for its reason
_OPTIONS = [
    f"--IPKernelApp.exec_lines={_QUICK_START}",
    "--IPKernelApp.exec_lines=import gc; gc.set_threshold(100_000)",  # a report makes many objects, and few cycles
    "--IPKernelApp.exec_lines=import workbench.views.sections",  # while the caller is still getting ready
    "--HistoryManager.enabled=False",
    "--InteractiveShell.cache_size=0",
]


class _Client(AsyncKernelClient):
    """It connects once. papermill would make one for each notebook, wait for it, and leave it queueing all output."""

    _is_ready = False

    def start_channels(self, *arguments: Any, **options: Any) -> None:
        if not self._is_ready:
            super().start_channels(*arguments, **options)

    async def wait_for_ready(self, timeout: float | None = None) -> None:
        if not self._is_ready:
            await super().wait_for_ready(timeout)
            self._is_ready = True


class Kernel(KernelManager):
    def __init__(self, folder: Path) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), client_factory=_Client)
        # glibc would otherwise keep the room of each page's text, and the kernel would grow by a third.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 20), KERNEL_OF_A_COMMAND: "1"}
        self.start_kernel(cwd=str(folder), env=environment, stderr=subprocess.DEVNULL, extra_arguments=_OPTIONS)
        self._client = super().client()

    def client(self, **options: Any) -> Any:
        return self._client

    def close(self) -> None:
        self._client.stop_channels()
        self.shutdown_kernel(now=True)
