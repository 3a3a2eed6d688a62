//! The smallest files that load.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use corewise_model::{Error, Export, FileType, Model};
use corewise_weights::{Array, DType, ErrorKind, GgufHeader};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::configs::{configs, families};
use crate::scratch::{SEPARATOR, open};

/// A safetensors file with the tensors that `configs` need, found by giving the model builder what it asks for.
pub(crate) fn weights_for(configs: &[Value]) -> Vec<u8> {
    let mut shapes = BTreeMap::from([("spare".to_owned(), vec![1])]);
    for config in configs {
        loop {
            let (weights, config) = (safetensors_of(&shapes), config.to_string());
            let checkpoint = open(&[("model.safetensors", &weights), ("config.json", config.as_bytes())]).unwrap();
            let (name, shape) = match Model::from_checkpoint(&checkpoint) {
                Ok(_) => break,
                Err(Error::Shape { tensor, expected, actual, .. }) if actual.is_empty() => (tensor, expected),
                Err(Error::Weights(error)) => match error.kind() {
                    ErrorKind::MissingTensor(name) => (name.clone(), Vec::new()),
                    _ => panic!("{config}: {error}"),
                },
                Err(error) => panic!("{config}: {error}"),
            };
            shapes.insert(name, shape);
        }
    }
    safetensors_of(&shapes)
}

fn safetensors_of(shapes: &BTreeMap<String, Vec<usize>>) -> Vec<u8> {
    let (mut table, mut end) = (json!({"__metadata__": {"format": "pt"}}), 0);
    for (name, shape) in shapes {
        let offsets = [end, end + 2 * shape.iter().product::<usize>()];
        table[name] = json!({"dtype": "F16", "shape": shape, "data_offsets": offsets});
        end = offsets[1];
    }
    let table = table.to_string();
    [&(table.len() as u64).to_le_bytes(), table.as_bytes(), &vec![0x3f; end]].concat()
}

pub(crate) fn config() -> Vec<Vec<u8>> {
    let generation = json!({"decoder_start_token_id": 2, "num_beams": 5, "early_stopping": true, "length_penalty": 2});
    let seed = |config: &Value| [config, &generation].map(|json| json.to_string().into_bytes()).join(&SEPARATOR);
    configs().iter().chain(&families()).map(seed).collect()
}

pub(crate) fn safetensors() -> Vec<Vec<u8>> {
    let seed = |config: Value| [config.to_string().into_bytes(), weights_for(&[config])].join(&SEPARATOR);
    configs().into_iter().take(5).chain(families()).map(seed).collect()
}

/// The architectures that `quantize` writes, in turn, each time with a spare tensor of another type.
pub(crate) fn gguf() -> Vec<Vec<u8>> {
    let seed = |(&dtype, config): (&DType, &Value)| {
        let (weights, config) = (weights_for(std::slice::from_ref(config)), config.to_string());
        let checkpoint = open(&[("model.safetensors", &weights), ("config.json", config.as_bytes())]).unwrap();
        let export = Export::new(&checkpoint, FileType::F16).unwrap();
        let mut header = export.header();
        header.set("general.alignment", 8u32).set("split.count", 1u16).tensor("spare", dtype, &[1, dtype.block_len()]);
        header.set("nested", Array::Array(vec![Array::Bool(vec![true]), Array::I32(vec![-1, 2])]));
        let mut file = header.write(Vec::new()).unwrap();
        (0..export.pieces()).for_each(|piece| file.write_all(&export.encode(piece).unwrap()).unwrap());
        file.write_all(&vec![0x3f; dtype.block_bytes()]).unwrap();
        file.finish().unwrap()
    };
    let is_written = |config: &Value| config["model_type"] == "qwen3_5_text" || config["model_type"] == "gemma3_text";
    let written: Vec<_> = configs().into_iter().take(4).chain(families().into_iter().filter(is_written)).collect();
    DType::ALL.iter().zip(written.iter().cycle()).map(seed).collect()
}

/// A zip checkpoint with one storage, `0`.
pub(crate) fn archive(pickle: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("m/data.pkl", pickle), ("m/byteorder", b"little"), ("m/data/0", &[0x3f; 24])] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A tied pair of 2 by 3 tensors, as protocols 2 and 4 write them.
pub(crate) fn pytorch() -> Vec<Vec<u8>> {
    let older: &[u8] = b"\x80\x02ccollections\nOrderedDict\nq\0)Rq\x01(X\x01\0\0\0actorch._utils\n_rebuild_tensor_v2\n\
        ((X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\x000X\x03\0\0\0cpuK\x06tQK\0K\x02K\x03\x86K\x03K\x01\x86\
        \x89h\0)RtRq\x02X\x01\0\0\0bh\x02u}b.";
    let newer: &[u8] = b"\x80\x04\x95\0\0\0\0\0\0\0\0}\x8c\x01a\x8c\x0ctorch._utils\x8c\x12_rebuild_tensor_v2\x93\
        ((\x8c\x07storage\x8c\x05torch\x8c\x0bHalfStorage\x93\x8c\x010\x8c\x03cpuK\x06tQ\
        \x8a\x01\x01(M\x02\0J\x03\0\0\0t\
        K\x03K\x01\x86\x88NtR\x94s\x8c\x01bh\0s.";
    vec![older.to_vec(), newer.to_vec(), archive(older)]
}

