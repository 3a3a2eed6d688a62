//! A failure exits 1, or 2 for usage, with its cause and its remedy.

use std::fs;

use corewise_weights::DType;

use crate::harness::corewise;
use crate::tiny::{SMALL, Tiny, id};

#[test]
fn a_key_too_large_for_the_kv_type_is_an_error() {
    // Each token has a feature of its own, and that of `x` makes a huge key.
    let tiny = Tiny::write(&SMALL, DType::F32, |name, len| {
        let weight = |row: usize, column: usize| match name {
            "token_embd" => f32::from(row == column),
            "blk.0.attn_k" if column == id(b'x') as usize => 1e5,
            _ => 0.0,
        };
        (0..len).flat_map(|at| weight(at / 288, at % 288).to_le_bytes()).collect()
    });
    let run = |words: &str| corewise(&format!("run --raw --temp 0 -n 1 {words}")).model(&tiny.path);
    run("axa").fails(1, &["too large", "f16", "f32"]);
    run("aya").exits(0);
    run("axa --kv-type f32").exits(0);
}

#[test]
fn usage_errors_exit_2_before_any_model_is_opened() {
    let cases = [
        ("run -t 0 x", "at least 1"),
        ("run -b 0 x", "--batch"),
        ("run --temp -1 x", "temperature is -1"),
        ("run --top-p 2 x", "from 0 to 1"),
        ("run --logit-bias 5 x", "504=-1.5"),
        ("run --scheduler fast x", "locality"),
        ("run --isa mmx x", "scalar"),
        ("run --kv-type q1 x", "q8_0"),
        ("embed -f prompt.txt x", "cannot be used with"),
        ("bench -r 0", "--repetitions"),
    ];
    for (words, message) in cases {
        corewise(words).model("./absent").fails(2, &[message]);
    }
}

#[test]
fn a_model_that_is_missing_or_damaged_is_named() {
    corewise("run x -m models/absent.gguf").fails(1, &["models/absent.gguf", "no such file", "owner/repo"]);
    let tiny = Tiny::scripted(&SMALL);
    corewise("run x -m no-owner/no-repo")
        .env("HF_HUB_CACHE", &tiny.path)
        .fails(1, &["no-owner/no-repo", "HF_HUB_OFFLINE"]);
    fs::File::options().write(true).open(&tiny.path).unwrap().set_len(100_000).unwrap();
    for command in ["run x", "chat", "bench", "inspect", "plan", "tokenize x", "perplexity x"] {
        corewise(command).model(&tiny.path).fails(1, &["tiny modèle.gguf", "truncated", "100000"]);
    }
}

#[test]
fn a_text_that_cannot_be_used_is_refused() {
    let tiny = Tiny::scripted(&SMALL);
    let call = |words| corewise(words).model(&tiny.path);
    call("run --raw -c 8 abcdefghij").fails(1, &["11 tokens", "holds 8", "-c 11"]);
    call("run -f absent.txt").fails(1, &["absent.txt", "check the path"]);
    call("run").input(b"caf\xe9 au lait").fails(1, &["standard input", "not UTF-8"]);
    call("run").input("\n").fails(1, &["empty"]);
    call("perplexity").fails(1, &["empty"]);
    call("perplexity -c 1 abc").fails(1, &["at least 2", "-c"]);
    call("bench -c 8 -p 5 -n 0 -d 4").fails(1, &["9 tokens", "holds 8"]);
}

#[cfg(unix)]
mod changing {
    use std::fs::File;
    use std::os::unix::fs::FileExt;
    use std::sync::Arc;
    use std::time::SystemTime;

    use corewise_engine::{FileType, Model};
    use corewise_exec::policy::{Batch, Policy};

    use crate::tiny::{SMALL, Tiny};

    /// Changes a file when the executor is given the job of loading it.
    struct Meddler(File, fn(&File));

    impl Policy for Meddler {
        fn name(&self) -> &str {
            "meddler"
        }

        fn priority(&self, _: &Batch<'_>) -> u64 {
            self.1(&self.0);
            0
        }
    }

    #[test]
    fn a_file_that_changes_while_it_loads_is_an_error() {
        let changes: [fn(&File); _] =
            [|file| file.set_len(0).unwrap(), |file| file.write_all_at(&[0xff; 64], 1 << 20).unwrap()];
        for (change, file_type) in
            changes.into_iter().flat_map(|change| [(change, None), (change, "Q8_0".parse::<FileType>().ok())])
        {
            let tiny = Tiny::scripted(&SMALL);
            let file = File::options().write(true).open(&tiny.path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            let builder = Model::builder(&tiny.path).threads(2).policy(Arc::new(Meddler(file, change)));
            let error = file_type.into_iter().fold(builder, |builder, to| builder.quantize(to)).load().unwrap_err();
            assert!(error.to_string().contains("modèle.gguf: the file changed"), "{error}");
        }
    }
}

#[cfg(target_os = "linux")]
mod memory {
    use corewise_weights::DType;

    use crate::harness::corewise_within;
    use crate::tiny::{SMALL, Shape, Tiny};

    #[test]
    fn a_model_that_cannot_fit_is_refused_with_both_sizes() {
        let tiny = Tiny::write(&Shape { layers: 1, ffn: 12_800, ..SMALL }, DType::F32, |_, len| vec![0; 4 * len]);
        let run = |words| corewise_within("-d 32768", words).model(&tiny.path);
        run("run -t 1 x").fails(1, &["needs 4", "MiB of memory", "MiB is available under `ulimit -d`"]);
        run("run -t 1 --no-memory-check x").fails(1, &["cannot get", "memory"]);
    }

    #[test]
    fn a_context_of_131072_runs_within_2_gib() {
        // A cache for the whole context would take 4 GiB.
        let tiny = Tiny::scripted(&Shape { layers: 16, kv_heads: 4, head_dim: 128, ffn: 32, chat: true });
        let run = corewise_within("-d 2097152", "run -t 2 --raw -n 3 x").model(&tiny.path);
        assert_eq!(run.text(), "yzx\n");
    }
}
