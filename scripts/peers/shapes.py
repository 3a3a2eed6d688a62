"""GGUF files of random weights in the shapes of Llama 3, Qwen3.5, Gemma 4 and gpt-oss, for timing.

Converting and quantising billions of weights would take many minutes. Instead, a dry run of llama.cpp's quantiser gives
each tensor's type, and each is filled from a small pool of blocks that llama.cpp has quantised to that type.
"""

import ctypes
import functools
import math
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np

Dims = tuple[int, ...]
Tensors = dict[str, Dims]
Type: TypeAlias = gguf.GGMLQuantizationType
POOL_ROWS, POOL_WIDTH = 4099, 256
DEVIATION = 0.02
# Random layers add much the same to every token, which would send all tokens to a few experts. Embeddings this large
# outweigh them, so the load is about even.
ROUTED_DEVIATION = 8.0


def feed_forward(hidden: int, width: int) -> Tensors:
    return {"ffn_gate": (width, hidden), "ffn_up": (width, hidden), "ffn_down": (hidden, width)}


def in_layer(layer: int, modules: Tensors) -> Tensors:
    return {f"blk.{layer}.{module}.weight": dims for module, dims in modules.items()}


def mixture(out: Any, hidden: int, experts: int, active: int, width: int) -> Tensors:
    out.add_expert_count(experts)
    out.add_expert_used_count(active)
    out.add_expert_feed_forward_length(width)
    stacks = {f"{module}_exps": (experts, *dims) for module, dims in feed_forward(hidden, width).items()}
    return stacks | {"ffn_gate_inp": (experts, hidden)}


def qwen35_2b(out: Any) -> Tensors:
    out.add_feed_forward_length(6144)
    return qwen35(out, layers=24, heads=8, value_heads=16, vocab=248_320, feed=feed_forward(2048, 6144))


def qwen35_moe_slice(out: Any) -> Tensors:
    """Four of Qwen3.5-35B-A3B's 40 layers, with a smaller vocabulary, so that the layers still take most of the time."""
    hidden, width, vocab = 2048, 512, 49_152
    out.add_expert_shared_feed_forward_length(width)
    feed = {f"{module}_shexp": dims for module, dims in feed_forward(hidden, width).items()}
    feed |= mixture(out, hidden, experts=256, active=8, width=width) | {"ffn_gate_inp_shexp": (hidden,)}
    return qwen35(out, layers=4, heads=16, value_heads=32, vocab=vocab, feed=feed) | {"output.weight": (vocab, hidden)}


