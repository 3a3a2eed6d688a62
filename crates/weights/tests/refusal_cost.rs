//! Refusing a file at or past the limits takes under a second of CPU time and 200 MB. The process has one test, so that
//! its peak memory is that test's.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{Cursor, Write};

use corewise_weights::Checkpoint;
use zip::write::SimpleFileOptions;

// As in docs/limits.md.
const JSON_VALUES: usize = 2_097_152;
const PICKLE_STEPS: usize = 1_048_576;

/// This process's CPU time in hundredths of a second, and its peak resident kilobytes.
fn usage() -> (u64, u64) {
    let [stat, status] = ["stat", "status"].map(|file| fs::read_to_string(format!("/proc/self/{file}")).unwrap());
    let times = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    (times.map(|ticks| ticks.parse::<u64>().unwrap()).sum(), peak.parse().unwrap())
}

fn gguf(tensors: u64, keys: u64, rest: &[u8]) -> Vec<u8> {
    [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes(), rest].concat()
}

fn safetensors(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn pytorch(pickle: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("model/data.pkl", SimpleFileOptions::default()).unwrap();
    zip.write_all(pickle).unwrap();
    zip.finish().unwrap().into_inner()
}

#[test]
fn refusals_are_quick_and_small() {
    let huge = (1u64 << 60).to_le_bytes();
    let key = b"\x01\0\0\0\0\0\0\0k\x09\0\0\0";
    let empty = || safetensors("{}");
    let cases = [
        (gguf(1 << 60, 0, &[]), "{}".to_owned()),
        (gguf(0, 1 << 60, &[]), "{}".to_owned()),
        (gguf(0, 1, &huge), "{}".to_owned()),
        (gguf(0, 1, &[&key[..], b"\x08\0\0\0", &huge].concat()), "{}".to_owned()),
        (gguf(0, 1, &[&key[..], &b"\x09\0\0\0\x01\0\0\0\0\0\0\0".repeat(100_000)].concat()), "{}".to_owned()),
        ([&huge[..], b"{\"a\""].concat(), "{}".to_owned()),
        (safetensors(&format!("{{\"a\":[{}", "0,".repeat(JSON_VALUES))), "{}".to_owned()),
        (empty(), "[".repeat(1_000_000)),
        (empty(), format!("[{}", "0,".repeat(JSON_VALUES))),
        (pytorch(&b"N\x85\x94".repeat(PICKLE_STEPS)), "{}".to_owned()),
        (pytorch(&[&b"N"[..], &b"\x85".repeat(PICKLE_STEPS)].concat()), "{}".to_owned()),
    ];
    for (index, (weights, config)) in cases.into_iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.json"), config).unwrap();
        fs::write(folder.path().join("weights"), weights).unwrap();
        let (before, _) = usage();
        let refusal = Checkpoint::open(folder.path().join("weights")).unwrap_err();
        let (after, peak) = usage();
        assert!(after - before < 100 && peak < 200_000, "case {index}, {refusal}: {} cs, {peak} kB", after - before);
    }
}
