"""The tiny checkpoints that `tiny.py` and `families.py` write: one for each way in which models differ."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]

BASE: Config = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
}


@dataclass(frozen=True)
class Damage:
    """What a careless engine would make of the tensors whose names end so, or of the modules' constant of that name."""

    ending: str
    change: Callable[[Any], Any] = field(repr=False)


@dataclass(frozen=True)
class Case:
    name: str
    config: Config
    """Goes into config.json exactly so, since transformers would rewrite older spellings."""
    mistake: Config = field(default_factory=dict)
    """Settings that a careless engine would use. `tiny.py` checks that the expected values expose them."""
    dtype: str = "float32"
    gguf: bool = True
    shard_size: str = "1GB"
    pickled: bool = False
    """Saved by `torch.save`, in two shards."""
    traps: list[Config | Damage] = field(default_factory=list)
    """Further mistakes, each checked on its own."""
    converted: list[list[str]] = field(default_factory=list)
    """The flags of each GGUF file that llama.cpp's converter is to write, in place of the one from `to_gguf.py`."""
    peer: bool = True
    """Whether llama.cpp honours all the settings of those files."""
    as_saved: bool = False
    """Keeps the config.json that transformers writes."""
    as_held: bool = False
    """Saves the tensors as transformers holds them, with the experts stacked, and not as they were published."""
    context: int | None = None
    """The context to load the model for, if the declared one would give other values."""


def rope(theta: float = 10_000.0, /, **scaling: object) -> Config:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": theta} | scaling}


def sizes(hidden: int, ffn: int, heads: int, kv_heads: int) -> Config:
    keys = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    return BASE | dict(zip(keys, (hidden, ffn, heads, kv_heads)))


