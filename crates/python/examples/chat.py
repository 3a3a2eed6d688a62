"""A conversation in the terminal: `python chat.py [MODEL]`. Ctrl-C ends an answer, and Ctrl-D the program."""

import sys
from typing import Any

import corewise

model = corewise.Model(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
messages: list[dict[str, Any]] = []
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    stream = model.chat(messages, temperature=0, max_tokens=256)
    try:
        for piece in stream:
            print(piece, end="", flush=True)
    except KeyboardInterrupt:
        stream.close()
    print()
    messages.append(stream.message())
