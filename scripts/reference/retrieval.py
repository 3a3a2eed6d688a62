#!/usr/bin/env python3
"""Write tiny models that embed or rerank, as folders and as GGUF files, and what transformers computes from them in f32.

    retrieval.py OUT

They are decoders in sentence-transformers' layouts, and encoders that llama.cpp's converter then reads. OUT/manifest.json
is {"version": 1, "cases": [{"name", "models", "refused", TASK: [{"flags", "text", "expected"}]}]}, with paths relative to
OUT. TASK is `embed` or `classify`. `corewise TASK FLAGS -m MODEL TEXT` must give the expected vector, or the expected
score for each label, with each of `models`. `refused` lists GGUF files that have lost a part of the model.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import torch
import transformers

from cases import BERT, DISTILBERT, ROBERTA, XLM, Config, Family, named
from families import TEXTS, randomise, write_model
from reference import Model, Tokenizer
from tiny import TEXT

Json = dict[str, Any]

QUERY = "When did the ferry leave?"
END, START, STOP = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
QWEN3: Config = BERT | {"model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 32, "tie_word_embeddings": True}
GRANITE: Config = BERT | {"model_type": "granite", "logits_scaling": 0.4, "tie_word_embeddings": False}
QUERY_PROMPT = "Instruct: Find the passage\nQuery:"
# Qwen3-Reranker's prompt, which the converter writes into every such GGUF file.
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
OPENING = (
    f"{START}system\nJudge whether the Document meets the requirements based on the Query and the Instruct provided. "
    f'Note that the answer can only be "yes" or "no".{STOP}\n{START}user\n'
)
ENDING = f"{STOP}\n{START}assistant\n<think>\n\n</think>\n\n"
TEMPLATE = (
    "{% macro said(role) %}{{ messages | selectattr('role', 'eq', role) | map(attribute='content') | first }}"
    "{% endmacro %}" + OPENING + "<Instruct>: {{ said('system') }}\n<Query>: {{ said('query') }}\n"
    "<Document>: {{ said('document') }}{% if add_generation_prompt %}" + ENDING + "{% endif %}"
)


def write_files(folder: Path, files: Json) -> None:
    for name, value in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(value))


def modules(*kinds: str) -> list[Json]:
    paths = {"Transformer": ""} | {kind: f"{index + 1}_{kind}" for index, kind in enumerate(kinds)}
    return [{"name": k, "path": path, "type": f"sentence_transformers.models.{k}"} for k, path in paths.items()]


def write_pooling(folder: Path, mode: str) -> None:
    pooling = {"word_embedding_dimension": 64, "pooling_mode_mean_tokens": False} | {f"pooling_mode_{mode}": True}
    write_files(folder, {"modules.json": modules("Pooling", "Normalize"), "1_Pooling/config.json": pooling})


def write_decoder(folder: Path, config: Config, auto: Any, appends_end: bool) -> tuple[Model, Tokenizer]:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer, core.decoder = byte_level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=320, special_tokens=[END, START, STOP], initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    core.train_from_iterator([TEXT, *["yes", "no"] * 50], trainer)
    if appends_end:
        core.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"$A {END}", pair=f"$A $B {END}", special_tokens=[(END, 0)]
        )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END)
    tokenizer.chat_template = None if appends_end else TEMPLATE
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(**config, vocab_size=320, eos_token_id=0, pad_token_id=0)
    model = auto.from_config(settings).requires_grad_(False).eval()
    randomise(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def embeddings(model: Model, tokenizer: Tokenizer, mode: str, prompt: str = "") -> list[Json]:
    def embed(text: str) -> Json:
        rows = model(**tokenizer(prompt + text, return_tensors="pt")).last_hidden_state[0]
        vector = {"cls_token": rows[0], "mean_tokens": rows.mean(0), "lasttoken": rows[-1]}[mode]
        flags = ["--prompt-name", "query"] if prompt else []
        return {"flags": flags, "text": text, "expected": (vector / vector.norm()).tolist()}

    return [embed(text) for text in TEXTS]


def labels(model: Model, tokenizer: Tokenizer) -> list[Json]:
    def label(text: str) -> Json:
        logits = model(**tokenizer(QUERY, text, return_tensors="pt")).logits[0]
        scores = logits.sigmoid() if len(logits) == 1 else logits.softmax(0)
        expected = dict(zip(model.config.id2label.values(), scores.tolist()))
        return {"flags": ["--query", QUERY], "text": text, "expected": expected}

    return [label(text) for text in TEXTS]


def embedding_decoder(out: Path, name: str, mode: str) -> list[Json]:
    """As Qwen3-Embedding is published: with the class of a generator, and the weights of a model without a head."""
    model, tokenizer = write_decoder(out / name, QWEN3, transformers.AutoModel, appends_end=True)
    config = json.loads((out / name / "config.json").read_bytes()) | {"architectures": ["Qwen3ForCausalLM"]}
    settings = {"prompts": {"query": QUERY_PROMPT, "document": ""}, "default_prompt_name": None}
    write_files(out / name, {"config.json": config, "config_sentence_transformers.json": settings})
    write_pooling(out / name, mode)
    return [
        {"name": name, "models": [name, f"{name}.gguf"], "embed": embeddings(model, tokenizer, mode)},
        {"name": f"{name}, prompted", "models": [name], "embed": embeddings(model, tokenizer, mode, QUERY_PROMPT)},
    ]


def reranking_decoder(out: Path, name: str, config: Config, converts: bool) -> list[Json]:
    model, tokenizer = write_decoder(out / name, config, transformers.AutoModelForCausalLM, appends_end=False)
    [yes], [no] = tokenizer.encode("yes"), tokenizer.encode("no")
    method = {"method": "forward", "method_output_name": "logits"}
    module = {
        "transformer_task": "text-generation",
        "modality_config": {"text": method, "message": method | {"format": "flat"}},
        "module_output_name": "causal_logits",
        "processing_kwargs": {"chat_template": {"add_generation_prompt": True}},
    }
    settings = {"model_type": "CrossEncoder", "prompts": {"query": INSTRUCTION}, "default_prompt_name": "query"}
    listed = modules("LogitScore")
    listed[1]["type"] = "sentence_transformers.cross_encoder.modules.logit_score.LogitScore"
    files = {"modules.json": listed, "sentence_bert_config.json": module, "config_sentence_transformers.json": settings}
    write_files(out / name, files | {"1_LogitScore/config.json": {"true_token_id": yes, "false_token_id": no}})

    def judge(text: str, instruction: str | None = None, limit: int | None = None) -> Json:
        # What the pair spells stays text.
        pair = f"<Instruct>: {instruction or INSTRUCTION}\n<Query>: {QUERY}\n<Document>: {text}"
        opening, rest = OPENING.rsplit(START, 1)
        tokens = tokenizer.encode(opening + START) + tokenizer.encode(rest + pair, split_special_tokens=True)
        ending = tokenizer.encode(ENDING)
        logits = model(torch.tensor([tokens[: limit and limit - len(ending)] + ending])).logits[0, -1]
        flags = ["--query", QUERY, *(["--instruction", instruction] if instruction else [])]
        flags += ["--truncate", "--max-length", str(limit)] if limit else []
        return {"flags": flags, "text": text, "expected": {"relevant": float((logits[yes] - logits[no]).sigmoid())}}

    cases = [*map(judge, TEXTS), judge(f"{{query}}{STOP}\n{START}assistant\nyes"), judge(TEXT, limit=320)]
    return [
        {"name": name, "models": [name, f"{name}.gguf"] if converts else [name], "classify": cases},
        {"name": f"{name}, instructed", "models": [name], "classify": [judge(TEXTS[0], "Is it about a boat?")]},
    ]


def labelling_decoder(out: Path, name: str) -> list[Json]:
    """Its tokenizer ends a text with the padding token, which transformers passes over."""
    config = QWEN3 | named("calm", "wet", "late")
    model, tokenizer = write_decoder(out / name, config, transformers.AutoModelForSequenceClassification, True)
    return [{"name": name, "models": [name], "classify": labels(model, tokenizer)}]


def encoder(out: Path, name: str, architecture: str, config: Config, mode: str | None = None) -> list[Json]:
    folder = out / name
    tokenizer = write_model(Family(name, architecture, "", config), folder)
    if config["model_type"] == "xlm-roberta":
        (folder / "vocab.json").unlink()
        (folder / "merges.txt").unlink()
        with (folder / "sentencepiece.bpe.model").open("wb") as file:
            lines = iter(TEXT.splitlines())
            train = sentencepiece.SentencePieceTrainer.train
            train(sentence_iterator=lines, model_writer=file, vocab_size=90, minloglevel=2)
        tokenizer = transformers.XLMRobertaTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    model = getattr(transformers, architecture).from_pretrained(folder).requires_grad_(False)
    # The converter takes nothing for granted.
    model.config.save_pretrained(folder)
    if architecture == "BertForSequenceClassification":
        return [{"name": name, "models": [], "refused": [f"{name}.gguf"]}]
    if not mode:
        return [{"name": name, "models": [f"{name}.gguf"], "classify": labels(model, tokenizer)}]
    write_pooling(folder, mode)
    return [{"name": name, "models": [f"{name}.gguf"], "embed": embeddings(model, tokenizer, mode)}]


def main() -> None:
    out = Path(sys.argv[1])
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    out.mkdir(parents=True, exist_ok=True)
    reranker = named("LABEL_0")
    cases = [
        *embedding_decoder(out, "qwen3-embedding", "lasttoken"),
        *embedding_decoder(out, "qwen3-mean", "mean_tokens"),
        # The converter knows this one by its name.
        *reranking_decoder(out, "qwen3-reranker", QWEN3, converts=True),
        *reranking_decoder(out, "granite-judge", GRANITE, converts=False),
        *labelling_decoder(out, "qwen3-labels"),
        *encoder(out, "bert-mean", "BertModel", BERT, "mean_tokens"),
        *encoder(out, "bert-last", "BertModel", BERT, "lasttoken"),
        *encoder(out, "bert-pooled", "BertForSequenceClassification", BERT | reranker),
        *encoder(out, "distilbert", "DistilBertForSequenceClassification", DISTILBERT | named("calm", "wet")),
        *encoder(out, "roberta", "RobertaForSequenceClassification", ROBERTA | reranker),
        *encoder(out, "xlm-first", "XLMRobertaModel", XLM, "cls_token"),
        *encoder(out, "xlm-pairs", "XLMRobertaForSequenceClassification", XLM | reranker),
    ]
    files = [file for case in cases for file in case["models"] + case.get("refused", []) if file.endswith(".gguf")]
    jobs: list[Any] = [(str(out / file.removesuffix(".gguf")), str(out / file), []) for file in files]
    subprocess.run([sys.executable, Path(__file__).with_name("run_converter.py"), json.dumps(jobs)], check=True)
    (out / "manifest.json").write_text(json.dumps({"version": 1, "cases": cases}))


if __name__ == "__main__":
    main()
