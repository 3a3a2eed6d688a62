"""Each bad call raises the right class, with a message that names the argument."""

import re
from pathlib import Path
from typing import Any

import corewise
import numpy as np
import pytest
from models import ANSWER, CHAT, EMBEDDER, QUESTION, load

LOOP: list[Any] = []
LOOP.append(LOOP)

CALLS = [
    ("Model(3)", TypeError, "source must be a string or a path, not int"),
    ("Model('/no/such.gguf')", FileNotFoundError, "such.gguf: no such file"),
    ("Model(CHAT, threads='2')", TypeError, "threads must be an integer, not a string"),
    ("Model(CHAT, threads=0)", ValueError, "cannot run on 0 threads"),
    ("Model(CHAT, quantize='Q9')", ValueError, "quantize: "),
    ("Model(CHAT, thread=2)", TypeError, '"thread" is no option here'),
    ("Model(CHAT, memory=1)", MemoryError, "raise the budget"),
    ("Model(CHAT, draft='/no/such.gguf')", FileNotFoundError, "draft"),
    ("chat.chat(None)", TypeError, "messages must be a list, not nothing"),
    ("chat.chat(b'Hi')", TypeError, "messages cannot be of type bytes"),
    ("chat.chat([])", ValueError, "messages is empty"),
    ("chat.chat(['Hi'])", TypeError, "messages[0] must be a mapping, not a string"),
    ("chat.chat([{'content': 'Hi'}])", TypeError, "messages[0].role must be a string, not nothing"),
    ("chat.chat([{'role': 'user', 'content': 1}])", TypeError, "messages[0].content must be a string"),
    ("chat.chat([{'role': 'user', 'content': '\\ud800'}])", ValueError, "messages[0].content has a lone surrogate"),
    ("chat.chat(LOOP)", ValueError, "messages is nested more than 100 deep"),
    ("chat.chat('word ' * 9000)", corewise.TooLongError, "messages: the prompt has"),
    ("chat.chat('Hi', temperature='hot')", TypeError, "temperature must be a number, not a string"),
    ("chat.chat('Hi', temperature=-1)", ValueError, "temperature is -1"),
    ("chat.chat('Hi', temperature=np.nan)", ValueError, "temperature is NaN"),
    ("chat.chat('Hi', temperature=np.inf)", ValueError, "temperature is inf"),
    ("chat.chat('Hi', max_tokens=True)", TypeError, "max_tokens must be an integer, not a boolean"),
    ("chat.chat('Hi', seed=2**64)", ValueError, "seed does not fit in 64 bits"),
    ("chat.chat('Hi', stop={'.'})", TypeError, "stop cannot be of type set"),
    ("chat.chat('Hi', logit_bias={None: 1})", TypeError, "the keys of logit_bias"),
    ("chat.chat('Hi', json_schema={'type': 'word'})", ValueError, "json_schema: "),
    ("chat.chat('Hi', tools=[{'name': 'find'}])", TypeError, "tools[0].function.name must be a string"),
    ("chat.chat('Hi', tool_choice='find')", ValueError, "tool_choice"),
    ("chat.chat('Hi', reasoning_effort='much')", ValueError, "reasoning_effort"),
    ("chat.generate('')", ValueError, "prompt: the prompt is empty"),
    ("chat.generate(1)", TypeError, "prompt must be a string or a list of token ids, not an integer"),
    ("chat.generate([1, -1])", ValueError, "prompt[1] is -1"),
    ("chat.score(np.zeros((2, 3), int))", TypeError, "text[0] must be an integer, not a list"),
    ("chat.score(np.zeros(3))", TypeError, "text[0] must be an integer, not a float"),
    ("chat.score([1] * 9000)", corewise.TooLongError, "text has 9000 tokens"),
    ("chat.score(range(10**10))", ValueError, "text has over 16777216 items"),
    ("chat.logits([1, 10**6])", ValueError, "text[1] is 1000000, but the vocabulary"),
    ("chat.tokenize(['Hi'])", TypeError, "text must be a string, not a list"),
    ("chat.detokenize('Hi')", TypeError, "tokens must be a list, not a string"),
    ("chat.embed('Hi')", ValueError, "cannot give embeddings"),
    ("embedder.chat('Hi')", ValueError, "cannot generate text"),
    ("embedder.score('Hi')", ValueError, "cannot score"),
    ("embedder.embed(['Hi', None])", TypeError, "texts[1] must be a string, not nothing"),
    ("embedder.embed(['Hi', 'a ' * 300], truncate=False)", corewise.TooLongError, "texts[1]: "),
    ("embedder.embed('Hi', prompt_name='poem')", ValueError, "prompt_name: "),
    ("simulate(1)", TypeError, "machine must be a string"),
    ("simulate('abacus', shape='tinyllama')", ValueError, "machine: unknown machine"),
    ("simulate('265kf')", ValueError, "model and shape are both missing"),
    ("simulate('265kf', shape='round')", ValueError, 'shape is "round"'),
    ("simulate('265kf', shape='tinyllama', threads=[1, 'x'])", TypeError, "threads[1] must be an integer"),
    ("simulate('265kf', shape='tinyllama', threads=0)", ValueError, "threads"),
    ("simulate('265kf', shape='tinyllama', users=0)", ValueError, "user"),
    ("simulate('265kf', shape='tinyllama', policy='luck')", ValueError, "policy `luck`"),
    ("sweep(CHAT, repeat=1)", TypeError, '"repeat" is no option here'),
    ("sweep([])", ValueError, "at least one model"),
]


@pytest.mark.parametrize(("call", "kind", "words"), CALLS)
def test_a_bad_call_is_named(call: str, kind: type[Exception], words: str) -> None:
    with pytest.raises(kind, match=re.escape(words)):
        eval(call, {**globals(), **vars(corewise), "np": np, "chat": load(CHAT), "embedder": load(EMBEDDER)})


def test_the_model_still_answers() -> None:
    assert load(CHAT).chat(QUESTION, temperature=0).text() == ANSWER


def test_a_damaged_file_and_a_missing_repository(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    with pytest.raises(corewise.Error, match="cut.gguf"):
        corewise.Model(tmp_path / "cut.gguf")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(corewise.DownloadError, match="HF_HUB_OFFLINE"):
        corewise.Model("owner/repo")
