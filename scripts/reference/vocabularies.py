"""Tiny vocabularies in the raw files that older models ship, trained on one text."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import transformers


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value))


def _train_pieces(text: str, path: Path, **options: object) -> Any:
    model = io.BytesIO()
    lines = iter(text.splitlines())
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, minloglevel=2, **options)
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def wordpiece(text: str, folder: Path) -> Any:
    """Has some words whole and spells out the rest. Training would not give the same ids twice."""
    letters = sorted(set(text.lower()) - set(" \né"))
    words = sorted({word for word in text.lower().split() if word.isascii() and word.isalpha() and 1 < len(word) < 6})
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join(specials + letters + [f"##{c}" for c in letters] + words) + "\n")
    return transformers.BertTokenizer.from_pretrained(folder)


def _merges(text: str, folder: Path) -> None:
    core = tokenizers.ByteLevelBPETokenizer()
    core.train_from_iterator([text], 300, 1, False, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    core.save_model(str(folder))


def opt(text: str, folder: Path) -> Any:
    _merges(text, folder)
    names = {"bos_token": "</s>", "eos_token": "</s>", "unk_token": "</s>", "pad_token": "<pad>"}
    _write_json(folder / "tokenizer_config.json", names | {"add_bos_token": True})
    return transformers.GPT2Tokenizer.from_pretrained(folder)


def roberta(text: str, folder: Path) -> Any:
    _merges(text, folder)
    return transformers.RobertaTokenizer.from_pretrained(folder)


def m2m100(text: str, folder: Path) -> Any:
    pieces = _train_pieces(text, folder / "sentencepiece.bpe.model", vocab_size=120, model_type="bpe")
    # In another order than the model's, and without one of its pieces.
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces.id_to_piece(id) for id in range(4, len(pieces)))]
    _write_json(folder / "vocab.json", {token: id for id, token in enumerate(tokens)})
    tokenizer = transformers.M2M100Tokenizer.from_pretrained(folder)
    # As in the published model, which marks its languages as special.
    _write_json(folder / "tokenizer_config.json", {"additional_special_tokens": list(tokenizer.lang_token_to_id)})
    return transformers.M2M100Tokenizer.from_pretrained(folder)


WRITERS: dict[str, Callable[[str, Path], Any]] = {
    "bert": wordpiece,
    "distilbert": wordpiece,
    "roberta": roberta,
    "xlm-roberta": roberta,
    "mpnet": roberta,
    "t5": roberta,
    "opt": opt,
    "m2m_100": m2m100,
}
