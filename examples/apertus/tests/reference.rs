//! The registered architecture beside transformers, in a session, streamed, quantised, and behind the server.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use corewise_engine::{Approximations, Bytes, Error, FileType, KvType, Model, ModelBuilder};
use serde_json::{Value, from_value};

/// Runs a command of the reference script, and says whether it succeeded.
fn script(command: &str, folder: &Path, url: Option<&str>) -> bool {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/reference/apertus.py");
    let python = std::env::var_os("COREWISE_PYTHON").expect("set COREWISE_PYTHON");
    Command::new(python).arg(script).arg(command).arg(folder).args(url).status().unwrap().success()
}

fn scores(model: &Model, tokens: &[u32]) -> Vec<f64> {
    let mut scores = Vec::new();
    model.session().unwrap().score(tokens, |score| scores.push(score)).unwrap();
    scores
}

#[test]
#[ignore = "needs COREWISE_PYTHON"]
fn it_matches_transformers_and_answers_the_openai_client() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = &scratch.path().join("model");
    assert!(script("write", folder, None));
    let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let tokens: Vec<u32> = from_value(expected["scores"]["tokens"].clone()).unwrap();
    let want: Vec<f64> = from_value(expected["scores"]["logprobs"].clone()).unwrap();
    let errors = |got: &[f64]| {
        assert_eq!(got.len(), want.len());
        got.iter().zip(&want).map(|(got, want)| (got - want).abs()).collect::<Vec<_>>()
    };

    let builder = || -> ModelBuilder { Model::builder(folder.as_path()).threads(1).kv_type(KvType::F32) };
    assert!(builder().load().unwrap_err().to_string().contains("\"apertus\", which is not supported"));
    apertus::register().unwrap();
    let model = builder().load().unwrap();
    let exact = scores(&model, &tokens);
    println!("f32: off by at most {:.1e}", errors(&exact).into_iter().fold(0.0, f64::max));
    assert!(errors(&exact).iter().all(|&error| error < 0.002));
    assert_eq!(scores(&builder().threads(2).step_tokens(7).load().unwrap(), &tokens), exact);

    let Err(Error::MemoryBudget { needed, .. }) = builder().memory(Bytes(1)).load() else { panic!("it fitted") };
    let streamed = builder().memory(needed).load().unwrap();
    assert!(streamed.streaming().is_some() && scores(&streamed, &tokens) == exact);

    let quantized = builder().quantize(FileType::Q8_0).load().unwrap();
    let mean = errors(&scores(&quantized, &tokens)).iter().sum::<f64>() / want.len() as f64;
    println!("Q8_0: off by {mean:.3} on average");
    // The script has checked that a mistake in the equations moves them by more than this.
    assert!(mean > 0.0 && mean < 0.1);
    let plan = quantized.runtime().unwrap().plan(1, 1).unwrap().to_text();
    assert!(plan.contains("matmul+xielu+quantize"), "{plan}");
    let pruned = builder().approximations(Approximations::new().sparsity(0.4)).load().unwrap();
    assert_ne!(scores(&pruned, &tokens), exact);

    let mut command = Command::new(env!("CARGO_BIN_EXE_apertus"));
    let mut server = command.arg(folder).arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let answered = url.is_some_and(|url| url.is_ok_and(|url| script("ask", folder, Some(&url))));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(answered);
}
