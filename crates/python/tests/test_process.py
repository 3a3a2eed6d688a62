"""The GIL, Ctrl-C, `fork` and the command. Each case has a process of its own, and fails if that hangs."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import corewise
import pytest
from models import ANSWER, CHAT, QUESTION

PATIENCE = 300
COMMAND = Path(sys.executable).with_name("corewise")
PRELUDE = """
import os, signal, threading, time
import corewise
from models import *

def forked(work):
    if (child := os.fork()) == 0:
        try:
            print(work(), flush=True)
        except corewise.ForkError:
            print("refused", flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def run(program: str) -> list[str]:
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, timeout=PATIENCE).splitlines()


@pytest.mark.parametrize(
    ("source", "work"),
    [
        ("CHAT", "model.generate('Once', ignore_eos=True, temperature=1).text()"),
        ("CHAT", "next(model.generate([9] * 8000))"),
        ("CHAT", "model.score([9] * 8000)"),
        ("EMBEDDER", "model.embed(['a ' * 200] * 9000)"),
        ("EMBEDDER", "corewise.sweep(EMBEDDER, threads=1, prefill=8, repeats=10**6)"),
        ("EMBEDDER", "corewise.simulate('265kf', shape='tinyllama', depth=range(3000))"),
    ],
)
def test_ctrl_c_stops_the_work(source: str, work: str) -> None:
    """The signal comes from a Python thread, which needs the GIL. Work that ran on would use far more CPU time."""
    assert run(f"""
        model = corewise.Model({source}, threads=1, step_tokens=16)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {work}
        except KeyboardInterrupt:
            print("stopped", time.process_time() < 30, len(model.tokenize("a", special=False)))
    """) == ["stopped True 1"]


def test_an_interrupted_stream_goes_on() -> None:
    assert run("""
        stream = corewise.Model(CHAT, threads=1, step_tokens=1).chat(QUESTION, temperature=0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            stream.text()
        except KeyboardInterrupt:
            print(stream.finish_reason, stream.text())
    """) == [f"None {ANSWER}"]


def test_a_forked_child_is_refused_its_parents_model_and_loads_its_own() -> None:
    assert run("""
        held = [corewise.Model(CHAT, threads=2)]
        held.append(held[0].chat(QUESTION, temperature=0))
        next(held[1])
        forked(lambda: held[0].chat(QUESTION))
        forked(lambda: next(held[1]))
        forked(held.clear)
        forked(lambda: corewise.Model(EMBEDDER, threads=2).embed("Hi").shape)
        print(held[1].text())
    """) == ["refused", "refused", "None", "(384,)", ANSWER]


def test_a_child_forked_during_a_call_is_refused() -> None:
    assert run("""
        model = corewise.Model(EMBEDDER, threads=1)
        threading.Thread(target=model.embed, args=(["a " * 200] * 9000,), daemon=True).start()
        start = time.process_time()
        while time.process_time() < start + 1:
            time.sleep(0.05)
        forked(lambda: corewise.Model(EMBEDDER))
    """) == ["refused"]


def test_a_child_forked_by_a_signal_handler_does_not_go_on() -> None:
    assert run("""
        stream, children = corewise.Model(CHAT, threads=2, step_tokens=1).generate([9] * 100, max_tokens=1), []
        signal.signal(signal.SIGALRM, lambda *_: children.append(os.fork()))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            stream.text()
        except corewise.ForkError:
            print("refused", children, flush=True)
            os._exit(0)
        print(os.waitpid(children[0], 0)[1])
    """) == ["refused [0]", "0"]


def test_the_command_answers_and_gives_its_status() -> None:
    def command(*arguments: str | bytes) -> tuple[int, str]:
        done = subprocess.run(
            [COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout

    assert command("run", "-m", CHAT, "-t", "1", "--temp", "0", QUESTION[0]["content"]) == (0, ANSWER + "\n")
    assert command("--version") == (0, f"corewise {corewise.__version__}\n")
    assert command("run", "--no-such-flag") == (2, "")
    assert command("run", "-m", b"/no/such\xff.gguf", "Hi") == (1, "")


def test_ctrl_c_ends_the_command() -> None:
    arguments = [str(COMMAND), "run", "-m", CHAT, "-t", "1", "--ignore-eos", "Hi"]
    # In a background job SIGINT is ignored, which a child would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout and os.read(process.stdout.fileno(), 1)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
