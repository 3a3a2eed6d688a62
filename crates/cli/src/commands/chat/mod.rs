//! `corewise chat`: a conversation on one session, so that each turn computes only what is new.

mod conversation;
mod slash;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use conversation::Conversation;
use corewise_engine::{Error, Kind};
use corewise_text::SavedChat;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use slash::{HELP, Line};

use crate::args::{GenerationArgs, ModelArgs, TranslationArgs};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  corewise chat
  corewise chat model.gguf --system \"Answer in one sentence.\"";

#[derive(clap::Args)]
#[command(after_help = format!("{HELP}\n\n{EXAMPLES}"))]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    generation: GenerationArgs,
    #[command(flatten)]
    translation: TranslationArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (model, options) = args.generation.load(&args.model)?;
    args.translation.check(&model)?;
    model.tokenizer().check_chat_template()?;
    if model.kind() == Kind::Decoder && !model.tokenizer().has_chat_template() {
        terminal::warn("the model has no chat template, so it continues each message alone; see --chat-template");
    }
    let (mut chat, model_name) = (SavedChat::default(), args.model.source.name().to_string_lossy());
    chat.system = args.generation.system;
    let mut conversation = Conversation {
        session: model.session()?,
        chat,
        first: 0,
        options,
        max_tokens: args.generation.max_tokens.unwrap_or(usize::MAX),
        translation: args.translation,
        interrupted: Arc::default(),
        verbose: args.generation.verbose,
    };

    let interactive = io::stdin().is_terminal();
    if interactive {
        signal_hook::flag::register(signal_hook::consts::SIGINT, conversation.interrupted.clone())?;
        terminal::aside(format_args!("chatting with {model_name}; /help lists the commands, and Ctrl-D leaves"));
    }
    // With the output redirected, the editor must still draw on the terminal.
    let behavior = if interactive { Behavior::PreferTerm } else { Behavior::Stdio };
    let mut editor = DefaultEditor::with_config(Config::builder().auto_add_history(true).behavior(behavior).build())?;
    while let Some(message) = read_message(&mut editor, interactive)? {
        // A file that is piped in may start with a byte-order mark, or be no text.
        let message = corewise_text::decode_text(message.as_bytes())?;
        let (outcome, is_mendable) = match Line::read(&message) {
            Line::Message(text) if text.trim().is_empty() => continue,
            Line::Message(text) => {
                let outcome = conversation.reply(text).map(|()| true);
                let is_mendable = outcome.as_ref().is_err_and(is_the_messages_fault);
                (outcome, is_mendable)
            }
            Line::Command { name, rest } => (slash::run(&mut conversation, &model_name, name, rest), true),
        };
        match outcome {
            Ok(true) => {}
            Ok(false) => break,
            // The later lines of a script would be answered as if this one had worked.
            Err(error) if interactive && is_mendable => terminal::report(&error),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Whether another message may fare better.
fn is_the_messages_fault(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::ContextOverflow { .. } | Error::TooLong { .. } | Error::Text(_)))
}

/// Gives `None` at the end of the input, and an empty message for Ctrl-C.
fn read_message(editor: &mut DefaultEditor, interactive: bool) -> Result<Option<String>> {
    let mut message = String::new();
    loop {
        let sign = if message.is_empty() { "> " } else { ". " };
        match editor.readline(if interactive { sign } else { "" }) {
            Ok(line) => match line.strip_suffix('\\') {
                Some(start) => message.extend([start, "\n"]),
                None => return Ok(Some(message + &line)),
            },
            Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
            Err(ReadlineError::Eof) => return Ok((!message.is_empty()).then_some(message)),
            Err(error) => return Err(anyhow!("cannot read the message: {error}; the input must be UTF-8 text")),
        }
    }
}
