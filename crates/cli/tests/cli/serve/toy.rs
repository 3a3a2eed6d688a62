//! A model that says what it is told to: after a line break, each piece of its script in turn, and then its end token.
//!
//! A piece is one token, and the pieces must differ. Any other token is followed by the end token. Where a grammar rules
//! the script out, the greedy choice is the lowest byte that it allows.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use corewise_weights::{Array, DType, GgufHeader};
use tempfile::TempDir;

use super::client::Served;
use crate::harness::corewise;
use crate::tiny::id;

/// With these, a byte has the same id as in the other tiny models.
const CONTROLS: [&str; 5] = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"];
const END: usize = 4;
/// The id of the script's first piece.
pub(super) const FIRST: usize = CONTROLS.len() + 256;
const WIDTH: usize = 32;

pub(crate) const QWEN: &str =
    r#"<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }} }</tool_call>"#;
/// Like Llama 3's own template, it refuses a message with two calls.
pub(super) const LLAMA: &str = r#"{% if not loop.first %}{{ raise_exception('one call at once') }}{% endif %}{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }} }"#;

/// A template that writes a past call `f` as `call` does, and opens the model's turn with `opening` and a line break.
pub(crate) fn template(call: &str, opening: &str) -> String {
    let calls = ["{% for c in m.tool_calls or [] %}{% set f = c.function %}", call, "{% endfor %}"].concat();
    let turn = ["{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}", &calls].concat();
    let opening = ["{% if add_generation_prompt %}", opening, "{{ '\\n' }}{% endif %}"].concat();
    ["{{ tools | tojson }}{% for m in messages %}", &turn, "{% endfor %}", &opening].concat()
}

pub(crate) struct Toy<'a> {
    script: &'a [&'a str],
    controls: &'a [&'a str],
    pub(super) header: GgufHeader,
    /// Whether `▁` in a piece stands for a space. Otherwise pieces are user-defined tokens.
    pub(super) normal_pieces: bool,
}

impl<'a> Toy<'a> {
    pub(crate) fn new(script: &'a [&'a str], template: &str) -> Self {
        let mut header = GgufHeader::new();
        header.set("general.architecture", "llama").set("llama.attention.layer_norm_rms_epsilon", 1e-6f32);
        let sizes = [("context_length", 8192), ("embedding_length", WIDTH), ("feed_forward_length", WIDTH)];
        for (key, value) in sizes.into_iter().chain([("block_count", 1), ("attention.head_count", 1)]) {
            header.set(&format!("llama.{key}"), value as u32);
        }
        header
            .set("tokenizer.ggml.model", "llama")
            .set("tokenizer.ggml.add_space_prefix", false)
            .set("tokenizer.ggml.bos_token_id", 1u32)
            .set("tokenizer.ggml.eot_token_id", END as u32)
            .set("tokenizer.chat_template", template);
        Self { script, controls: &[], header, normal_pieces: false }
    }

    /// Makes these pieces control tokens.
    pub(super) fn controls(self, controls: &'a [&'a str]) -> Self {
        Self { controls, ..self }
    }

    pub(super) fn serve(self) -> Served {
        let (folder, path) = self.write();
        let mut served = Served::start(corewise("serve -t 1 --alias tiny").model(path));
        served.folder = Some(folder);
        served
    }

    /// The file lasts as long as the folder.
    pub(crate) fn write(mut self) -> (TempDir, PathBuf) {
        let (bytes, count) = ((0..=255).map(|byte| format!("<0x{byte:02X}>")), FIRST + self.script.len());
        let tokens = CONTROLS.map(String::from).into_iter().chain(bytes).chain(self.script.iter().map(|&p| p.into()));
        let usual = if self.normal_pieces { 1 } else { 4 };
        let kinds = self.script.iter().map(|piece| if self.controls.contains(piece) { 3 } else { usual });
        self.header
            .set("tokenizer.ggml.tokens", Array::String(tokens.collect()))
            .set("tokenizer.ggml.scores", Array::F32(vec![0.0; count]))
            .set(
                "tokenizer.ggml.token_type",
                Array::I32([2, 3, 3, 3, 3].into_iter().chain([6; 256]).chain(kinds).collect()),
            );

        // The layer adds nothing. A token's one feature is the place in the script of the token that is to follow.
        let (mut table, mut output) = (vec![0f32; count * WIDTH], vec![0f32; count * WIDTH]);
        for token in 0..count {
            let otherwise = if token == id(b'\n') as usize { 0 } else { self.script.len() };
            table[token * WIDTH + token.checked_sub(FIRST).map_or(otherwise, |place| place + 1)] = 1.0;
        }
        for (place, token) in (FIRST..count).chain([END]).enumerate() {
            output[token * WIDTH + place] = 1.0;
        }
        let norms =
            ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"].map(|name| (name.to_owned(), vec![1.0; WIDTH]));
        let idle = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
        let idle = idle.map(|name| (format!("blk.0.{name}"), vec![0.0; WIDTH * WIDTH]));
        let tensors = [&[("token_embd".to_owned(), table), ("output".to_owned(), output)], &norms[..], &idle].concat();
        for (name, values) in &tensors {
            let dims = [values.len() / WIDTH, WIDTH];
            self.header.tensor(&format!("{name}.weight"), DType::F32, &dims[usize::from(dims[0] == 1)..]);
        }
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("toy.gguf");
        let mut writer = self.header.write(BufWriter::new(File::create(&path).unwrap())).unwrap();
        for (_, values) in tensors {
            writer.write_all(&values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>()).unwrap();
        }
        writer.finish().unwrap();
        (folder, path)
    }
}
