//! Everything that is printed. A closed stream never causes a panic, and progress bars appear only on a terminal.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use corewise_engine::{Bytes, Download, Error, Source, Task};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::similar;

/// Writes to standard output at once.
pub(crate) fn print(text: impl Display) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let written = out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush());
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot write the output: {error}")))
}

pub(crate) fn print_line(text: impl Display) -> io::Result<()> {
    print(format_args!("{text}\n"))
}

/// Prints rows in columns as wide as their contents.
pub(crate) fn print_table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        print_line(cells.collect::<String>().trim_end())
    })
}

/// Writes a line to standard error.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

pub(crate) fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Writes to standard error as it is, but faintly on a terminal that allows colours.
pub(crate) fn dimmed(text: &str) {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let dims = io::stderr().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
    let _ = io::stderr().write_all(if dims { format!("\x1b[2m{text}\x1b[22m") } else { text.to_owned() }.as_bytes());
}

/// A note that is not to be taken for a part of the answer beside it.
pub(crate) fn aside(text: impl Display) {
    dimmed(&printable(&text.to_string()));
    note("");
}

/// Asks on standard error, and reads a line. Only a yes is one.
pub(crate) fn confirm(question: &str) -> io::Result<bool> {
    let mut answer = String::new();
    write!(io::stderr(), "{question} [y/N] ")?;
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// An error in one line of a file.
#[derive(Debug)]
pub(crate) struct OnLine(pub(crate) usize, pub(crate) Error);

impl Display for OnLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.0, self.1)
    }
}

impl std::error::Error for OnLine {}

/// Prints an error, with the flag that would avoid it. Our errors spell out their causes themselves.
pub(crate) fn report(error: &anyhow::Error) {
    let suggest = |name: &str| similar::suggestion(name).map(|question| format!(" ({question})")).unwrap_or_default();
    let flag = match error.downcast_ref().or(error.downcast_ref().map(|OnLine(_, error)| error)) {
        Some(Error::TooLong { .. }) => " with --truncate".into(),
        Some(Error::NoTargetLanguage(_)) => " with --target-lang".into(),
        Some(Error::WrongTask { kind, .. }) => match Task::of(*kind) {
            Task::Embed => " with `corewise embed`".into(),
            Task::Classify => " with `corewise classify`".into(),
            _ => " with `corewise run`".into(),
        },
        Some(Error::ContextOverflow { tokens, .. }) => format!(" with -c {tokens} or more"),
        Some(Error::NotFound(name) | Error::NotARepository(name)) => suggest(&name.to_string_lossy()),
        Some(Error::Hub { repo, .. }) => suggest(repo),
        Some(Error::MemoryBudget { needed, taken, obstacle: None, .. }) => {
            format!(" with --memory {}M", (needed.0 + taken.0).div_ceil(1 << 20))
        }
        Some(Error::OutOfMemory { .. }) => " (--no-memory-check tries anyway)".into(),
        _ => String::new(),
    };
    note(format_args!("error: {error}{flag}"));
}

/// Escapes control characters, so that a name from a model file cannot drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A bar in indicatif's `template` that vanishes when dropped.
pub(crate) fn progress_bar(template: &str, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(len).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
}

/// Has `source` show its notices, and a bar for each file. In a log, each large file gets one line instead.
pub(crate) fn with_progress(source: Source) -> Source {
    const LARGE: u64 = 16 << 20;
    const TEMPLATE: &str = "downloading {msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
    let current = Arc::new(Mutex::new((String::new(), ProgressBar::hidden())));
    let shown = current.clone();
    let notice = move |text: &str| shown.lock().unwrap_or_else(PoisonError::into_inner).1.suspend(|| note(text));
    source.on_notice(notice).on_download(move |Download { file, done, total, .. }| {
        let (name, bar) = &mut *current.lock().unwrap_or_else(PoisonError::into_inner);
        if name != file && total >= LARGE && !io::stderr().is_terminal() {
            note(format_args!("downloading {file} ({})", Bytes(total)));
        }
        if name != file || (bar.is_finished() && done < total) {
            bar.finish_and_clear();
            (*name, *bar) = (file.to_owned(), progress_bar(TEMPLATE, total).with_message(printable(file)));
            // What an earlier attempt brought is no part of the speed.
            bar.set_position(done);
            bar.reset_eta();
        }
        if done < total { bar.set_position(done) } else { bar.finish_and_clear() }
    })
}
