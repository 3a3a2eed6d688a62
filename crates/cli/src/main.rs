//! The `corewise` command. Its code is a library, so that the Python wheel can hold it too.

use std::process::ExitCode;

fn main() -> ExitCode {
    corewise_cli::main(std::env::args_os().collect()).into()
}
