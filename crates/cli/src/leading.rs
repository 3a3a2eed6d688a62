//! A model as a command's first argument, which then means the same as `-m`.
//!
//! Where the command also takes a text, the argument is a model only if it plainly is one. Words are never sent to the
//! Hub on a guess.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use corewise_engine::Source;

use crate::similar;

const LEADING: &str = "leading_model";

/// Parses a command line, whose first word is the program's name.
pub(crate) fn parse(plain: Command, mut arguments: Vec<OsString>) -> Result<ArgMatches, clap::Error> {
    let command = arguments.get(1).and_then(|name| plain.find_subcommand(name));
    let argument = |id: &str| command?.get_arguments().find(|argument| argument.get_id() == id);
    let Some((name, model)) = command.map(Command::get_name).zip(argument("model")) else {
        return plain.try_get_matches_from(arguments);
    };
    let (has_text, takes_several) = (argument("text").is_some(), matches!(model.get_action(), ArgAction::Append));
    let led = plain.clone().mut_subcommand(name, |command| {
        let leading = Arg::new(LEADING).value_name("MODEL").help("The model, as with -m").help_heading(None);
        let leading = leading.index(1).value_parser(value_parser!(PathBuf));
        let command = command.arg(if takes_several { leading.action(ArgAction::Append) } else { leading });
        if has_text { command.mut_arg("text", |text| text.index(2)) } else { command }
    });

    // This also answers `--help`, which so shows both arguments.
    let probe = led.clone().ignore_errors(true).try_get_matches_from(&arguments)?;
    let probe = probe.subcommand_matches(name);
    let models: Vec<&PathBuf> = probe.and_then(|probe| probe.get_many(LEADING)).into_iter().flatten().collect();
    match probe.zip(models.first()) {
        Some((probe, first)) if !has_text || is_model(first, name, probe)? => {}
        _ => return plain.try_get_matches_from(arguments),
    }
    let flag = |model: &PathBuf| OsString::from_iter(["--model=".as_ref(), model.as_os_str()]);
    arguments.splice(2..2, models.into_iter().map(flag));
    led.try_get_matches_from(arguments)
}

/// Whether the `first` argument of a command that takes a text is a model.
fn is_model(first: &Path, command: &str, matches: &ArgMatches) -> Result<bool, clap::Error> {
    // Whoever has chosen a model with -m may ask it about another.
    if matches.value_source("model") == Some(ValueSource::CommandLine) {
        return Ok(false);
    }
    if Source::from(first).names_a_model() {
        return Ok(true);
    }
    let word = first.to_string_lossy();
    if word.contains(char::is_whitespace) {
        return Ok(false);
    }
    // `run` joins a text to a file, and the others take one of the two.
    if matches.contains_id("text") || (matches.contains_id("file") && command != "run") {
        return Ok(word.contains('/') || similar::suggestion(&word).is_some());
    }
    match word.contains(['/', '-']).then(|| similar::suggestion(&word)).flatten() {
        Some(suggestion) => {
            let message = format!(
                "`{word}` is no cached model; {suggestion} To download it, give it after -m; to mean these words, pipe them in\n"
            );
            Err(clap::Error::raw(ErrorKind::ValueValidation, message))
        }
        None => Ok(false),
    }
}
