"""What `serve --upstream` adds to each chunk of a stream, and what a long stream and many clients cost it in memory.

    python benchmarks/proxy.py

The provider and the clients are threads of this program, on loopback, and `workbench serve` is the real command.
Each chunk carries the time at which it was sent. Rounds with and without the proxy take turns, and short
conversations end all the while, so that saving and diagnosing are under way during the measurement.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median, quantiles
from urllib.parse import urlsplit

import psutil

MOST_ADDED_MS = 5
MOST_GROWTH = 1.25  # of the peak memory, from a 5 MB stream to a 50 MB one, and from 4 clients to 20
ROUNDS, PACE = 3, 0.02  # 50 chunks a second for each client
KEY = "a-key-that-must-be-masked-4711"


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for _ in range(asked["chunks"]):
            time.sleep(asked["pace"])
            self.send_event({"delta": {"content": "word " * (asked["size"] // 5)}})
        self.send_event({"delta": {}, "finish_reason": "stop"})
        self.wfile.write(b"0\r\n\r\n")

    def send_event(self, choice):
        data = f"data: {json.dumps({'sent': time.perf_counter(), 'choices': [choice]})}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *arguments):
        pass


class Listener(ThreadingHTTPServer):
    request_queue_size = 64


def delays(port, chunks, size=5, pace=0.0):
    """The milliseconds that each chunk of one stream took to arrive."""
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Go on."}]}
    body |= {"chunks": chunks, "size": size, "pace": pace}
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Authorization": f"Bearer {KEY}"})
    found = []
    for line in connection.getresponse():
        if line.startswith(b"data:"):
            found.append((time.perf_counter() - json.loads(line[5:])["sent"]) * 1000)
    connection.close()
    assert len(found) == chunks + 1
    return found


def together(clients, work):
    with ThreadPoolExecutor(clients) as pool:
        return [delay for found in pool.map(work, range(clients)) for delay in found]


def conversations(port, clients):
    """Streams of different lengths, so that some end while others go on."""

    def work(client):
        lengths = (30 + 3 * client, 170 - 3 * client) if clients > 1 else (50,) * 8
        return [delay for length in lengths for delay in delays(port, length, pace=PACE)]

    return together(clients, work)


def peak_memory(server, told, work):
    """The most megabytes that the server held, from the start of the work until it had told of each exchange."""
    before, peak, deadline = len(told), 0.0, time.monotonic() + 300
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        while not job.done() or len(told) < before + job.result():
            assert time.monotonic() < deadline
            peak = max(peak, server.memory_info().rss / 1e6)
            time.sleep(0.01)
    return peak


def streams(port, clients, megabytes):
    together(clients, lambda _: delays(port, megabytes * 1000, size=1000))
    return clients


def measure(direct, proxied, server, told):
    is_met = True
    loads = {"1 x 5 MB": (1, 5), "1 x 50 MB": (1, 50), "4 x 5 MB": (4, 5), "20 x 5 MB": (20, 5)}
    peaks = {}
    for name, load in loads.items():
        peaks[name] = peak_memory(server, told, lambda load=load: streams(proxied, *load))
        print(f"{name:>10}: peak memory {peaks[name]:.0f} MB")
    for small, large in (("1 x 5 MB", "1 x 50 MB"), ("4 x 5 MB", "20 x 5 MB")):
        growth = peaks[large] / peaks[small]
        print(f"{small} to {large}: {growth:.2f} times the memory")
        is_met &= growth < MOST_GROWTH

    for clients in (1, 20):
        found = {direct: [], proxied: []}
        for _ in range(ROUNDS):
            for port, times in found.items():
                times += conversations(port, clients)
        medians = [median(times) for times in found.values()]
        worst = [quantiles(times, n=100)[98] for times in found.values()]
        print(
            f"{clients:>2} at once, {len(found[direct])} chunks: median {medians[0]:.2f} ms direct and "
            f"{medians[1]:.2f} ms through the proxy; 99th percentile {worst[0]:.2f} ms and {worst[1]:.2f} ms, "
            f"which adds {worst[1] - worst[0]:.2f} ms"
        )
        is_met &= worst[1] - worst[0] < MOST_ADDED_MS
    return is_met


def main():
    with Listener(("127.0.0.1", 0), Provider) as provider, tempfile.TemporaryDirectory() as out:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        upstream = f"http://127.0.0.1:{provider.server_port}/v1"
        command = [sys.executable, "-m", "workbench", "serve", "--upstream", upstream, "--out", out]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                port = urlsplit(server.stdout.readline().strip()).port
                told = []
                lines = (line for line in server.stdout if not line.startswith(" "))
                threading.Thread(target=told.extend, args=[lines], daemon=True).start()
                return measure(provider.server_port, port, psutil.Process(server.pid), told)
            finally:
                server.terminate()
                server.wait()


sys.exit(not main())
