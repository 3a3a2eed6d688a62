#!/usr/bin/env python3
"""Write encoders and encoder-decoders, and what transformers computes from them in f32.

    families.py OUT              tiny random-weight models, one for each of FAMILIES in cases.py
    families.py OUT --published  trained models from the Hugging Face hub; only the manifest goes into OUT
    families.py OUT --shapes     random weights in the shapes of OPT-350M and M2M100-418M (3.3 GB), for timing alone

OUT/manifest.json is {"version": 1, "cases": [{"name", "model", TASK: [RESULT, ...]}]}. `model` is a folder, absolute
or relative to OUT. TASK and RESULT are the commands and outputs of reference.py: embed, entities, labels, generate, and
for GPT-2, logprobs.
"""

import argparse
import copy
import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

import encoders
import seq2seq
from cases import FAMILIES, SHAPES, Family
from reference import Model, Tokenizer, find_folder, load_model, load_tokenizer, score
from tiny import TEXT
from vocabularies import WRITERS

Json = dict[str, Any]

TEXTS = [
    "Angela Merkel met Zoë Saldaña at the Café de Flore in Paris, then flew to São Paulo with Lufthansa.",
    "It wasn't good ☃, and  Wolfgang's 東京 office  didn't care.",
    "Hi",
    TEXT,
]
PAIRS: list[tuple[str, str | None]] = [("When did the ferry leave?", text) for text in TEXTS]
PROMPTS = ["translate English to German: The house is wonderful, and the tea is hot.", f"summarize: {TEXT}"]
PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": "embed",
    "dslim/bert-base-NER": "entities",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "labels",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "labels",
    "google-t5/t5-small": "generate",
    "google/flan-t5-small": "generate",
    "openai-community/gpt2": "logprobs",
}


def results(task: str, folder: Path, tokenizer: Tokenizer) -> list[Any]:
    if task == "embed":
        return encoders.embed(folder, tokenizer, [*TEXTS, TEXT * 2])
    if task == "entities":
        return encoders.entities(folder, tokenizer, TEXTS)
    if task == "labels":
        return encoders.labels(folder, tokenizer, [*((text, None) for text in TEXTS[:3]), *PAIRS])
    if task == "logprobs":
        return [{"text": TEXT, **score(load_model(folder), tokenizer.encode(TEXT))}]
    model = seq2seq.load(folder)
    languages = ["fr", "de"] if model.config.model_type == "m2m_100" else None
    return [seq2seq.generate(model, tokenizer, prompt, 20, beams, languages) for prompt in PROMPTS for beams in (1, 4)]


def randomise(model: Model) -> None:
    """Large enough weights for positions, segments and masks to show in the results."""
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape)
        if parameter.ndim == 1:
            parameter.copy_(0.3 * noise + ("norm" in name.lower() and "weight" in name))
        elif "relative_attention_bias" in name:
            parameter.copy_(2 * noise)
        else:
            # T5 does not scale its scores.
            parameter.copy_((0.4 if name.endswith(".q.weight") else 1.3) * noise / parameter.shape[1] ** 0.5)


def write_modules(folder: Path, modes: list[str], hidden: int) -> None:
    """A sentence-transformers model with a Dense module, which it saves in PyTorch's format."""
    parts = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    dense = {"in_features": hidden * len(modes), "out_features": 24, "bias": True}
    files = {
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{k}"} for k, path in parts.items()],
        "sentence_bert_config.json": {"max_seq_length": 200},
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": False} | {f"pooling_mode_{m}": True for m in modes},
        "2_Dense/config.json": dense | {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, value in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(value))
    layer = torch.nn.ModuleDict({"linear": torch.nn.Linear(hidden * len(modes), 24)})
    torch.save(layer.state_dict(), folder / "2_Dense/pytorch_model.bin")


def write_model(family: Family, folder: Path, for_timing: bool = False) -> Tokenizer:
    torch.manual_seed(0)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tokenizer = WRITERS[family.config["model_type"]](TEXT, folder)
    if family.config["model_type"] in ("t5", "mpnet"):
        tokenizer.save_pretrained(folder)
    config = {"vocab_size": 320, "architectures": [family.architecture]} | family.config
    model = getattr(transformers, family.architecture)(transformers.AutoConfig.for_model(**copy.deepcopy(config)))
    if config.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.lm_head.weight))
    model.requires_grad_(False)
    if not for_timing:
        randomise(model)
    if family.pickled:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    if family.generation:
        (folder / "generation_config.json").write_text(json.dumps(family.generation))
    if family.pooling:
        write_modules(folder, family.pooling, model.config.hidden_size)
    return tokenizer


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("out", type=Path)
    mode = cli.add_mutually_exclusive_group()
    mode.add_argument("--published", action="store_true")
    mode.add_argument("--shapes", action="store_true")
    args = cli.parse_args()

    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    args.out.mkdir(parents=True, exist_ok=True)
    cases: list[Json] = []
    if args.published:
        for name, task in PUBLISHED.items():
            folder = find_folder(name)
            cases.append({"name": name, "model": str(folder), task: results(task, folder, load_tokenizer(folder))})
    else:
        for family in SHAPES if args.shapes else FAMILIES:
            tokenizer = write_model(family, args.out / family.name, for_timing=args.shapes)
            expected = {} if args.shapes else {family.task: results(family.task, args.out / family.name, tokenizer)}
            cases.append({"name": family.name, "model": family.name} | expected)
    (args.out / "manifest.json").write_text(json.dumps({"version": 1, "cases": cases}))


if __name__ == "__main__":
    main()
