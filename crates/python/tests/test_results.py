"""What the module computes. The expected texts and numbers are those of transformers, in f32."""

import csv
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import corewise
import numpy as np
import pytest
from models import ANSWER, CHAT, EMBEDDER, QUESTION, load

SENTENCE = [504, 3575, 282, 4649, 314, 7042, 30]


def test_a_chat_streams_and_its_next_turn_reuses_the_cache() -> None:
    stream = load(CHAT).chat(QUESTION, temperature=0)
    assert (next(stream), stream.finish_reason, stream.prompt_tokens) == ("The", None, 37)
    assert "The" + "".join(stream) == stream.text() == ANSWER
    assert (stream.finish_reason, stream.tokens, list(stream)) == ("stop", [*SENTENCE, 2], [])
    assert stream.message() == {"role": "assistant", "content": ANSWER}

    turn = load(CHAT).chat([*QUESTION, stream.message(), {"role": "user", "content": "And Spain's?"}], max_tokens=1)
    assert turn.cached_tokens >= 37 + len(SENTENCE)
    assert turn.text() and turn.finish_reason == "length"


def test_generate_takes_text_or_ids_and_its_options() -> None:
    model, text = load(CHAT), "The capital of France is"
    assert model.tokenize(text) == SENTENCE[:5] and model.detokenize(np.array(SENTENCE)) == ANSWER
    assert model.tokenize("<|im_end|>") == [2] != model.tokenize("<|im_end|>", special=False)
    assert model.generate(text, temperature=0, max_tokens=6).text() == " Paris. Paris is the largest"
    stream = model.generate(np.array(SENTENCE[:5]), temperature=0, stop=".", logprobs=True)
    assert stream.text() == " Paris" and stream.logprobs == pytest.approx([-0.7565, -0.6183], abs=0.01)
    assert model.generate(text, temperature=0, max_tokens=1, logit_bias={7042: -np.inf}).text() != " Paris"
    first, again, other = (model.generate(text, temperature=2, max_tokens=6, seed=seed).text() for seed in (1, 1, 2))
    assert first == again != other


def test_a_schema_and_a_grammar_bind() -> None:
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
    schema["additionalProperties"] = False  # type: ignore[assignment]
    assert json.loads(load(CHAT).chat(QUESTION, temperature=0, json_schema=schema).text()) == {"city": "Paris"}
    assert load(CHAT).generate("Two and two make", grammar='start: "4" | "5"').text() in ("4", "5")


