//! The classifier beside transformers, with the published weights.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use corewise_exec::Executor;
use corewise_graph::DType;
use serde_json::Value;
use vit::{Classifier, Image};

#[test]
#[ignore = "needs COREWISE_PYTHON, and downloads google/vit-base-patch16-224"]
fn logits_and_embeddings_match_transformers() {
    let scratch = tempfile::tempdir().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/reference/vit.py");
    let mut python = Command::new(std::env::var_os("COREWISE_PYTHON").expect("set COREWISE_PYTHON"));
    assert!(python.arg(script).args(["--threads", "1", "write"]).arg(scratch.path()).status().unwrap().success());
    let read = |name: &str| std::fs::read(scratch.path().join(name)).unwrap();
    let expected: Value = serde_json::from_slice(&read("expected.json")).unwrap();
    let (folder, cases) = (expected["folder"].as_str().unwrap(), expected["cases"].as_array().unwrap());

    let executor = Arc::new(Executor::builder().threads(2).build().unwrap());
    let mut classifier = Classifier::load(folder.as_ref(), DType::F32, executor).unwrap();
    let image = |case: &Value| Image::from_ppm(&read(case["image"].as_str().unwrap())).unwrap();
    let images: Vec<_> = cases.iter().map(|case| classifier.patches(&image(case))).collect();
    let predictions = classifier.classify(&images).unwrap();
    for (case, prediction) in cases.iter().zip(&predictions) {
        for (name, got) in [("logits", &prediction.logits), ("embedding", &prediction.embedding)] {
            let want: Vec<f32> = serde_json::from_value(case[name].clone()).unwrap();
            let errors: Vec<f32> = got.iter().zip(&want).map(|(got, want)| (got - want).abs()).collect();
            println!("{}: {name} off by at most {:.1e}", case["image"], errors.iter().copied().fold(0.0, f32::max));
            assert!(got.len() == want.len() && errors.iter().all(|&error| error < 0.01));
        }
    }
    assert_eq!(classifier.classify(&images[1..]).unwrap(), predictions[1..]);
    let error = classifier.classify(&[vec![0.0; 768]]).unwrap_err().to_string();
    assert_eq!(error, "input `patches` of sequence 0: it has 768 floats, but needs 197 rows of 768");
}