pub(crate) fn vocabulary() -> Vec<Vec<u8>> {
    let template = "{% for m in messages %}{{ bos_token + m.role ~ ': ' * 2 + m.content | trim }}{% endfor %}";
    let seed = |(model, pre): (&str, &str)| {
        let tokens = ["<unk>", "<s>", "</s>", "<0x41>", "a", "b", "ab", "▁", "▁a", "Ġ", "<x>"];
        let mut header = GgufHeader::new();
        header
            .set("tokenizer.ggml.model", model)
            .set("tokenizer.ggml.pre", pre)
            .set("tokenizer.chat_template", template);
        header.set("tokenizer.ggml.tokens", Array::String(tokens.into_iter().collect()));
        header.set("tokenizer.ggml.token_type", Array::I32(vec![2, 3, 3, 6, 1, 1, 1, 1, 1, 1, 4]));
        header.set("tokenizer.ggml.scores", Array::F32(vec![-1.0; tokens.len()]));
        header.set("tokenizer.ggml.merges", Array::String(["a b"].into_iter().collect()));
        for (role, id) in [("unknown", 0u32), ("bos", 1), ("eos", 2), ("seperator", 2)] {
            header.set(&format!("tokenizer.ggml.{role}_token_id"), id);
        }
        header.write(Vec::new()).unwrap().finish().unwrap()
    };
    [("llama", "default"), ("bert", "default"), ("t5", "default"), ("gpt2", "llama-bpe"), ("gpt2", "smollm")]
        .map(seed)
        .into()
}

pub(crate) fn sentencepiece() -> Vec<Vec<u8>> {
    // Lengths are below 16,384, so they always fit a two-byte varint.
    let field = |tag: u8, body: &[u8]| [&[tag, body.len() as u8 | 0x80, (body.len() >> 7) as u8], body].concat();
    let pieces =
        [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<0x41>", 6), ("▁", 1), ("a", 1), ("b", 1), ("ab", 1), ("<x>", 4)];
    let piece = |(text, kind): (&str, u8)| {
        field(0x0a, &[&field(0x0a, text.as_bytes())[..], &[0x15], &(-1f32).to_le_bytes(), &[0x18, kind]].concat())
    };
    // A trie with one rule, from a tab to a space: node 9 is the tab's, and its value is at node 9 ^ 1.
    let mut trie = [0u32; 10];
    (trie[9], trie[8]) = (1 << 10 | 1 << 8 | 9, 1 << 31);
    let charsmap = [&40u32.to_le_bytes()[..], &trie.map(u32::to_le_bytes).concat(), b" \0"].concat();
    let seed = |family: u8| {
        let trainer = field(0x12, &[0x18, 2 - family % 2, 0x98, 0x02, u8::from(family == 0)]);
        [vec![family], pieces.map(piece).concat(), trainer, field(0x1a, &field(0x12, &charsmap))].concat()
    };
    (0..4).map(seed).collect()
}

/// One for each kind of model.
pub(crate) fn tokenizer_json() -> Vec<Vec<u8>> {
    let pieces = ["<unk>", "<s>", "▁", "a", "b", "ab", "##b"];
    let vocab: Value = pieces.into_iter().zip(0..).collect();
    let text = |id| json!({"Sequence": {"id": id, "type_id": 0}});
    let start = json!({"SpecialToken": {"id": "<s>", "type_id": 0}});
    let template = json!({
        "type": "TemplateProcessing", "single": [start, text("A")], "pair": [text("A"), start, text("B")],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    });
    let added = json!([{"id": 1, "content": "<s>", "special": true,
                        "normalized": false, "single_word": false, "lstrip": true, "rstrip": true}]);
    let marks = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true});
    let seed = |pre_tokenizer: Value, model: Value| {
        let file = json!({
            "added_tokens": added, "pre_tokenizer": pre_tokenizer, "model": model, "decoder": marks,
            "normalizer": {"type": "Replace", "pattern": {"String": "\t"}, "content": " "},
            "post_processor": {"type": "Sequence", "processors": [bytes, template]},
        });
        file.to_string().into_bytes()
    };
    let words = json!({"type": "WordPiece", "vocab": vocab, "unk_token": "<unk>",
                       "continuing_subword_prefix": "##", "max_input_chars_per_word": 9});
    vec![
        seed(bytes.clone(), json!({"type": "BPE", "vocab": vocab, "merges": ["a b"], "unk_token": "<unk>"})),
        seed(marks.clone(), json!({"type": "Unigram", "vocab": pieces.map(|piece| (piece, -1.5)), "unk_id": 0})),
        seed(json!({"type": "BertPreTokenizer"}), words),
    ]
}
