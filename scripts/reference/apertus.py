#!/usr/bin/env python3
"""The reference for the `apertus` example.

apertus.py write FOLDER       a tiny random checkpoint, with transformers' results in its expected.json
apertus.py ask FOLDER URL     checks a server of that checkpoint through the `openai` client
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

TEMPLATE = "{{ bos_token }}{% for message in messages %}{{ message.content }}{% endfor %}"


def write(folder: Path) -> None:
    # These take seconds to import, and `ask` does not need them.
    import torch
    import transformers

    import tiny
    from cases import BASE, Case, Damage
    from reference import load_model, score

    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    tokenizer = tiny.make_tokenizer()
    tokenizer.chat_template = TEMPLATE
    # With fewer layers, streaming them would save no memory.
    tiny.write_folder(Case("apertus", BASE | {"model_type": "apertus", "num_hidden_layers": 6}), tokenizer, folder)
    model = load_model(folder)
    scores = score(model, tokenizer.encode(tiny.TEXT))
    # The scores must expose a mix-up of the activation's weights, and RoPE without the defaults.
    for name in ("alpha_p", "alpha_n", "beta"):
        tiny.mistake_error(folder, Damage(name, lambda value: value + 1), scores)
    tiny.mistake_error(folder, {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}, scores)
    expected = {"scores": scores, "greedy": tiny.clear_continuation(model, tokenizer)}
    (folder / "expected.json").write_text(json.dumps(expected))


def ask(folder: Path, url: str) -> None:
    greedy = json.loads((folder / "expected.json").read_text())["greedy"]
    client, limit = openai.OpenAI(base_url=url, api_key="none", max_retries=0), len(greedy["tokens"])
    assert [model.id for model in client.models.list()] == ["apertus"]

    def chat(_: int) -> str:
        chunks = client.chat.completions.create(
            model="apertus",
            messages=[{"role": "user", "content": greedy["prompt"]}],
            temperature=0,
            max_tokens=limit,
            stream=True,
        )
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    completion = client.completions.create(model="apertus", prompt=greedy["prompt"], temperature=0, max_tokens=limit)
    with ThreadPoolExecutor() as pool:
        answers = [completion.choices[0].text, *pool.map(chat, range(4))]
    assert answers == [greedy["text"]] * 5, (answers, greedy["text"])


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("command", choices=["write", "ask"])
    cli.add_argument("folder", type=Path)
    cli.add_argument("url", nargs="?", default="http://127.0.0.1:8080/v1")
    args = cli.parse_args()
    if args.command == "write":
        write(args.folder)
    else:
        ask(args.folder, args.url)


if __name__ == "__main__":
    main()
