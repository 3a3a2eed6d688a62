//! The crate speaks Hugging Face's names for LLaMA's settings and tensors. This module gives each file's names for them.

use crate::dialect::{Dialect, Names};

/// Settings, and their GGUF keys. All but the general ones follow the architecture's name.
const SETTINGS: Names = &[
    ("model_type", "general.architecture"),
    ("temperature", "general.sampling.temp"),
    ("top_k", "general.sampling.top_k"),
    ("top_p", "general.sampling.top_p"),
    ("min_p", "general.sampling.min_p"),
    ("repetition_penalty", "general.sampling.penalty_repeat"),
    ("max_position_embeddings", "context_length"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_hidden_layers", "block_count"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("v_head_dim", "attention.value_length"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("layer_norm_eps", "attention.layer_norm_epsilon"),
    ("sliding_window", "attention.sliding_window"),
    ("sliding_window_pattern", "attention.sliding_window_pattern"),
    ("is_causal", "attention.causal"),
    ("num_local_experts", "expert_count"),
    ("num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "expert_feed_forward_length"),
    ("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
    ("norm_topk_prob", "expert_weights_norm"),
    ("routed_scaling_factor", "expert_weights_scale"),
    ("num_dense_layers", "leading_dense_block_count"),
    ("hidden_act", "hidden_activation"),
    ("rope_theta", "rope.freq_base"),
    ("rope_local_base_freq", "rope.freq_base_swa"),
    ("original_max_position_embeddings", "rope.scaling.original_context_length"),
    ("no_rope_layers", "attention.rope_pattern"),
    ("embedding_multiplier", "embedding_scale"),
    ("attention_multiplier", "attention.scale"),
    ("residual_multiplier", "residual_scale"),
    ("logits_scaling", "logit_scale"),
    ("num_kv_shared_layers", "attention.shared_kv_layers"),
    ("hidden_size_per_layer_input", "embedding_length_per_layer_input"),
    ("conv_L_cache", "shortconv.l_cache"),
    ("linear_conv_kernel_dim", "ssm.conv_kernel"),
    ("linear_key_head_dim", "ssm.state_size"),
    ("linear_num_key_heads", "ssm.group_count"),
    ("linear_num_value_heads", "ssm.time_step_rank"),
];

/// Modules, and their GGUF names. Those of a layer follow `model.layers.N.` and `blk.N.`. A `*` is an expert's number.
const MODULES: Names = &[
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("mlp.experts.gate_proj", "ffn_gate_exps.weight"),
    ("mlp.experts.up_proj", "ffn_up_exps.weight"),
    ("mlp.experts.down_proj", "ffn_down_exps.weight"),
    ("mlp.experts.*.gate_proj", "ffn_gate.*"),
    ("mlp.experts.*.up_proj", "ffn_up.*"),
    ("mlp.experts.*.down_proj", "ffn_down.*"),
];

/// A name that is not in the table is the file's own, or has no counterpart there.
pub(crate) fn translate(table: Names, name: &str) -> &str {
    table.iter().find(|(ours, _)| *ours == name).map_or(name, |(_, theirs)| theirs)
}

pub(crate) fn gguf_key(architecture: &str, setting: &str) -> String {
    match translate(SETTINGS, setting) {
        key if key.starts_with("general.") || key.starts_with("prism.") => key.to_owned(),
        key => format!("{architecture}.{key}"),
    }
}

pub(crate) fn gguf_tensor(dialect: &Dialect, tensor: &str) -> String {
    let own = dialect.gguf.map_or(&[][..], |gguf| gguf.modules);
    rename(tensor, "blk", &[own, MODULES]).swap_remove(0)
}

/// The names under which a folder may store a tensor, the usual one first.
pub(crate) fn folder_tensors(dialect: &Dialect, tensor: &str) -> Vec<String> {
    rename(tensor, "model.layers", &[dialect.renamed]).into_iter().flat_map(spellings).collect()
}

/// A name as it stands in each way of saving a model.
fn spellings(name: String) -> impl Iterator<Item = String> {
    // The first BERT checkpoints have TensorFlow's names for a norm's parameters.
    let older = [(".weight", "gamma"), (".bias", "beta")]
        .iter()
        .find_map(|(parameter, older)| Some(format!("{}.{older}", name.strip_suffix(parameter)?)));
    // A multimodal model nests its decoder, in one of two ways.
    let inner = name.strip_prefix("model.").map(|within| format!("model.language_model.{within}"));
    let outer = format!("language_model.{name}");
    // A model saved without its head lacks the first part of every name.
    let with_bare = |name: String| {
        let bare = name.split_once('.').map(|(_, bare)| bare.to_owned());
        [Some(name), bare]
    };
    [name].into_iter().chain(older).flat_map(with_bare).chain([inner, Some(outer)]).flatten()
}

/// A tensor's new names in `tables`: those for it as a whole, then those for its module, and without any its own. A
/// layer's number stays, after `layers`, and so does an expert's.
fn rename(tensor: &str, layers: &str, tables: &[Names]) -> Vec<String> {
    let (layer, within) = match tensor.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
        Some((layer, within)) => (format!("{layers}.{layer}."), within),
        None => (String::new(), tensor),
    };
    let (expert, pattern) = match within.strip_prefix("mlp.experts.").and_then(|rest| rest.split_once('.')) {
        Some((expert, rest)) => (expert, format!("mlp.experts.*.{rest}")),
        None => ("", within.to_owned()),
    };
    let (module, parameter) = pattern.split_at(pattern.rfind('.').unwrap_or(0));
    let mut names = Vec::new();
    for (key, ending) in [(&*pattern, ""), (module, parameter)] {
        let rows = tables.iter().copied().flatten().filter(|(ours, _)| *ours == key);
        names.extend(rows.map(|(_, theirs)| format!("{layer}{}{ending}", theirs.replace('*', expert))));
    }
    if names.is_empty() { vec![format!("{layer}{within}")] } else { names }
}