# Over a head of 16, this keeps some frequencies, blends one and slows the rest, all within the scored text.
LLAMA3: Config = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
NEWER_KEYS = ("num_key_value_heads", "max_position_embeddings", "rms_norm_eps")
LLAMA1: Config = {key: value for key, value in BASE.items() if key not in NEWER_KEYS}
# At this size, a cache for the whole declared context would take 4 GiB in f16.
LONG: Config = {"max_position_embeddings": 131_072, "num_hidden_layers": 8, "head_dim": 128}
QWEN: Config = BASE | {"rope_theta": 1e6, "sliding_window": 16, "use_sliding_window": False, "max_window_layers": 1}
GPT2: Config = {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 512}
OPT: Config = {"model_type": "opt", "hidden_size": 64, "ffn_dim": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
OPT_350M: Config = {"do_layer_norm_before": False, "word_embed_proj_dim": 32}
LAYER_SCALE = "scale_attn_by_inverse_layer_idx"

CASES = [
    Case("rope-pairs", BASE),
    Case("rope-theta", BASE | {"rope_theta": 500_000.0, "rope_scaling": None}, rope()),
    Case("rope-parameters", BASE | rope(500.0), rope(), gguf=False),
    Case("rope-linear", BASE | {"rope_scaling": {"type": "linear", "factor": 4.0}}, rope()),
    Case("rope-llama3", BASE | {"rope_theta": 50_000.0, "rope_scaling": LLAMA3}, rope(50_000.0)),
    Case("rope-llama3-nested", BASE | rope(50_000.0, **LLAMA3), rope(50_000.0), gguf=False),
    Case("tied-embeddings", BASE | {"tie_word_embeddings": True}),
    Case("head-size", BASE | {"head_dim": 40}),
    Case("one-kv-head", BASE | {"num_key_value_heads": 1}),
    Case("width-576", sizes(576, 160, 9, 3), dtype="bfloat16"),
    Case("width-896", sizes(896, 96, 14, 2), dtype="float16"),
    Case("width-172", sizes(172, 172, 2, 2)),
    Case("sliding-window", BASE | {"model_type": "mistral", "sliding_window": 24}, {"sliding_window": 25}),
    Case("no-window", BASE | {"model_type": "mistral", "sliding_window": None}, {"sliding_window": 128}, gguf=False),
    Case("long-context", sizes(64, 96, 8, 8) | LONG, dtype="bfloat16"),
    Case("biases", BASE | {"attention_bias": True, "mlp_bias": True}, {"mlp_bias": False}),
    Case("gelu", BASE | {"hidden_act": "gelu"}, {"hidden_act": "silu"}, gguf=False),
    Case("llama-1-sharded", LLAMA1, gguf=False, shard_size="100KB"),
    Case("qwen2", QWEN | {"model_type": "qwen2", "tie_word_embeddings": True}, rope()),
    Case("qwen3", QWEN | {"model_type": "qwen3", "head_dim": 32}, rope()),
    Case("gpt2", GPT2, {"scale_attn_weights": False}, gguf=False),
    Case("gpt2-layer-scale", GPT2 | {LAYER_SCALE: True, "n_inner": 96}, dtype="float16", gguf=False),
    Case("opt", OPT, {"_remove_final_layer_norm": True}, gguf=False),
    Case("opt-350m-pickled", OPT | OPT_350M, {"activation_function": "silu"}, "float16", gguf=False, pickled=True),
]


@dataclass(frozen=True)
class Family:
    """A model for `families.py`. Its vocabulary is in the raw files that such models ship."""

    name: str
    architecture: str
    task: str
    config: Config
    pickled: bool = False
    pooling: list[str] = field(default_factory=list)
    generation: Config = field(default_factory=dict)


def named(*labels: str) -> Config:
    return {"id2label": {str(id): label for id, label in enumerate(labels)}}


BERT: Config = {
    "model_type": "bert",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
}
ROBERTA: Config = BERT | {"model_type": "roberta", "type_vocab_size": 1, "layer_norm_eps": 1e-5}
XLM: Config = ROBERTA | {"model_type": "xlm-roberta"}
MPNET: Config = BERT | {"model_type": "mpnet", "layer_norm_eps": 1e-5}
DISTILBERT: Config = {"model_type": "distilbert", "dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4}
TAGS = named("O", "B-PER", "I-PER", "B-LOC", "I-LOC", "MISC")
MULTI_LABEL: Config = named("calm", "wet", "late") | {"problem_type": "multi_label_classification"}
ALL_POOLINGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
T5: Config = {
    "model_type": "t5",
    "d_model": 64,
    "d_kv": 24,
    "d_ff": 96,
    "num_layers": 2,
    "num_heads": 4,
    "pad_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
FLAN: Config = {
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "num_layers": 3,
    "num_decoder_layers": 2,
}
SHORT_REACH: Config = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
TRANSLATION: Config = {"decoder_start_token_id": 2, "eos_token_id": 2, "pad_token_id": 1, "early_stopping": True}
# So many end tokens that random weights end their beams at different lengths.
ENDS: Config = {"decoder_start_token_id": 0, "pad_token_id": 0, "eos_token_id": [1, *range(10, 130, 6)]}
RULES: Config = ENDS | {"min_length": 6, "no_repeat_ngram_size": 2, "length_penalty": 1.5, "forced_eos_token_id": 1}
SEQ2SEQ = "ForConditionalGeneration"


def m2m100(hidden: int, encoder: tuple[int, int, int], decoder: tuple[int, int, int]) -> Config:
    stacks = {"encoder": encoder, "decoder": decoder}
    keys = ("layers", "attention_heads", "ffn_dim")
    settings = {f"{stack}_{key}": value for stack, values in stacks.items() for key, value in zip(keys, values)}
    return {"model_type": "m2m_100", "d_model": hidden, **settings}


FAMILIES = [
    Family("bert", "BertModel", "embed", BERT),
    Family("bert-poolings", "BertModel", "embed", BERT, pooling=ALL_POOLINGS),
    Family("bert-entities", "BertForTokenClassification", "entities", BERT | TAGS, pickled=True),
    Family("bert-cross-encoder", "BertForSequenceClassification", "labels", BERT | named("LABEL_0")),
    Family("distilbert-cls", "DistilBertForMaskedLM", "embed", DISTILBERT, pooling=["cls_token"]),
    Family("distilbert-entities", "DistilBertForTokenClassification", "entities", DISTILBERT | TAGS),
    Family("distilbert-labels", "DistilBertForSequenceClassification", "labels", DISTILBERT),
    Family("roberta-entities", "RobertaForTokenClassification", "entities", ROBERTA | TAGS),
    Family("roberta-multi-label", "RobertaForSequenceClassification", "labels", ROBERTA | MULTI_LABEL),
    Family("xlm-roberta", "XLMRobertaModel", "embed", XLM),
    Family("mpnet", "MPNetForMaskedLM", "embed", MPNET),
    Family("mpnet-labels", "MPNetForSequenceClassification", "labels", MPNET),
    Family("t5", f"T5{SEQ2SEQ}", "generate", T5 | SHORT_REACH),
    Family("t5-rules", f"T5{SEQ2SEQ}", "generate", T5, generation=RULES),
    Family("t5-patient", f"T5{SEQ2SEQ}", "generate", T5, generation=ENDS | {"early_stopping": "never"}),
    Family("t5-hasty", f"T5{SEQ2SEQ}", "generate", T5, generation=ENDS | {"early_stopping": True}),
    Family("flan-t5", f"T5{SEQ2SEQ}", "generate", T5 | FLAN),
    Family("m2m100", f"M2M100{SEQ2SEQ}", "generate", m2m100(64, (3, 4, 96), (2, 2, 80)), True, [], TRANSLATION),
]

OPT_350M_SIZES: Config = {"hidden_size": 1024, "ffn_dim": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
M2M100_418M: Config = m2m100(1024, (12, 16, 4096), (12, 16, 4096)) | {"vocab_size": 128_112}
SHAPES = [
    Family(
        "opt-350m-shape",
        "OPTForCausalLM",
        "logprobs",
        OPT | OPT_350M | OPT_350M_SIZES | {"word_embed_proj_dim": 512, "vocab_size": 50_272},
    ),
    Family("m2m100-418m-shape", f"M2M100{SEQ2SEQ}", "generate", M2M100_418M, generation=TRANSLATION | {"num_beams": 5}),
]
