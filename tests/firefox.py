"""Debian's Firefox, which Playwright cannot drive, through its own Marionette protocol: `LENGTH:JSON` over TCP."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

# Firefox picks a free port and writes it into the profile. The proxy is a shut port, so it reaches no network.
_PREFERENCES = {"marionette.port": 0, "network.proxy.type": 1, "network.proxy.socks": "127.0.0.1"}
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"


class Firefox:
    def __init__(self, connection):
        self._stream, self._count = connection.makefile("rwb"), 0
        self._read()  # the greeting
        self.call("NewSession")
        self.call("SetTimeouts", implicit=60_000)

    def _read(self):
        length = b""
        while not length.endswith(b":"):
            length += self._stream.read(1) or b"0:"
        return json.loads(self._stream.read(int(length[:-1])))

    def call(self, command, **parameters):
        self._count += 1
        message = json.dumps([0, self._count, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert error is None, error
        return result.get("value") if isinstance(result, dict) else result

    def find(self, selector):
        """Waits for it."""
        return self.call("FindElement", using="css selector", value=selector)[_ELEMENT]

    def click(self, selector):
        self.call("ElementClick", id=self.find(selector))

    def text(self, selector):
        return self.call("GetElementText", id=self.find(selector))

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[])


@contextmanager
def firefox(program, profile):
    with socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        preferences = _PREFERENCES | {"network.proxy.socks_port": shut.getsockname()[1]}
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
        (profile / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            port = profile / "MarionetteActivePort"
            for _ in range(1800):
                if port.exists() and port.read_text():
                    break
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), timeout=180) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()
            process.wait()
