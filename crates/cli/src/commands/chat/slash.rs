//! The lines of a chat that are for the program, and never reach the model.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use corewise_text::SavedChat;

use super::conversation::{Conversation, holds_conversations};
use crate::{input, terminal};

pub(super) const HELP: &str = "\
/system TEXT  set the system message; alone, show it; with -, remove it
/save FILE    write the whole conversation to a file
/load FILE    go on with a saved conversation, in place of this one
/clear        start afresh, with the same system message
/help         show this
/exit         leave, as Ctrl-D does
Ctrl-C stops an answer. End a line with \\ to go on. Type //word to send /word.";

/// What the user typed.
pub(super) enum Line<'a> {
    Message(&'a str),
    Command { name: &'a str, rest: &'a str },
}

impl<'a> Line<'a> {
    /// Only a slash before a word makes a command, so paths and comments in code are messages.
    pub(super) fn read(line: &'a str) -> Self {
        let Some(after) = line.trim_start().strip_prefix('/') else { return Self::Message(line) };
        let (name, rest) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
        let is_word = |name: &str| !name.contains(['/', '.']) && !name.starts_with('*');
        match name.strip_prefix('/') {
            Some(escaped) if is_word(escaped) && escaped.starts_with(char::is_alphabetic) => Self::Message(after),
            None if is_word(name) => Self::Command { name, rest: rest.trim() },
            _ => Self::Message(line),
        }
    }
}

/// Tells whether the chat goes on. `model` is the name of the one that answers.
pub(super) fn run(conversation: &mut Conversation, model: &str, name: &str, rest: &str) -> Result<bool> {
    if matches!(name, "system" | "save" | "load") {
        let holds = holds_conversations(conversation.session.model());
        ensure!(holds, "the model has no chat template, so it holds no conversation for /{name}");
    }
    match (name, rest) {
        ("exit" | "quit" | "bye", "") => return Ok(false),
        ("help" | "?", _) => HELP.lines().for_each(terminal::note),
        ("clear", "") => (conversation.chat.turns, conversation.first) = (Vec::new(), 0),
        ("system", "") => {
            conversation
                .chat
                .system
                .as_deref()
                .unwrap_or("there is no system message")
                .lines()
                .for_each(terminal::note);
        }
        ("system", text) => {
            conversation.chat.system = (text != "-").then(|| text.to_owned());
            terminal::aside(if text == "-" { "removed the system message" } else { "set the system message" });
        }
        ("save" | "load", "") => bail!("/{name} needs a file's name after it"),
        ("save", file) => {
            conversation.chat.model = Some(model.to_owned());
            save(&conversation.chat, &path(file)).map_err(|error| anyhow!("cannot write {file}: {error}"))?;
            terminal::aside(format_args!("saved {} to {file}", turns(&conversation.chat)));
        }
        ("load", file) => {
            (conversation.chat, conversation.first) = (load(&path(file))?, 0);
            let other = conversation.chat.model.as_deref().filter(|other| *other != model);
            let other = other.map(|other| format!(", which {other:.200} answered")).unwrap_or_default();
            terminal::aside(format_args!("loaded {} from {file}{other}", turns(&conversation.chat)));
        }
        ("exit" | "quit" | "bye" | "clear", _) => bail!("/{name} takes nothing after it"),
        _ => bail!("there is no command /{name:.40}; /help lists them, and //{name:.40} sends it to the model"),
    }
    Ok(true)
}

fn turns(chat: &SavedChat) -> String {
    format!("{} turn{}", chat.turns.len(), if chat.turns.len() == 1 { "" } else { "s" })
}

/// No shell has seen the name, so its quotes and its `~` are read here. It never means standard input.
fn path(typed: &str) -> PathBuf {
    let unquoted = ['"', '\''].iter().find_map(|&quote| typed.strip_prefix(quote)?.strip_suffix(quote));
    match (Path::new(unquoted.unwrap_or(typed)), std::env::home_dir()) {
        (path, Some(home)) if path.starts_with("~") => home.join(path.components().skip(1).collect::<PathBuf>()),
        (path, _) if path == Path::new("-") => Path::new(".").join(path),
        (path, _) => path.to_owned(),
    }
}

fn load(path: &Path) -> Result<SavedChat> {
    // Reading a terminal or a pipe would never end.
    ensure!(path.is_file() || !path.exists(), "{} is not a regular file", path.display());
    SavedChat::parse(input::read_file(path)?.as_bytes()).map_err(|error| anyhow!("{}: {error}", path.display()))
}

/// The file has its name only once it is whole and on the disk, and only its owner can read it. It replaces no file but
/// an empty one, or a saved chat that this one continues.
fn save(chat: &SavedChat, path: &Path) -> Result<()> {
    let existing = path.canonicalize().ok();
    let is_empty = |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
    let continues = |old: SavedChat| match old.turns.is_empty() {
        true => old.system.is_none() || old.system == chat.system,
        false => chat.turns.starts_with(&old.turns),
    };
    let is_replaceable = |path: &Path| is_empty(path) || load(path).is_ok_and(continues);
    ensure!(
        existing.as_deref().is_none_or(is_replaceable),
        "it exists, and is not a saved chat that this one continues; choose another name"
    );
    let path = std::path::absolute(existing.as_deref().unwrap_or(path))?;
    let folder = path.parent().filter(|folder| folder.is_dir()).ok_or_else(|| anyhow!("there is no such folder"))?;
    let mut partial = tempfile::Builder::new().prefix("corewise-").suffix(".partial").tempfile_in(folder)?;
    partial.write_all(chat.to_json().as_bytes())?;
    partial.as_file().sync_all()?;
    let saved = if existing.is_some() { partial.persist(path) } else { partial.persist_noclobber(path) };
    Ok(saved.map(drop).map_err(|error| error.error)?)
}

#[cfg(test)]
mod tests {
    use super::Line;

    #[test]
    fn only_an_escaped_command_loses_a_slash() {
        let sent = |line| if let Line::Message(text) = Line::read(line) { text } else { "a command" };
        for line in ["// a", "/// a", "//! a", "/* a */", "//host/share", "/etc/hosts", "/a.txt", " a /b"] {
            assert_eq!(sent(line), line);
        }
        assert_eq!(["//help me", "/help me", "/?"].map(sent), ["/help me", "a command", "a command"]);
    }
}
