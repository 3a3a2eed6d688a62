//! Installs the libraries, and builds the examples as a user would, but under AddressSanitizer and LeakSanitizer.

use std::env;
use std::path::Path;
use std::process::Command;

/// Runs a Bash script in the crate's folder, and returns its output.
fn bash(prefix: &Path, script: &str) -> String {
    let built = env::current_exe().unwrap().with_file_name("");
    let output = Command::new("bash")
        .args(["-euc", script])
        .envs([("PREFIX", prefix), ("BUILT", &built)])
        .envs([("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")), ("LD_LIBRARY_PATH", prefix.join("lib"))])
        .env("STRICT", "-Wall -Wextra -Wpedantic -Werror -fsanitize=address")
        .env("ASAN_OPTIONS", "detect_leaks=1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs cc, c++, pkg-config, and SmolLM2 and MiniLM from the Hub or its cache"]
fn c_programs_answer_and_are_clean_under_address_sanitizer() {
    let prefix = tempfile::tempdir().unwrap();
    let run = |script: &str| bash(prefix.path(), script);
    let version = run(r#"./install "$PREFIX" "$BUILT"; pkg-config --modversion corewise"#);
    assert_eq!(version.trim(), env!("CARGO_PKG_VERSION"));
    run("c++ $STRICT -fsyntax-only -x c++ include/corewise.h");
    run(r#"for name in chat logits; do
               cc -std=c99 $STRICT examples/$name.c $(pkg-config --cflags --libs corewise) -o "$PREFIX/$name"
           done"#);

    // The expected texts and products are transformers'.
    let answer = run(r#""$PREFIX/chat" HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?""#);
    assert_eq!(answer, "The capital of France is Paris.\n");
    let text = run(r#""$PREFIX/logits" HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is""#);
    assert_eq!(text, "The capital of France is Paris. Paris is the largest\n");

    let products = run(r#"rm "$PREFIX/lib/libcorewise.so"
        cc -std=c99 $STRICT examples/embed.c $(pkg-config --static --cflags --libs corewise) -o "$PREFIX/embed"
        "$PREFIX/embed" sentence-transformers/all-MiniLM-L6-v2 "A cat sat." "A kitten rested." "Stocks fell.""#);
    let products: Vec<f32> = products.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect();
    assert!((products[0] - 0.5937).abs() < 0.002 && (products[1] - 0.1004).abs() < 0.002, "{products:?}");
}
