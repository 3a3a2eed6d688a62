"""Runs a command in a pseudo-terminal, and prints all that the terminal got. It exits as the command does.

in_terminal.py COMMAND...    with [[awaited, typed], ...] as JSON on standard input
"""

import contextlib
import json
import os
import pty
import signal
import sys

# Only a test that is failing waits this long.
PATIENCE_SECONDS = 300


def main() -> None:
    steps = json.load(sys.stdin)
    child, terminal = pty.fork()
    if child == 0:
        os.execvp(sys.argv[1], sys.argv[1:])
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(PATIENCE_SECONDS)
    seen, start = b"", 0
    # Reading fails once the command has ended.
    with contextlib.suppress(OSError):
        while chunk := os.read(terminal, 1 << 16):
            seen += chunk
            while steps and (found := seen.find(steps[0][0].encode(), start)) >= 0:
                awaited, typed = steps.pop(0)
                start = found + len(awaited.encode())
                os.write(terminal, typed.encode())
    sys.stdout.buffer.write(seen)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    sys.exit(f"never saw {steps[0][0]!r} after {seen[-500:]!r}" if steps else status)


if __name__ == "__main__":
    main()
