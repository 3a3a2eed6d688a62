//! The server with other people's software, through the scripts in `scripts/serving`.

use std::path::Path;
use std::process::Command;

fn script(name: &str) {
    let python = std::env::var_os("COREWISE_PYTHON").expect("set COREWISE_PYTHON");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/serving").join(name);
    let output = Command::new(python).arg("-B").arg(script).arg(env!("CARGO_BIN_EXE_corewise")).output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{out}{err}");
    print!("{out}");
}

#[test]
#[ignore = "needs COREWISE_PYTHON with openai, COREWISE_LLAMA_CPP, and SmolLM2 from the Hub or its cache"]
fn the_openai_client_works_with_smollm2() {
    script("check_openai.py");
}

#[test]
#[ignore = "needs COREWISE_PYTHON with openai and anthropic, and Granite 3.1 from the Hub or its cache"]
fn granite_completes_a_tool_loop_through_the_official_clients() {
    script("check_tool_loop.py");
}

#[test]
#[ignore = "needs COREWISE_PYTHON with vllm-router, and SmolLM2 from the Hub or its cache"]
fn two_replicas_work_behind_vllm_router() {
    script("check_router.py");
}
