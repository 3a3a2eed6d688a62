//! Each command's output, in the shapes that scripts depend on.

use std::fs;
use std::io::Read;

use corewise_weights::DType;
use serde_json::json;

use crate::harness::{corewise, floats};
use crate::tiny::{ANSWER, BOS, SMALL, Shape, Tiny, id};

#[test]
fn run_prints_the_answer_alone_wherever_the_prompt_comes_from() {
    let tiny = Tiny::scripted(&SMALL);
    let file = tiny.path.with_file_name("prompt.txt");
    fs::write(&file, b"\xff\xfex\0").unwrap();
    assert_eq!(corewise("run Hello").model(&tiny.path).text(), format!("{ANSWER}\n"));
    assert_eq!(corewise("run --raw -n 4 -f").arg(file).model(&tiny.path).text(), "yzxy\n");
    assert_eq!(corewise("run --raw --stop zx").model(&tiny.path).input("\u{feff}z").text(), "xy\n");
    assert_eq!(corewise("run Hello --logit-bias 112=-inf --temp 0").env("COREWISE_MODEL", &tiny.path).text(), "O\n");
}

#[test]
fn a_model_without_a_template_takes_its_prompt_raw() {
    let tiny = Tiny::scripted(&Shape { chat: false, ..SMALL });
    assert_eq!(corewise("run -n 2 x").model(&tiny.path).text(), "yz\n");
    corewise("run --system Be. x").model(&tiny.path).fails(1, &["no chat template"]);
    let templated = corewise("run -n 2 x --chat-template -").input("{{ messages[0].content }}y");
    assert_eq!(templated.model(&tiny.path).text(), "zx\n");
}

#[test]
fn a_seed_repeats_an_answer() {
    let tiny = Tiny::random(&SMALL, DType::Q8_0);
    let answer = |seed| corewise("run -n 30 --ignore-eos --temp 1.5 Hello --seed").arg(seed).model(&tiny.path).text();
    assert_eq!(answer("1"), answer("1"));
    assert_ne!(answer("1"), answer("2"));
}

#[test]
fn a_full_context_is_reported() {
    let (out, err) = corewise("run --raw -c 4 x").model(&Tiny::scripted(&SMALL).path).exits(0);
    assert_eq!(out, "yzx\n");
    assert!(err.contains("context is full"), "{err}");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let tiny = Tiny::scripted(&SMALL);
    let mut child = corewise("run --raw -t 1 x").model(&tiny.path).spawn();
    child.stdout.take().unwrap().read_exact(&mut [0; 3]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
}

#[test]
fn chat_keeps_its_cache_between_turns() {
    let tiny = Tiny::scripted(&SMALL);
    let (out, err) = corewise("chat -v").model(&tiny.path).input("a\n\nb\\\nc\n/clear\nd\n/exit\ne\n").exits(0);
    assert_eq!(out, format!("{ANSWER}\n").repeat(3));
    // A turn is 19 tokens and its message, and an answer 8 and 2 to close it. After /clear, BOS and `<|im_start|>user\n` remain.
    let prompts: Vec<_> =
        err.lines().filter_map(|line| Some(line.strip_prefix("prompt: ")?.split_once(',')?.0)).collect();
    assert_eq!(prompts, ["21 tokens (0 cached)", "53 tokens (29 cached)", "21 tokens (7 cached)"]);
}

#[test]
fn tokenize_keeps_white_space() {
    let tiny = Tiny::scripted(&SMALL);
    let ids = |words, text| corewise(words).model(&tiny.path).input(text).json();
    assert_eq!(ids("tokenize -f -", "a\r\n"), json!([BOS, id(b'a'), id(b'\r'), id(b'\n')]));
    assert_eq!(ids("tokenize --no-bos", "\t"), json!([id(b'\t')]));
    assert_eq!(ids("tokenize", ""), json!([]));
}

#[test]
fn perplexity_scores_each_token_once_whatever_the_context() {
    let tiny = Tiny::scripted(&SMALL);
    // A one-hot row of 288 features, RMS-normalised, leads 260 zero logits by this much.
    let lead = (1.0f64 / 288.0 + 1e-5).sqrt().recip();
    let expected = [-lead, 0.0, 0.0, 0.0, -lead, -lead, 0.0, 0.0].map(|logit| logit - (260.0 * (-lead).exp()).ln_1p());
    for context in ["2", "3", "4", "8", "9"] {
        let scores = corewise("perplexity --json xyzxqyzx -c").arg(context).model(&tiny.path).json();
        let logprobs = floats(&scores["logprobs"]);
        assert_eq!((scores["tokens"].as_array().unwrap().len(), logprobs.len()), (9, 8));
        assert!(logprobs.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-4), "{logprobs:?}");
        assert!((scores["perplexity"].as_f64().unwrap().ln() - 3.0 * lead / 8.0).abs() < 1e-3);
    }
}

#[test]
fn a_later_window_is_scored_after_bos_and_its_overlap() {
    let tiny = Tiny::random(&SMALL, DType::F16);
    let scores = |words| floats(&corewise(words).model(&tiny.path).json()["logprobs"]);
    assert_eq!(scores("perplexity --json -c 9 abcdefghijkl")[8..], scores("perplexity --json efghijkl")[4..]);
}

