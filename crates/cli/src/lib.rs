//! The `corewise` command. Results go to standard output, and everything else to standard error.
#![forbid(unsafe_code)]

mod answer;
mod args;
mod commands;
mod input;
mod leading;
mod misplaced;
mod piped;
mod prompt;
mod screen;
mod similar;
mod terminal;

use std::ffi::OsString;
use std::io;

use clap::{CommandFactory, FromArgMatches, Parser};

const EXAMPLES: &str = "\
Examples:
  corewise run \"What is the capital of France?\"
  corewise chat bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M
  corewise bench model.gguf

`corewise COMMAND --help` lists a command's options.";

/// Fast transformer inference on CPUs.
#[derive(Parser)]
#[command(name = "corewise", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn run(arguments: Vec<OsString>) -> anyhow::Result<()> {
    let matches = leading::parse(Cli::command(), arguments)?;
    matches.subcommand().map(|(_, command)| misplaced::check_argument(command)).transpose()?;
    Cli::from_arg_matches(&matches)?.command.run()
}

/// Runs a command line, whose first word is the program's name, and returns the exit status.
///
/// It is a whole program: it may handle signals, and it ends the process after `--help` or a usage error.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let Err(error) = run(arguments) else { return 0 };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    // The reader has all that it wants, as with `| head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    terminal::report(&error);
    1
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_commands_help_has_an_example_of_it() {
        for command in super::Cli::command().get_subcommands_mut() {
            let (name, help) = (command.get_name().to_owned(), command.render_long_help().to_string());
            let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
            assert!(examples.contains(&format!("corewise {name}")), "{name} has no example");
        }
    }
}
