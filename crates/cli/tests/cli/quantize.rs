//! `corewise quantize` writes a whole file or none, and `corewise completions` and `--help` cover every command.

use std::fs;
use std::path::Path;

use corewise_weights::DType;

use crate::harness::{Call, corewise};
use crate::tiny::{SMALL, Tiny};

fn into(call: Call, tiny: &Tiny, path: &Path) -> Call {
    call.model(&tiny.path).arg("-o").arg(path)
}

fn files(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn the_file_runs_as_the_model_quantised_on_load_does() {
    let (tiny, folder) = (Tiny::random(&SMALL, DType::F16), tempfile::tempdir().unwrap());
    let path = folder.path().join("out.gguf");
    let (out, notes) = into(corewise("quantize --type q4_k_m -t 3"), &tiny, &path).exits(0);
    assert!(out.is_empty() && notes.lines().count() == 2, "{notes}");
    assert!(notes.contains("16 of the matrices") && notes.contains("Q5_0 in place of Q4_K for 13"), "{notes}");
    let scores = |flags: &str, model| corewise(&format!("perplexity --json hello {flags}")).model(model).json();
    assert_eq!(scores("", &path), scores("--quant Q4_K_M", &tiny.path));
    assert_ne!(scores("", &path), scores("", &tiny.path));

    let first = fs::read(&path).unwrap();
    into(corewise("quantize --type Q8_0"), &tiny, &path).fails(1, &["exists", "--force"]);
    corewise("quantize --type Q4_0 --force -o").arg(&path).model(&path).fails(1, &["already quantised"]);
    assert_eq!(fs::read(&path).unwrap(), first);
    fs::write(&path, "old").unwrap();
    into(corewise("quantize --type Q4_K_M -t 1 --force"), &tiny, &path).exits(0);
    assert_eq!((fs::read(&path).unwrap(), files(folder.path())), (first, 1));
}

#[test]
fn a_failure_leaves_nothing() {
    let (tiny, folder) = (Tiny::random(&SMALL, DType::F16), tempfile::tempdir().unwrap());
    let path = folder.path().join("out.gguf");
    into(corewise("quantize --type Q9"), &tiny, &path).fails(2, &["Q4_K_M"]);
    into(corewise("quantize --type Q8_0 --force"), &tiny, folder.path()).fails(1, &["not a regular file"]);
    into(corewise("quantize --type Q8_0"), &tiny, &path.join("below")).fails(1, &["cannot write"]);
    let damaged = Tiny::write(&SMALL, DType::F32, |name, len| {
        if name == "blk.1.ffn_up" { f32::NAN } else { 0.5 }.to_le_bytes().repeat(len)
    });
    into(corewise("quantize --type Q8_0"), &damaged, &path).fails(1, &["blk.1.ffn_up"]);
    // A limit on the size of files fails a write as a full disk does.
    #[cfg(target_os = "linux")]
    into(crate::harness::corewise_within("-f 100", "quantize --type Q8_0"), &tiny, &path).fails(1, &["cannot write"]);
    assert_eq!(files(folder.path()), 0);
}

#[cfg(unix)]
#[test]
fn an_interruption_leaves_nothing() {
    // Large enough that the signal comes long before the end.
    let tiny = Tiny::random(&crate::tiny::Shape { layers: 12, ffn: 4096, ..SMALL }, DType::F16);
    let folder = tempfile::tempdir().unwrap();
    let child = into(corewise("quantize --type Q4_K_M -t 1"), &tiny, &folder.path().join("out.gguf")).spawn();
    crate::serve::client::eventually(|| files(folder.path()) == 1);
    let kill = std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status();
    let output = child.wait_with_output().unwrap();
    assert!(kill.unwrap().success() && String::from_utf8_lossy(&output.stderr).contains("interrupted"));
    assert_eq!((output.status.code(), files(folder.path())), (Some(1), 0));
}

#[test]
fn every_command_has_examples_and_completions() {
    let (help, script) = (corewise("--help").text(), corewise("completions bash").text());
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        rows.filter_map(|row| row.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.contains(&"quantize") && script.contains("--target-lang"));
    for command in commands {
        assert!(corewise(command).arg("--help").text().contains("Examples:"), "{command}");
        assert!(script.contains(command), "{command}");
    }
    corewise("completions dos").fails(2, &["bash", "zsh"]);
}