#[test]
fn bench_reports_as_llama_bench_does() {
    let tiny = Tiny::scripted(&SMALL);
    let rows = corewise("bench -p 0,9 -n 3 -d 70,0 -r 2 -t 3 -o json").model(&tiny.path).json();
    let rows = rows.as_array().unwrap();
    let sizes = rows.iter().map(|row| ["n_prompt", "n_gen", "n_depth", "n_threads"].map(|key| row[key].clone()));
    assert_eq!(json!(sizes.collect::<Vec<_>>()), json!([[9, 0, 70, 3], [0, 3, 70, 3], [9, 0, 0, 3], [0, 3, 0, 3]]));
    for row in rows {
        let [a, b] = floats(&row["samples_ts"])[..] else { panic!("{row}") };
        assert_eq!(row["avg_ts"], (a + b) / 2.0);
        assert!((row["stddev_ts"].as_f64().unwrap() - (a - b).abs() / 2f64.sqrt()).abs() < 1e-6);
    }
    assert!(corewise("bench -p 0 -n 2 -d 5 -r 1").model(&tiny.path).text().contains("decode 2 after 5"));
}

#[cfg(unix)]
#[test]
fn bench_takes_lists_and_writes_csv() {
    let tiny = Tiny::scripted(&SMALL);
    let (first, odd) = (tiny.path.display(), tiny.path.with_file_name("a,\"b.gguf"));
    std::fs::copy(&tiny.path, &odd).unwrap();
    let bench = |flags: &str| corewise(&format!("bench -p 0 -n 2 -r 1 {flags}")).model(format!("{first},{first}"));
    let csv = bench("-t 1,2 -o csv").model(&odd).text();
    let lines: Vec<_> = csv.strip_suffix("\r\n").unwrap().split("\r\n").collect();
    // From the end, since only the first field is quoted.
    let fields = |line: &str| line.rsplitn(12, ',').map(String::from).collect::<Vec<_>>();
    let column = |name| fields(lines[0]).iter().position(|field| field == name).unwrap();
    let values = |name| lines[1..].iter().map(|line| fields(line).swap_remove(column(name))).collect::<Vec<_>>();
    assert_eq!(values("n_threads"), ["1", "2"].repeat(3));
    assert_eq!(values("model_filename")[5], format!("\"'{}\"", odd.display().to_string().replace('"', "\"\"")));
    assert!(values("avg_ts").iter().all(|speed| speed.parse::<f64>().unwrap() > 0.0));
    assert_eq!(bench("-t 1").text().matches("tiny modèle.gguf").count(), 2);
    bench("-m absent.gguf").fails(1, &["absent.gguf"]);
}

#[test]
fn inspect_gives_contents_and_memory() {
    let tiny = Tiny::random(&SMALL, DType::Q8_0);
    let report = corewise("inspect --json -c 128").model(&tiny.path).json();
    // Positions, layers, keys and values, heads, features, bytes.
    assert_eq!(report["memory"]["kv_bytes"], 128 * 2 * 2 * 2 * 32 * 2);
    assert_eq!(
        report["tensors"][0],
        json!({"name": "token_embd.weight", "type": "Q8_0", "shape": [261, 288], "bytes": 261 * 9 * 34})
    );
    let text = corewise("inspect --tensors --metadata").model(&tiny.path).text();
    assert!(
        ["131072", "blk.1.ffn_down.weight", "llama.block_count", "16 Q8_0"].iter().all(|word| text.contains(word)),
        "{text}"
    );
}

#[test]
fn plan_prints_each_format_and_follows_its_flags() {
    let tiny = Tiny::scripted(&SMALL);
    let plan = |words: &str| corewise(&format!("plan {words}")).model(&tiny.path);
    assert!(plan("--format dot").text().starts_with("digraph"));
    assert!(plan("--format json").json().is_object());
    let variants = ["-t 1", "-t 1 -b 64", "-t 1 --no-fusion", "-t 8 -b 64", "-t 8 -b 64 --no-tiling", "--pass graph"];
    assert_eq!(std::collections::HashSet::from(variants.map(|words| plan(words).text())).len(), variants.len());
}

#[test]
fn topology_reads_a_sysroot() {
    let root = tempfile::tempdir().unwrap();
    let cpus = root.path().join("sys/devices/system/cpu");
    fs::create_dir_all(&cpus).unwrap();
    fs::write(cpus.join("online"), "0-6\n").unwrap();
    assert_eq!(corewise("topology --json --sysroot").arg(root.path()).json()["default_threads"], 7);
    assert!(corewise("topology --sysroot").arg(root.path()).text().starts_with("default threads: 7"));
}

#[test]
fn every_command_has_examples() {
    let help = corewise("--help").text();
    let listed =
        help.lines().skip_while(|&line| line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&name| name != "help").collect();
    assert!(commands.contains(&"run"), "{help}");
    for command in commands {
        assert!(corewise(command).arg("--help").text().contains(&format!("  corewise {command}")), "{command}");
    }
}
