#!/usr/bin/env python3
"""Load one `corewise serve` with 64 loopback clients, then kill another in the middle of a cache write. Linux only.

The clients mix good requests, bad ones, oversized prompts, costly schemas and hang-ups, against a KV cache too small for
them all. Beside them are two readers that stall and 1,100 idle connections, while the server has `ulimit -n 1024`.
Every good request must be answered, the same way each time, and `/health` always within a second; no page or place may
leak; and memory must stay flat. The script starts the servers itself, and talks to nothing else.
COREWISE_PEER_PYTHON is as for measure.py.
"""

import argparse
import json
import random
import resource
import socket
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nuisances
from replica import CHAT, COMPLETIONS, Json, Replica, cached_tokens, prose, serve, test_model

CLIENTS, IDLE_CONNECTIONS, OPEN_FILES = 64, 1100, 1024
HEALTH_SECONDS = 1
# How much more the peak of the last third may be than that of the middle third.
GROWTH = 1.05
BAD: list[tuple[Json | bytes, int]] = [
    (b'{"messages": [', 400),
    (b"[" * 10_000, 400),
    (b" " * 5_000_000, 413),
    ({"model": "other"}, 404),
    ({"messages": [{"role": "nobody", "content": "Hi"}]}, 400),
    ({"messages": [{"role": "user", "content": "Hi"}], "n": 1000}, 400),
    ({"messages": [{"role": "user", "content": "word " * 3000}], "stream": True}, 400),
]
OVERSIZED = [
    json.dumps({"messages": [{"role": "user", "content": text * (3_900_000 // len(text))}]}).encode()
    for text in ("1234567890", "word ", "a")
]
COSTLY_SCHEMAS: list[Json] = [
    {"type": "string", "pattern": "^(?i)" + "[\\s\\S]" * 1500 + "$"},
    {"type": "string", "pattern": "^(.*a.{40}){40}$"},
    {"type": "object", "properties": {f"p{number}": {"type": "integer"} for number in range(3000)}},
]
KINDS = {"good": 12, "bad": 3, "oversized": 1, "costly": 1, "abandoned": 3}


def good_request(number: int, text: str) -> Json:
    """The same number gives the same request. Groups of them share a system message."""
    rng = random.Random(number)
    system, question = text[number % 5 * 500 :][:300], text[3000 + 30 * number :][: rng.randrange(10, 200)]
    request: Json = {"messages": [{"role": "system", "content": system}, {"role": "user", "content": question}]}
    request |= {"seed": number, "n": rng.choice([1, 1, 1, 2]), "max_tokens": rng.randrange(1, 80), "logprobs": True}
    if number % 8 == 1:
        # These outgrow the pages that they were admitted with, so that others are preempted.
        request |= {"max_tokens": 300, "ignore_eos": True}
    return request | ({"response_format": {"type": "json_object"}} if number % 10 == 0 else {})


def scores(chunks: list[Json]) -> list[tuple[int, str, float]]:
    """Every token and its log-probability, by choice, from a stream or a whole answer."""
    choices = sorted((choice for chunk in chunks for choice in chunk["choices"]), key=lambda choice: choice["index"])
    assert len({choice["index"] for choice in choices}) == sum(bool(choice["finish_reason"]) for choice in choices)
    return [(each["index"], item["token"], item["logprob"]) for each in choices for item in each["logprobs"]["content"]]


def hang_up(server: Replica, request: Json, rng: random.Random) -> None:
    """Leaves in the middle of the body, or at some time after it."""
    message = nuisances.post_bytes(CHAT, request | {"stream": rng.random() < 0.5})
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(message[: rng.choice([-20, len(message), len(message)])])
        time.sleep(rng.uniform(0, 10))


def resident_mib(server: Replica) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def load(server: Replica, seconds: int) -> None:
    text, deadline = prose(), time.monotonic() + seconds
    known: dict[int, list[tuple[int, str, float]]] = {}

    def client(seed: int) -> Counter[str]:
        rng, done = random.Random(seed), Counter[str]()
        while time.monotonic() < deadline:
            [kind], number = rng.choices(list(KINDS), list(KINDS.values())), rng.randrange(200)
            request = good_request(number, text)
            if kind == "good":
                found = scores(list(server.stream(CHAT, request)) if seed % 2 else [server.post(CHAT, request)])
                done["repeated"] += number in known
                assert known.setdefault(number, found) == found, f"request {number} got another answer"
            elif kind == "bad":
                body, status = rng.choice(BAD)
                with server.open(CHAT, body) as response:
                    assert response.status == status and json.load(response)["error"]["message"]
            elif kind == "oversized":
                with server.open(CHAT, rng.choice(OVERSIZED)) as response:
                    assert response.status == 400 and json.load(response)["error"]["code"] == "context_length_exceeded"
            elif kind == "costly":
                request |= {"response_format": None, "json_schema": rng.choice(COSTLY_SCHEMAS), "max_tokens": 2}
                with server.open(CHAT, request) as response:
                    assert response.status in (200, 400) and json.load(response)
            else:
                hang_up(server, request, rng)
            done[kind] += 1
        return done

    with ThreadPoolExecutor(CLIENTS + 4) as pool:
        health = pool.submit(nuisances.health, server, deadline)
        others = [pool.submit(nuisances.idle, server, IDLE_CONNECTIONS, deadline)]
        for stream in (False, True):
            others.append(pool.submit(nuisances.stalled_reader, server, text[:2000], stream, deadline))
        results, memory = pool.map(client, range(CLIENTS)), []
        while time.monotonic() < deadline:
            time.sleep(0.5)
            memory.append(resident_mib(server))
        print(f"requests: {dict(sum(results, Counter[str]()))}")
        print(f"beside them: {dict(sum((other.result() for other in others), Counter[str]()))}")
    print(f"/health: {len(health.result())} answers, the slowest in {max(health.result()) * 1000:.0f} ms")
    names = ["generated_tokens_total", "cached_tokens_total", "preemptions_total", "cancellations_total"]
    names += ["connections_evicted_total", "preparations_cancelled_total"]
    print(", ".join(f"{name} {server.metric(name):.0f}" for name in names))
    third = len(memory) // 3
    peaks = [max(part) for part in (memory[:third], memory[third:-third], memory[-third:])]
    print("peak resident MiB in each third:", ", ".join(f"{peak:.0f}" for peak in peaks))

    time.sleep(5)
    assert max(health.result()) < HEALTH_SECONDS, "/health was late"
    assert server.metric("connections_evicted_total") > 0, "the connections never ran out"
    for gauge in ("sequences_running", "sequences_waiting", "requests_held", "preparations_waiting", "body_bytes"):
        assert server.metric(gauge) == 0, f"{gauge} is not back at 0"
    assert server.metric("kv_pages_in_use") == server.metric("kv_pages_cached"), "a page leaked"
    assert peaks[2] <= GROWTH * peaks[1], "memory grew"


def kill_during_write(binary: str, model: str) -> None:
    request = {"prompt": prose()[:2500], "max_tokens": 4, "seed": 1, "logprobs": 2}
    with serve(binary, "-m", model) as server:
        expected = server.post(COMPLETIONS, request)["choices"]
    # The kill may land between two writes, so it gets several tries.
    for _ in range(10):
        with tempfile.TemporaryDirectory() as name:
            folder, flags = Path(name), ["-m", model, "--cache-dir", name]
            with serve(binary, *flags) as server, ThreadPoolExecutor(1) as pool:
                pool.submit(server.post, COMPLETIONS, request)
                deadline = time.monotonic() + 120
                while len(list(folder.glob("*.kv*"))) < 4 and time.monotonic() < deadline:
                    time.sleep(0.0002)
                server.process.kill()
            if not any(folder.glob("*.kv-part")):
                continue
            with serve(binary, *flags) as server:
                assert not any(folder.glob("*.kv-part"))
                whole = len(list(folder.glob("*.kv")))
                answer = server.post(COMPLETIONS, request)
            assert answer["choices"] == expected and cached_tokens(answer) == 64 * whole
            print(f"killed with an entry half written; the restart reused {whole} pages and gave the same bits")
            return
    raise AssertionError("no kill landed within a write")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("binary", help="the corewise binary")
    cli.add_argument("--seconds", type=int, default=600, help="how long the load lasts, from 3 to 3600; 0 skips it")
    args = cli.parse_args()
    if args.seconds and not 3 <= args.seconds <= 3600:
        cli.error("--seconds must be 0, or from 3 to 3600")
    model = test_model("smollm2", "Q8_0")
    if args.seconds:
        flags = ["-m", model, "-c", "2048", "--kv-memory=48M", "--cache-size=200M"]
        # The clients need more descriptors than the server gets.
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with (
            tempfile.TemporaryDirectory() as folder,
            serve(args.binary, *flags, "--cache-dir", folder, open_files=OPEN_FILES) as server,
        ):
            load(server, args.seconds)
    kill_during_write(args.binary, model)


if __name__ == "__main__":
    main()