def test_thoughts_and_tool_calls_are_parsed() -> None:
    template = """{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for call in m.tool_calls or [] %}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
    model = corewise.Model(CHAT, threads=1, chat_template=template)
    parameters = {"type": "object", "properties": {"city": {"const": "Paris"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "find", "parameters": parameters}}]
    call = r'"<tool_call>\n{\"name\": \"find\", \"arguments\": {\"city\": \"Paris\"}}\n</tool_call>"'
    stream = model.chat(QUESTION, tools=tools, grammar=f'start: "<think>Hm.</think>Wait." {call}', temperature=0)
    said = {"reasoning": "", "text": ""}
    for kind, piece in stream.parts():
        said[kind] += piece
    assert said == {"reasoning": "Hm.", "text": "Wait."}
    message = stream.message()
    assert (stream.finish_reason, message["reasoning_content"]) == ("tool_calls", "Hm.")
    assert [call["function"] for call in message["tool_calls"]] == [{"name": "find", "arguments": {"city": "Paris"}}]

    result = {"role": "tool", "content": "Nowhere.", "tool_call_id": message["tool_calls"][0]["id"]}
    forced = model.chat([*QUESTION, message, result], tools=tools, tool_choice="find", temperature=0, max_tokens=60)
    assert forced.message()["tool_calls"][0]["function"]["arguments"]["city"] == "Paris"


def test_a_draft_model_changes_no_answer() -> None:
    assert corewise.Model(CHAT, threads=1, draft=CHAT).chat(QUESTION, temperature=0).text() == ANSWER
    assert load(CHAT).chat(QUESTION, temperature=0, speculate=0).text() == ANSWER


def test_scores_and_logits() -> None:
    model, expected = load(CHAT), [-10.7231, -1.0515, -1.9759, -1.2674, -0.7565, -0.6183]
    scores, logits = model.score(ANSWER), model.logits(SENTENCE)
    assert scores.dtype == np.float64 and scores == pytest.approx(expected, abs=0.01)
    assert (logits.dtype, logits.shape, logits.flags.writeable) == (np.dtype(np.float32), (model.vocab_size,), True)
    assert logits[[7042, 198, 657]] == pytest.approx([17.2272, 16.7798, 15.9260], abs=0.01)
    assert (model.logits(SENTENCE) == logits).all() and model.score(SENTENCE[:1]).shape == (0,)


def test_logits_under_a_budget_do_not_depend_on_the_last_call() -> None:
    model, tokens = corewise.Model(CHAT, threads=1, attention_budget=256), SENTENCE * 60
    assert (model.logits(tokens) == model.logits(tokens)).all()


def test_a_refused_call_leaves_the_cache() -> None:
    model = load(CHAT)
    model.generate("Hi", max_tokens=1, source_language=None).text()
    model.chat(QUESTION, temperature=0).text()
    with pytest.raises(ValueError):
        model.score([10**9])
    stream = model.chat(QUESTION, temperature=0)
    assert stream.cached_tokens == stream.prompt_tokens - 1


def test_scores_go_on_across_steps() -> None:
    model, tokens = load(CHAT), (SENTENCE * 74)[:515]
    scores, logits = model.score(tokens), model.logits(tokens[:-1]).astype(np.float64)
    assert len(scores) == 514 and scores[-1] == pytest.approx(
        logits[tokens[-1]] - np.logaddexp.reduce(logits), abs=1e-4
    )


def test_embeddings() -> None:
    model, texts = load(EMBEDDER), ["A cat sat.", "A kitten rested.", "Stocks fell."]
    vectors = model.embed(texts)
    assert (vectors.dtype, vectors.shape, model.kind) == (np.dtype(np.float32), (3, model.embedding_size), "embedder")
    assert vectors[0, :4] == pytest.approx([0.1258, -0.0078, -0.0087, 0.0597], abs=1e-3)
    assert vectors[1:] @ vectors[0] == pytest.approx([0.5937, 0.1004], abs=1e-3)
    assert (model.embed(texts[1]) == vectors[1]).all() and (model.embed(np.array(texts)) == vectors).all()
    assert model.embed([]).shape == (0, 384)


def test_classifiers_and_an_encoder_decoder() -> None:
    entities = corewise.Model("dslim/bert-base-NER", threads=1).classify("Ada Lovelace lived in London.")
    assert [(found["entity_group"], found["start"], found["end"]) for found in entities] == [
        ("PER", 0, 12),
        ("LOC", 22, 28),
    ]
    reranker = corewise.Model("cross-encoder/ms-marco-MiniLM-L6-v2", threads=1)
    [[label]] = reranker.classify(["Jane Austen wrote Emma."], query="Who wrote Emma?")
    assert label["logit"] == pytest.approx(10.1637, abs=0.01)
    translator = corewise.Model("google/flan-t5-small", threads=1)
    assert translator.generate("translate English to German: The tea is hot.", beams=3).text() == "Die Tea ist hot."


def test_streams_and_threads_share_a_model() -> None:
    model = load(CHAT)
    pairs = list(zip(model.chat(QUESTION, temperature=0), model.chat(QUESTION, temperature=0), strict=True))
    assert ["".join(pieces) for pieces in zip(*pairs, strict=True)] == [ANSWER] * 2
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: model.chat(QUESTION, temperature=0).text(), range(3))) == [ANSWER] * 3
    stream = model.chat(QUESTION, temperature=0)
    next(stream)
    stream.close()
    assert (list(stream), stream.text(), stream.finish_reason) == ([], "The", None)


def test_simulated_rows_are_the_commands() -> None:
    rows = corewise.simulate("265kf", shape="tinyllama", threads=[1, 4], decode=1, depth=range(0, 65, 64))
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["simulate", "--machine=265kf", "--shape=tinyllama", "-t1,4", "-n1", "-d0,64", "--out"]
        subprocess.run([sys.executable, "-m", "corewise", *arguments, folder], check=True, capture_output=True)
        expected = list(csv.DictReader(Path(folder, "results.csv").read_text().splitlines()))

    def parsed(cell: str, like: Any) -> Any:
        return cell.removeprefix("'") if isinstance(like, str) else json.loads(cell or "null")

    assert len(rows) == 4 and [list(row) for row in rows] == [list(row) for row in expected]
    assert rows == [{key: parsed(theirs[key], ours[key]) for key in ours} for ours, theirs in zip(rows, expected)]


def test_a_sweep_measures() -> None:
    [row] = corewise.sweep(EMBEDDER, threads=1, prefill=8, repeats=2)
    assert (row["simulated"], row["model"], row["phase"], row["repeats"]) == (False, EMBEDDER, "prefill", 2)
    assert 0 < row["min_ts"] <= row["median_ts"] <= row["max_ts"]


@pytest.mark.parametrize(
    ("name", "arguments", "given", "expected"),
    [
        ("chat.py", [], QUESTION[0]["content"], ANSWER),
        ("search.py", ["Which animal?"], "Stocks fell.\nA cat sat.\n", "A cat sat."),
        ("scaling.py", [], "", "locality"),
    ],
)
def test_the_examples_run(name: str, arguments: list[str], given: str, expected: str) -> None:
    example = Path(__file__).parent.parent / "examples" / name
    assert expected in subprocess.check_output([sys.executable, example, *arguments], input=given, text=True)
