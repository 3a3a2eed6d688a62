//! Fields of other servers that would change the answer, and that this one cannot honour. Clients send many of them
//! with every request, so each is accepted at the value that turns it off.

use serde_json::Value;

use super::Endpoint;
use crate::refusal::{Result, require};

/// The values at which a field does nothing, besides `null`.
#[derive(Clone, Copy)]
enum Off {
    Never,
    /// `false`, 0, or an empty string, list or object.
    Empty,
    AtMost(f64),
    AtLeast(f64),
    /// One of these, in JSON.
    OneOf(&'static [&'static str]),
}
use Off::{AtLeast, AtMost, Empty, Never, OneOf};

const LEAVE_OUT: &str = "leave it out";
const SAMPLERS: &str = "sample with `temperature`, `top_k`, `top_p`, `min_p` and the penalties";
const GRAMMARS: &str = "use `response_format`, `structured_outputs.regex` or `structured_outputs.choice`";
const TEXT_ONLY: &str = "images and audio are neither read nor written";

/// A field, with dots for nesting; when it is off; and what to do instead.
type Row = (&'static str, Off, &'static str);

const FOR_DECODERS: &[Row] = &[
    // OpenAI
    ("audio", Empty, TEXT_ONLY),
    ("function_call", OneOf(&[r#""none""#]), "use `tool_choice`"),
    ("functions", Empty, "use `tools`"),
    ("modalities", OneOf(&["[]", r#"["text"]"#]), TEXT_ONLY),
    ("suffix", Empty, "write the model's fill-in-the-middle tokens into `prompt`"),
    ("web_search_options", Never, LEAVE_OUT),
    // llama-server
    ("adaptive_target", AtMost(-f64::MIN_POSITIVE), SAMPLERS),
    ("dry_multiplier", Empty, SAMPLERS),
    ("dynatemp_range", AtMost(0.0), SAMPLERS),
    ("grammar", Empty, GRAMMARS),
    ("grammar_lazy", Empty, GRAMMARS),
    ("image_data", Empty, TEXT_ONLY),
    ("lora", Empty, LEAVE_OUT),
    ("min_keep", AtMost(1.0), SAMPLERS),
    ("mirostat", Empty, SAMPLERS),
    ("n_cmpl", OneOf(&["1"]), "use `n`"),
    ("n_indent", AtMost(0.0), LEAVE_OUT),
    ("n_probs", Empty, "use `logprobs`"),
    ("post_sampling_probs", Empty, "`logprobs` gives the model's own probabilities"),
    ("preserved_tokens", Empty, "use `\"skip_special_tokens\": false`"),
    ("reasoning_format", OneOf(&[r#""auto""#, r#""deepseek""#]), "a thought is always in `reasoning_content`"),
    ("response_fields", Empty, LEAVE_OUT),
    ("return_tokens", Empty, "use /tokenize"),
    ("samplers", Empty, "the order of the samplers is fixed"),
    ("t_max_predict_ms", AtMost(0.0), "use `max_tokens`"),
    ("tfs_z", AtLeast(1.0), SAMPLERS),
    ("thinking_budget_tokens", AtMost(-1.0), "use `max_tokens`"),
    ("top_n_sigma", AtMost(0.0), SAMPLERS),
    ("typical_p", AtLeast(1.0), SAMPLERS),
    ("xtc_probability", AtMost(0.0), SAMPLERS),
    // vLLM
    ("allowed_token_ids", Empty, "use `logit_bias` or `structured_outputs.choice`"),
    ("bad_words", Empty, "use `logit_bias`"),
    ("chat_template", Empty, "start the server with --chat-template"),
    ("guided_grammar", Empty, GRAMMARS),
    ("guided_whitespace_pattern", Never, "JSON comes on one line"),
    ("include_stop_str_in_output", Empty, LEAVE_OUT),
    ("logits_processors", Empty, SAMPLERS),
    ("logprob_token_ids", Empty, "use `logprobs`"),
    ("min_tokens", Empty, "use `ignore_eos`"),
    ("prompt_embeds", Empty, "use `prompt`"),
    ("prompt_logprobs", Never, "use `echo` with `logprobs` on /v1/completions"),
    ("repetition_detection", Empty, LEAVE_OUT),
    ("return_prompt_text", Empty, "use /tokenize"),
    ("return_token_ids", Empty, "use /tokenize"),
    ("return_tokens_as_token_ids", Empty, "use /tokenize"),
    ("structural_tag", Empty, GRAMMARS),
    ("structured_outputs.disable_additional_properties", Empty, "set `additionalProperties` in the schema"),
    ("structured_outputs.grammar", Empty, GRAMMARS),
    ("structured_outputs.structural_tag", Empty, GRAMMARS),
    ("structured_outputs.whitespace_pattern", Never, "JSON comes on one line"),
    ("thinking_token_budget", AtMost(-1.0), "use `max_tokens`"),
    ("truncate_prompt_tokens", Never, "shorten the prompt"),
    ("use_beam_search", Empty, "an encoder-decoder takes `num_beams`"),
    ("vllm_xargs", Empty, LEAVE_OUT),
    ("watermarking", Empty, LEAVE_OUT),
];

const IN_CHATS: &[Row] =
    &[("add_special_tokens", Empty, "the chat template writes them"), ("echo", Empty, "it is for /v1/completions")];

const STATELESS: &str = "nothing is stored, so send the whole conversation in `input`";

const IN_RESPONSES: &[Row] = &[
    ("background", Empty, "use `stream`"),
    ("context_management", Empty, LEAVE_OUT),
    ("conversation", Empty, STATELESS),
    ("previous_response_id", Empty, STATELESS),
    ("prompt", Empty, "nothing is stored, so use `instructions`"),
    ("top_logprobs", Empty, "use /v1/chat/completions"),
];

const IN_MESSAGES: &[Row] = &[("container", Empty, LEAVE_OUT), ("mcp_servers", Empty, "give their tools in `tools`")];

const ON: Off = OneOf(&["true"]);

/// Those of vLLM, Text Embeddings Inference and Cohere.
const FOR_ENCODERS: &[Row] = &[
    ("activation", ON, LEAVE_OUT),
    ("add_special_tokens", ON, "an encoder needs them"),
    ("embed_dtype", OneOf(&[r#""float32""#]), LEAVE_OUT),
    ("endianness", OneOf(&[r#""little""#, r#""native""#]), LEAVE_OUT),
    ("max_chunks_per_doc", AtMost(1.0), "split the documents yourself"),
    ("max_tokens_per_doc", Empty, "use `truncate_prompt_tokens`"),
    ("raw_scores", Empty, LEAVE_OUT),
    ("truncation_direction", OneOf(&[r#""right""#, r#""Right""#]), "a text is cut at its end"),
    ("truncation_side", OneOf(&[r#""right""#]), "a text is cut at its end"),
    ("use_activation", ON, LEAVE_OUT),
];

pub(crate) fn refuse_for_encoders(object: &Value) -> Result<()> {
    refuse_all(object, FOR_ENCODERS)
}

pub(super) fn refuse_for_responses(object: &Value) -> Result<()> {
    refuse_all(object, IN_RESPONSES)
}

pub(super) fn refuse_for_anthropic(object: &Value) -> Result<()> {
    refuse_all(object, IN_MESSAGES)
}

pub(super) fn refuse(object: &Value, endpoint: Endpoint) -> Result<()> {
    let here = if endpoint == Endpoint::Chat { IN_CHATS } else { &[] };
    refuse_all(object, FOR_DECODERS).and_then(|()| refuse_all(object, here))
}

fn refuse_all(object: &Value, rows: &[Row]) -> Result<()> {
    rows.iter().try_for_each(|&(field, off, advice)| {
        let value = field.split('.').fold(object, |value, key| &value[key]);
        require(value.is_null() || off.includes(value), field, format_args!("it is not supported; {advice}"))
    })
}

impl Off {
    fn includes(self, value: &Value) -> bool {
        match (self, value) {
            (Never, _) => false,
            (Empty, Value::Bool(on)) => !on,
            (Empty, Value::String(text)) => text.is_empty(),
            (Empty, Value::Array(items)) => items.is_empty(),
            (Empty, Value::Object(fields)) => fields.is_empty(),
            (Empty, _) => *value == 0.0,
            (AtMost(bound), _) => value.as_f64().is_some_and(|number| number <= bound),
            (AtLeast(bound), _) => value.as_f64().is_some_and(|number| number >= bound),
            (OneOf(texts), _) => texts.contains(&value.to_string().as_str()),
        }
    }
}
