//! Files built by hand. Those that `torch.save` writes are among the cases of `scripts/reference`.

use std::io::{Cursor, Write};

use corewise_weights::{Checkpoint, DType};
use serde_json::json;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::fixtures::*;

fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

fn tuple(sizes: &[i32]) -> Vec<u8> {
    let items = sizes.iter().flat_map(|size| [&b"J"[..], &size.to_le_bytes()].concat());
    [b'('].into_iter().chain(items).chain([b't']).collect()
}

/// A dictionary's key and value: a view of the storage `0`.
fn tensor(name: &str, class: &str, offset: u8, shape: &[i32], strides: &[i32]) -> Vec<u8> {
    let class = format!("ctorch\n{class}\n").into_bytes();
    let storage = [b"(", &text("storage")[..], &class, &text("0"), &text("cpu"), b"K\x06tQ"].concat();
    let call = [&b"ctorch._utils\n_rebuild_tensor_v2\n("[..], &storage, &[b'K', offset]].concat();
    [text(name), call, tuple(shape), tuple(strides), b"\x89}tR".to_vec()].concat()
}

fn table(tensors: &[Vec<u8>]) -> Vec<u8> {
    [&b"\x80\x02ccollections\nOrderedDict\n)Rq\0("[..], &tensors.concat(), b"u."].concat()
}

fn floats(values: std::ops::Range<u8>) -> Vec<u8> {
    values.flat_map(|value| f32::from(value).to_le_bytes()).collect()
}

fn archive(pickle: &[u8]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("model/data.pkl", pickle), ("model/data/0", &floats(0..6))] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn one(name: &str) -> Vec<u8> {
    archive(&table(&[tensor(name, "FloatStorage", 0, &[2, 3], &[3, 1])]))
}

#[test]
fn views_of_one_storage_load_and_odd_ones_fail_only_when_used() {
    let checkpoint = open(archive(&table(&[
        tensor("whole", "FloatStorage", 0, &[2, 3], &[3, 1]),
        tensor("row", "FloatStorage", 3, &[1, 3], &[99, 1]),
        tensor("transposed", "FloatStorage", 0, &[3, 2], &[1, 3]),
        tensor("ids", "LongStorage", 0, &[3], &[1]),
    ])))
    .unwrap();
    let whole = checkpoint.tensor("whole").unwrap();
    assert_eq!((whole.dtype(), whole.shape(), whole.bytes()), (DType::F32, &[2, 3][..], &floats(0..6)[..]));
    assert_eq!(checkpoint.tensor("row").unwrap().bytes(), floats(3..6));
    assert_refused(checkpoint.tensor("transposed"), &["transposed", "strides [1, 3]"]);
    assert_refused(checkpoint.tensor("ids"), &["LongStorage"]);
}

#[test]
fn anything_but_a_table_of_tensors_is_refused() {
    let float = |offset, shape: &[i32]| tensor("a", "FloatStorage", offset, shape, &[1]);
    let cases: [(Vec<u8>, &str); _] = [
        (b"\x80\x02cbuiltins\nprint\n)R.".to_vec(), "builtins.print"),
        ([&text("builtins")[..], &text("print"), b"\x93."].concat(), "builtins.print"),
        (b"(ibuiltins\nprint\n.".to_vec(), "0x69"),
        (b"}.".to_vec(), "no table"),
        (b"h\x07.".to_vec(), "never stored"),
        (b"X\xff\xff\xff\xff".to_vec(), "ends early"),
        (vec![b'N'; (1 << 20) + 1], "instructions"),
        (table(&[float(1, &[6])]), "does not fit"),
        (table(&[float(0, &[-1])]), "natural number"),
        (table(&[float(0, &[1; 9])]), "rank"),
        (table(&[float(0, &[6]), float(0, &[6])]), "twice"),
    ];
    for (pickle, phrase) in cases {
        assert_refused(open(archive(&pickle)), &[phrase]);
    }
    let whole = one("a");
    assert_refused(open(&whole[..whole.len() / 2]), &["truncated"]);
}

#[test]
fn no_changed_byte_causes_a_panic() {
    let whole = one("a");
    let mut opened = 0;
    for at in 0..whole.len() {
        for byte in [0, 0xff, whole[at] ^ 1] {
            let mut bytes = whole.clone();
            bytes[at] = byte;
            opened += open(bytes).map_or(0, |checkpoint| checkpoint.tensors().flatten().count());
        }
    }
    assert!(opened > 0 && opened < 3 * whole.len());
}

#[test]
fn shards_load_through_their_index_and_only_from_its_folder() {
    let scratch = Scratch::new();
    scratch.put("config.json", "{}");
    let first = scratch.put("pytorch_model-00001-of-00002.bin", one("a"));
    let second = scratch.put("pytorch_model-00002-of-00002.bin", one("b"));
    assert_refused(Checkpoint::open(scratch.path()), &["pytorch_model.bin.index.json", "missing"]);
    let index = |second: &str| {
        let map = json!({"weight_map": {"a": "pytorch_model-00001-of-00002.bin", "b": second}});
        scratch.put("pytorch_model.bin.index.json", map.to_string());
    };
    index("pytorch_model-00002-of-00002.bin");
    for path in [scratch.path(), &first] {
        assert_eq!(Checkpoint::open(path).unwrap().tensor_names().collect::<Vec<_>>(), ["a", "b"]);
    }
    for outside in ["../b.bin", second.to_str().unwrap()] {
        index(outside);
        assert_refused(Checkpoint::open(scratch.path()), &["outside the folder"]);
    }
}
