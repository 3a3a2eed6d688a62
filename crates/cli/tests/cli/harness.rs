//! Runs the binary, and checks how it ends. Unless a test says otherwise, it stays off the network.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_corewise");

pub(crate) struct Call {
    command: Command,
    input: Vec<u8>,
}

/// `words` are split at spaces.
pub(crate) fn corewise(words: &str) -> Call {
    Call::new(Command::new(BINARY), words)
}

/// The same under a limit such as `-d 1024`, in KiB.
#[cfg(target_os = "linux")]
pub(crate) fn corewise_within(ulimit: &str, words: &str) -> Call {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {ulimit} && exec \"$0\" \"$@\""), BINARY]);
    Call::new(shell, words)
}

pub(crate) fn floats(array: &Value) -> Vec<f64> {
    array.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

impl Call {
    fn new(mut command: Command, words: &str) -> Self {
        command.args(words.split_whitespace()).env("HF_HUB_OFFLINE", "1").env_remove("COREWISE_MODEL");
        command.env_remove("COREWISE_API_KEY");
        Self { command, input: Vec::new() }
    }

    pub(crate) fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub(crate) fn model(self, model: impl AsRef<OsStr>) -> Self {
        self.arg("-m").arg(model)
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn input(self, input: impl AsRef<[u8]>) -> Self {
        Self { input: input.as_ref().to_vec(), ..self }
    }

    /// Runs it in a pseudo-terminal instead, which becomes its standard output. Each step waits for a text, and then
    /// types one.
    #[cfg(unix)]
    pub(crate) fn in_terminal(self, steps: &[(String, String)]) -> Self {
        let mut command = Command::new(std::env::var_os("COREWISE_PYTHON").expect("set COREWISE_PYTHON"));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/in_terminal.py"));
        command
            .arg(self.command.get_program())
            .args(self.command.get_args())
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Self { command, input: serde_json::to_vec(steps).unwrap() }
    }

    pub(crate) fn spawn_on(&mut self, input: impl Into<Stdio>) -> Child {
        self.command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub(crate) fn spawn(&mut self) -> Child {
        let mut child = self.spawn_on(Stdio::piped());
        // A command that fails early never reads it.
        let _ = child.stdin.take().unwrap().write_all(&self.input);
        child
    }

    /// Standard output and standard error, after an exit with `code`.
    #[track_caller]
    pub(crate) fn exits(mut self, code: i32) -> (String, String) {
        let output = self.spawn().wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "{:?}: {err}", self.command);
        (out, err)
    }

    /// Standard output, after a quiet success. A sandbox may refuse to pin threads, and other tests take a
    /// profile's time; both are worth their warnings.
    #[track_caller]
    pub(crate) fn text(self) -> String {
        let (out, err) = self.exits(0);
        assert!(
            err.lines().all(|line| line.contains("may be slower") || line.contains("other processes took")),
            "{err}"
        );
        out
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).0).unwrap()
    }

    /// Checks that it prints no result, and an error with all of `words`.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &[&str]) {
        let (out, err) = self.exits(code);
        assert_eq!(out, "");
        assert!(err.contains("error: ") && words.iter().all(|word| err.contains(word)), "{err:?} lacks {words:?}");
    }
}