def qwen35(out: Any, layers: int, heads: int, value_heads: int, vocab: int, feed: Tensors) -> Tensors:
    """With its input projections apart, as ik_llama.cpp needs them."""
    hidden, head_dim, key_heads, size = 2048, 256, 16, 128
    inner, channels = value_heads * size, (2 * key_heads + value_heads) * size
    add_sizes(out, hidden, layers, heads, kv_heads=2, head_dim=head_dim, theta=1e7)
    out.add_rope_dimension_count(head_dim // 4)
    out.add_rope_dimension_sections([11, 11, 10, 0])
    out.add_full_attention_interval(4)
    out.add_ssm_conv_kernel(4)
    out.add_ssm_state_size(size)
    out.add_ssm_group_count(key_heads)
    out.add_ssm_time_step_rank(value_heads)
    out.add_ssm_inner_size(inner)
    tensors: Tensors = {"token_embd.weight": (vocab, hidden), "output_norm.weight": (hidden,)}
    for layer in range(layers):
        modules: Tensors = {"attn_norm": (hidden,), "post_attention_norm": (hidden,)} | feed
        if layer % 4 == 3:
            modules |= {"attn_q": (2 * heads * head_dim, hidden), "attn_output": (hidden, heads * head_dim)}
            modules |= {"attn_k": (2 * head_dim, hidden), "attn_v": (2 * head_dim, hidden)}
            modules |= {"attn_q_norm": (head_dim,), "attn_k_norm": (head_dim,)}
        else:
            modules |= {"attn_qkv": (channels, hidden), "attn_gate": (inner, hidden), "ssm_out": (hidden, inner)}
            modules |= {"ssm_alpha": (value_heads, hidden), "ssm_beta": (value_heads, hidden)}
            modules |= {"ssm_conv1d": (channels, 4), "ssm_norm": (size,)}
            tensors |= {f"blk.{layer}.ssm_a": (value_heads,), f"blk.{layer}.ssm_dt.bias": (value_heads,)}
        tensors |= in_layer(layer, modules)
    return tensors


def gemma4_e2b(out: Any) -> Tensors:
    hidden, layers, storing, size, vocab = 1536, 35, 15, 256, 262_144
    is_windowed = [layer % 5 != 4 for layer in range(layers)]
    widths = [6144 if layer < storing else 12288 for layer in range(layers)]
    add_sizes(out, hidden, layers, heads=8, kv_heads=1, head_dim=512, theta=1e6)
    out.add_feed_forward_length(widths)
    out.add_rope_dimension_count(512)
    out.add_rope_freq_base_swa(1e4)
    for key in ("attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"):
        out.add_uint32(f"gemma4.{key}", 256)
    out.add_sliding_window(512)
    out.add_sliding_window_pattern(is_windowed)
    out.add_shared_kv_layers(layers - storing)
    out.add_embedding_length_per_layer_input(size)
    out.add_final_logit_softcapping(30.0)
    tensors: Tensors = {"token_embd.weight": (vocab, hidden), "per_layer_token_embd.weight": (vocab, layers * size)}
    tensors |= {"per_layer_model_proj.weight": (layers * size, hidden), "per_layer_proj_norm.weight": (size,)}
    tensors |= {"output_norm.weight": (hidden,), "rope_freqs.weight": (256,)}
    for layer, width in enumerate(widths):
        head_dim = 256 if is_windowed[layer] else 512
        norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"]
        modules: Tensors = {norm: (hidden,) for norm in norms}
        modules |= {"attn_q": (8 * head_dim, hidden), "attn_q_norm": (head_dim,), "attn_output": (hidden, 8 * head_dim)}
        modules |= {"inp_gate": (size, hidden), "proj": (hidden, size), "layer_output_scale": (1,)}
        if layer < storing:
            modules |= {"attn_k": (head_dim, hidden), "attn_v": (head_dim, hidden), "attn_k_norm": (head_dim,)}
        tensors |= in_layer(layer, modules | feed_forward(hidden, width))
    return tensors


def gpt_oss_slice(out: Any) -> Tensors:
    """Four of gpt-oss-20b's 24 layers, with a sixth of its vocabulary too."""
    hidden, layers, heads, kv_heads, head_dim, vocab = 2880, 4, 64, 8, 64, 32_768
    add_sizes(out, hidden, layers, heads, kv_heads, head_dim, theta=150_000)
    out.add_feed_forward_length(hidden)
    out.add_sliding_window(128)
    out.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    out.add_rope_scaling_factor(32.0)
    out.add_rope_scaling_orig_ctx_len(4096)
    matrices = mixture(out, hidden, experts=32, active=4, width=hidden)
    matrices |= {"attn_q": (heads * head_dim, hidden), "attn_output": (hidden, heads * head_dim)}
    matrices |= {"attn_k": (kv_heads * head_dim, hidden), "attn_v": (kv_heads * head_dim, hidden)}
    vectors: Tensors = {"attn_norm": (hidden,), "post_attention_norm": (hidden,), "attn_sinks": (heads,)}
    tensors: Tensors = {"token_embd.weight": (vocab, hidden), "output.weight": (vocab, hidden)}
    tensors |= {"output_norm.weight": (hidden,)}
    for layer in range(layers):
        tensors |= in_layer(layer, vectors | matrices)
        tensors |= {f"blk.{layer}.{module}.bias": dims[:-1] for module, dims in matrices.items()}
    return tensors


def llama3b_slice(out: Any) -> Tensors:
    """Two of Llama-3.2-3B's 28 layers, with a fourteenth of its vocabulary too, so that a deep context is soon read."""
    hidden, layers, heads, kv_heads, head_dim, width, vocab = 3072, 2, 24, 8, 128, 8192, 9216
    add_sizes(out, hidden, layers, heads, kv_heads, head_dim, theta=500_000)
    out.add_feed_forward_length(width)
    out.add_rope_dimension_count(head_dim)
    modules: Tensors = {"attn_norm": (hidden,), "ffn_norm": (hidden,)} | feed_forward(hidden, width)
    modules |= {"attn_q": (hidden, hidden), "attn_output": (hidden, hidden)}
    modules |= {"attn_k": (kv_heads * head_dim, hidden), "attn_v": (kv_heads * head_dim, hidden)}
    tensors: Tensors = {"token_embd.weight": (vocab, hidden), "output_norm.weight": (hidden,)}
    for layer in range(layers):
        tensors |= in_layer(layer, modules)
    return tensors


SHAPES = {
    "llama3b-slice": ("llama", llama3b_slice),
    "qwen35-2b-shape": ("qwen35", qwen35_2b),
    "gemma4-e2b-shape": ("gemma4", gemma4_e2b),
    "qwen35-moe-slice": ("qwen35moe", qwen35_moe_slice),
    "gpt-oss-slice": ("gpt-oss", gpt_oss_slice),
}


def add_sizes(out: Any, hidden: int, layers: int, heads: int, kv_heads: int, head_dim: int, theta: float) -> None:
    out.add_context_length(131_072)
    out.add_embedding_length(hidden)
    out.add_block_count(layers)
    out.add_head_count(heads)
    out.add_head_count_kv(kv_heads)
    out.add_key_length(head_dim)
    out.add_value_length(head_dim)
    out.add_rope_freq_base(theta)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_bos_token_id(1)
    out.add_eos_token_id(2)


def file_type(quant: str) -> Any:
    return gguf.LlamaFileType["MOSTLY_MXFP4_MOE" if quant == "MXFP4" else f"MOSTLY_{quant}"]


def is_router_or_bias(name: str) -> bool:
    return "ffn_gate_inp" in name or (name.endswith(".bias") and "ssm" not in name)


def unquantised_type(name: str, dims: Dims) -> Type:
    return Type.F16 if len(dims) > 1 and dims[-1] >= POOL_WIDTH and not is_router_or_bias(name) else Type.F32


def byte_size(dims: Dims, kind: Type) -> int:
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return int(math.prod(dims) // values * size)


def floats(name: str, dims: Dims) -> np.ndarray:
    """Values that keep activations of an ordinary size, since subnormal numbers would be slow."""
    if name == "rope_freqs.weight":
        return np.where(np.arange(dims[0]) < dims[0] // 4, 1.0, 1e30)
    if is_router_or_bias(name):
        return np.random.default_rng(zlib.crc32(name.encode())).normal(0, DEVIATION, dims)
    if len(dims) == 2:
        return np.random.default_rng(0).normal(0, 0.5, dims)
    if name.endswith(("q_norm.weight", "k_norm.weight")):
        return np.full(dims, 0.3)
    return np.full(dims, -0.1 if name.endswith("ssm_a") else 1.0)


@functools.cache
def pool(kind: Type, deviation: float) -> memoryview:
    import llama_cpp

    values = np.random.default_rng(0).normal(0, deviation, (POOL_ROWS, POOL_WIDTH)).astype(np.float32)
    blocks, importance = np.empty(byte_size(values.shape, kind), np.uint8), np.ones(POOL_WIDTH, np.float32)
    quantize = llama_cpp.llama_cpp._lib.ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    quantize(kind, values.ctypes.data, blocks.ctypes.data, 0, POOL_ROWS, POOL_WIDTH, importance.ctypes.data)
    return memoryview(blocks.tobytes())


def quantised_types(source: Path, quant: str) -> dict[str, Type]:
    """The types that llama.cpp's quantiser would change the tensors of `source` to."""
    import llama_cpp

    log: list[bytes] = []
    listen = llama_cpp.llama_log_callback(lambda _level, text, _data: log.append(text))
    llama_cpp.llama_log_set(listen, None)
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.dry_run = file_type(quant), True
    failed = llama_cpp.llama_model_quantize(bytes(source), b"", ctypes.byref(params))
    llama_cpp.llama_log_set(llama_cpp.llama_log_callback(), None)
    text = b"".join(log).decode(errors="replace")
    changes = re.findall(r"\] (\S+) +- \[.* -> .* MiB \((\w+)\)", text)
    if failed or not changes:
        sys.exit(f"llama.cpp could not choose the types for {quant}: {text[-500:]}")
    return {name: getattr(Type, kind.upper()) for name, kind in changes}


def write_shape(name: str, quant: str, path: Path, add_vocab: Callable[[Any, int], None]) -> None:
    def write_header(label: str, types: dict[str, Type]) -> list[tuple[str, Dims, Type]]:
        architecture, describe = SHAPES[name]
        out = gguf.GGUFWriter(path, architecture)
        out.add_name(name)
        out.add_file_type(file_type(label))
        out.add_quantization_version(gguf.GGML_QUANT_VERSION)
        shapes = describe(out)
        add_vocab(out, shapes["token_embd.weight"][0])
        tensors = [(tensor, dims, types.get(tensor, unquantised_type(tensor, dims))) for tensor, dims in shapes.items()]
        for tensor, dims, kind in tensors:
            out.add_tensor_info(tensor, dims, np.dtype(np.float32), byte_size(dims, kind), kind)
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_ti_data_to_file()
        out.close()
        return tensors

    tensors = write_header("F16", {})
    if quant != "F16":
        # A hole stands for the data, which a dry run does not use.
        with path.open("ab") as file:
            file.truncate(file.tell() + sum(byte_size(dims, kind) + 64 for _, dims, kind in tensors))
        tensors = write_header(quant, quantised_types(path, quant))
    rng, has_experts = np.random.default_rng(0), any("_exps" in tensor for tensor, _, _ in tensors)
    with path.open("ab") as file:
        for tensor, dims, kind in tensors:
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            if kind == Type.F32:
                file.write(floats(tensor, dims).astype(np.float32).tobytes())
                continue
            left = byte_size(dims, kind)
            blocks = pool(kind, ROUTED_DEVIATION if has_experts and tensor == "token_embd.weight" else DEVIATION)
            while left:
                start = byte_size((int(rng.integers(POOL_ROWS // 2)), POOL_WIDTH), kind)
                left -= file.write(blocks[start : start + left])
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
