"""Starts `corewise serve` on the loopback address, and talks to it with the standard library."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parents[1]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
TIMEOUT = 600
Json = dict[str, Any]


def variable(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"set {name}; see --help")


def test_model(name: str, kind: str) -> str:
    """The path of a GGUF file, which is made first if it is missing."""
    command = [variable("COREWISE_PEER_PYTHON"), str(SCRIPTS / "peers/models.py"), name, kind]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1]


def prose() -> str:
    return (SCRIPTS / "prose.txt").read_text(encoding="utf-8")


def cached_tokens(answer: Json) -> int:
    return int(answer["usage"]["prompt_tokens_details"]["cached_tokens"])


@dataclass
class Endpoint:
    port: int

    @contextlib.contextmanager
    def open(self, path: str, body: Json | bytes | None = None) -> Iterator[http.client.HTTPResponse]:
        """Sends a GET, or a POST if there is a body. Leaving the block hangs up."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)) as connection:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, data, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                yield response

    def post(self, path: str, body: Json) -> Json:
        with self.open(path, body) as response:
            assert response.status == 200, (response.status, response.read())
            return dict(json.load(response))

    def stream(self, path: str, body: Json) -> Iterator[Json]:
        with self.open(path, body | {"stream": True}) as response:
            assert response.status == 200, (response.status, response.read())
            for line in response:
                if line == b"data: [DONE]\n":
                    return
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])
        raise AssertionError("the stream broke off")

    def metric(self, name: str) -> float:
        with self.open("/metrics") as response:
            return next(float(line.split()[1]) for line in response if line.startswith(f"corewise_{name} ".encode()))


@dataclass
class Replica(Endpoint):
    process: subprocess.Popen[str]


@contextlib.contextmanager
def serve(binary: str, *flags: object, open_files: int | None = None) -> Iterator[Replica]:
    """A server that is ready. Leaving the block stops it with SIGTERM; its warnings go to standard error."""
    command = [binary, "serve", "--host=127.0.0.1", "--port=0", "--drain-timeout=5", *map(str, flags)]
    if open_files:
        command = ["sh", "-c", f'ulimit -n {open_files} && exec "$0" "$@"', *command]
    environment = {name: value for name, value in os.environ.items() if name != "COREWISE_API_KEY"}
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
    try:
        log, port = process.stderr, 0
        assert log
        for line in log:
            if line.startswith("serving "):
                break
            if line.startswith("listening on "):
                port = int(line.rsplit(":", 1)[1])
            else:
                sys.stderr.write(line)
        else:
            sys.exit(f"{' '.join(command)} did not start")
        warnings = (line for line in log if not line.startswith(("finishing", "serving ", "GET ", "POST ")))
        threading.Thread(target=sys.stderr.writelines, args=[warnings], daemon=True).start()
        yield Replica(port, process)
    finally:
        stop(process)


def stop(process: subprocess.Popen[Any]) -> None:
    process.terminate()
    try:
        process.wait(60)
    finally:
        process.kill()
