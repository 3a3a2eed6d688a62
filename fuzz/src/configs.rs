//! The smallest configurations that load.

use serde_json::{Value, json};

/// The older decoders, and each encoder and head. Their sizes agree, so one file can hold the tensors of all.
pub(crate) fn configs() -> Vec<Value> {
    let usual = json!({
        "hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1,
        "num_key_value_heads": 1, "head_dim": 4, "max_position_embeddings": 4,
    });
    let llama3 = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4});
    let changes = [
        json!({"model_type": "mistral", "sliding_window": 2, "tie_word_embeddings": true, "rope_scaling": llama3}),
        json!({"model_type": "llama", "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 9}}),
        json!({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 1}),
        json!({"model_type": "qwen3", "layer_types": ["full_attention"]}),
        json!({"model_type": "gpt2", "n_embd": 4, "n_head": 1, "n_layer": 1, "n_inner": 4, "n_positions": 4}),
        json!({"model_type": "opt", "ffn_dim": 4, "word_embed_proj_dim": 4, "do_layer_norm_before": false}),
        json!({"model_type": "bert", "architectures": ["BertModel"], "type_vocab_size": 2}),
        json!({
            "model_type": "bert", "architectures": ["BertForTokenClassification"], "id2label": {"0": "O", "1": "X"},
        }),
        json!({"model_type": "mpnet", "architectures": ["MPNetModel"]}),
        json!({"model_type": "roberta", "architectures": ["RobertaForSequenceClassification"], "pad_token_id": 1}),
        json!({
            "model_type": "distilbert", "architectures": ["DistilBertForSequenceClassification"], "num_labels": 2,
            "dim": 4, "hidden_dim": 4, "n_layers": 1, "n_heads": 1,
        }),
        json!({
            "model_type": "t5", "d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1,
            "feed_forward_proj": "gated-gelu",
            "relative_attention_num_buckets": 4, "relative_attention_max_distance": 5,
        }),
        json!({
            "model_type": "m2m_100", "d_model": 4, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 4,
            "decoder_ffn_dim": 4, "encoder_attention_heads": 1, "decoder_attention_heads": 2, "pad_token_id": 1,
        }),
    ];
    let complete = |mut config: Value| {
        usual.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
        config["vocab_size"] = 4.into();
        config
    };
    changes.map(complete).into()
}

/// The other decoders, each with a `model_type` and tensors of its own. Experts' matrices have at least 16 rows.
pub(crate) fn families() -> Vec<Value> {
    let usual = json!({
        "vocab_size": 4, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1,
        "num_key_value_heads": 1, "head_dim": 2, "max_position_embeddings": 8,
    });
    let experts = json!({"num_local_experts": 2, "num_experts_per_tok": 1, "num_dense_layers": 0});
    let wide_experts = json!({"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 16});
    let delta_net = json!({
        "num_hidden_layers": 2, "full_attention_interval": 2, "head_dim": 8, "linear_conv_kernel_dim": 2,
        "linear_key_head_dim": 2, "linear_value_head_dim": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 2,
    });
    let shared_expert = json!({"moe_intermediate_size": 16, "shared_expert_intermediate_size": 4});
    let windows =
        json!({"num_hidden_layers": 2, "sliding_window": 2, "sliding_window_pattern": 2, "query_pre_attn_scalar": 2});
    let gemma4 = json!({
        "num_hidden_layers": 3, "layer_types": ["sliding_attention", "full_attention", "full_attention"],
        "global_head_dim": 8, "num_kv_shared_layers": 1, "hidden_size_per_layer_input": 2,
        "vocab_size_per_layer_input": 4, "enable_moe_block": true, "final_logit_softcapping": 30,
    });
    let convolution =
        json!({"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "block_multiple_of": 4});
    let longrope = json!({
        "original_max_position_embeddings": 4, "rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [2]},
    });
    let factors = json!({"embedding_multiplier": 2, "residual_multiplier": 0.5, "logits_scaling": 4});
    let families: [(_, &[_]); _] = [
        ("mixtral", &[&experts]),
        ("qwen3_moe", &[&experts]),
        ("lfm2_moe", &[&experts]),
        ("gpt_oss", &[&experts]),
        ("granitemoe", &[&experts]),
        ("qwen3_5_text", &[&delta_net]),
        ("qwen3_5_moe_text", &[&delta_net, &experts, &shared_expert]),
        ("gemma3_text", &[&windows]),
        ("gemma4_text", &[&gemma4, &wide_experts]),
        ("lfm2", &[&convolution]),
        ("phi3", &[&longrope]),
        ("granite", &[&factors]),
        ("ministral3", &[]),
        ("smollm3", &[&json!({"no_rope_layers": [0]})]),
    ];
    let complete = |(model_type, parts): (&str, &[&Value])| {
        let mut config = json!({"model_type": model_type});
        let entries = [&usual].into_iter().chain(parts.iter().copied()).flat_map(Value::as_object).flatten();
        entries.for_each(|(key, value)| config[key] = value.clone());
        config
    };
    families.map(complete).into()
}
