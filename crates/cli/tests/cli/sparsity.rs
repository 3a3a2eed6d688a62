//! `--sparsity` and `--cache-aware`.

use std::fs;
use std::path::Path;

use corewise_weights::DType;

use crate::families::Family;
use crate::harness::{Call, corewise};
use crate::tiny::{SMALL, Shape, Tiny};

fn dense() -> Tiny {
    Tiny::random(&Shape { layers: 6, ffn: 1024, ..SMALL }, DType::Q8_0)
}

/// The flag for so many hundredths of the file.
fn memory(path: &Path, percent: u64) -> String {
    format!("--memory {}B", fs::metadata(path).unwrap().len() * percent / 100)
}

/// `perplexity --json` prints every bit.
fn scores(path: &Path, flags: &str) -> Call {
    let text: String = (0..40u32).map(|at| char::from(b'!' + (at * at / 3 % 90) as u8)).collect();
    corewise(&format!("perplexity --json {flags}")).model(path).input(text)
}

#[test]
fn a_sparsity_changes_the_result_and_no_other_setting_does() {
    let (model, folder) = (dense(), tempfile::tempdir().unwrap());
    let (exact, pruned) = (scores(&model.path, "-t 1").text(), scores(&model.path, "-t 1 --sparsity 0.4").text());
    assert!(exact != pruned && scores(&model.path, "-t 1 --sparsity 0").text() == exact);
    let tight = format!("-t 2 -b 3 {}", memory(&model.path, 80));
    for flags in ["-t 3 -b 1", "-t 2 -b 5 --scheduler static --no-fusion", "-t 5 -b 17 --no-tiling", &tight] {
        let (got, log) = scores(&model.path, &format!("--sparsity 0.4 {flags}")).env("TMPDIR", folder.path()).exits(0);
        assert!(got == pruned, "the log-probabilities change with {flags}");
        assert_eq!(log.contains("streaming"), flags == tight, "{log}");
    }
    assert!(!cfg!(unix) || folder.path().read_dir().unwrap().next().is_none());
}

#[test]
fn the_cache_aware_mode_says_that_it_depends_on_history() {
    let (dense, mixture) = (dense(), Family::Mixtral.write(DType::F16));
    for (path, flags) in [(&dense.path, "--sparsity 0.4"), (&mixture.path, "")] {
        let flags = format!("-t 2 -b 1 {flags} {}", memory(path, 80));
        let ((exact, quiet), (swayed, log)) =
            (scores(path, &flags).exits(0), scores(path, &format!("{flags} --cache-aware=0.5")).exits(0));
        assert!(exact != swayed && log.contains("what ran before") && !quiet.contains("what ran before"), "{log}");
    }
}

#[test]
fn bench_and_profile_take_a_sparsity() {
    let model = dense();
    let rows = corewise("bench -t 1 -p 20 -n 2 -r 1 --sparsity 0.5 -o json").model(&model.path).json();
    assert_eq!(rows.as_array().unwrap().len(), 2);
    assert!(corewise("profile -t 1 -p 0 -n 2 --sparsity 0.5").model(&model.path).exits(0).0.contains("sparse"));
}

#[test]
fn what_cannot_apply_is_refused_with_the_reason() {
    let (dense, mixture) = (dense(), Family::Mixtral.write(DType::F16));
    let tight = memory(&dense.path, 80);
    for value in ["1", "-0.1", "40", "NaN", "inf"] {
        scores(&dense.path, &format!("--sparsity {value}")).fails(1, &["sparsity of", "less than 1"]);
    }
    for value in ["0", "1", "-1", "NaN"] {
        scores(&mixture.path, &format!("--cache-aware={value}")).fails(1, &["between 0 and 1"]);
    }
    scores(&mixture.path, "--sparsity 0.4").fails(1, &["mixture of experts"]);
    scores(&mixture.path, "--cache-aware").fails(1, &["fits in memory"]);
    scores(&dense.path, &format!("--cache-aware {tight}")).fails(1, &["no experts", "sparsity"]);
    #[cfg(unix)]
    scores(&dense.path, &format!("--sparsity 0.4 {tight}")).env("TMPDIR", "/no/such").fails(1, &["/no/such", "TMPDIR"]);
}
