//! `corewise run`: prints the answer to one prompt, and nothing else.

use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::{Result, ensure};
use corewise_engine::{Error, Kind, Options};

use crate::args::{GenerationArgs, ModelArgs, TranslationArgs};
use crate::input::TextArgs;
use crate::screen::Screen;
use crate::{answer, prompt, terminal};

const EXAMPLES: &str = "\
The prompt, the file of -f and any piped text are joined in that order, with a blank line between them.

Examples:
  corewise run \"What is the capital of France?\"
  corewise run model.gguf --raw --temp 0 -n 50 \"Once upon a time\"
  cat notes.txt | corewise run \"Summarise the text.\"
  corewise run -m google/flan-t5-small --beams 4 \"translate English to German: The tea is hot.\"
  corewise run -m facebook/m2m100_418M --source-lang en --target-lang fr \"The tea is hot.\"";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("text", |text| text.value_name("PROMPT").help("The prompt")))]
pub(crate) struct Args {
    #[command(flatten)]
    prompt: TextArgs,
    /// Continue the text as it is, without the chat template
    #[arg(long, conflicts_with_all = ["system", "chat_template"])]
    raw: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    generation: GenerationArgs,
    #[command(flatten)]
    translation: TranslationArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (text, piped) = args.prompt.joined(args.generation.reads_standard_input())?;
    ensure!(args.raw || !text.trim().is_empty(), Error::EmptyPrompt);

    let start = Instant::now();
    let (model, options) = args.generation.load(&args.model)?;
    args.translation.check(&model)?;
    if io::stderr().is_terminal() {
        terminal::aside(format_args!("answering with {}", args.model.source.name().display()));
    }
    if args.generation.verbose {
        let (threads, isa) = (model.executor().threads(), model.isa());
        terminal::note(format_args!("loaded in {:.0?}; {threads} threads, {isa}", start.elapsed()));
    }
    let (prompt, parser) = if args.raw && model.kind() == Kind::Decoder {
        (prompt::raw(&model, &text)?, None)
    } else {
        prompt::message(&model, &args.generation.system_messages(), &text, &args.translation)?
    };
    piped.check_none_missed()?;
    let options = parser.iter().fold(options, Options::parsed_by);
    answer::print(&model, model.session()?.generate(&prompt, &options)?, Screen::new(parser), args.generation.verbose)?;
    piped.check_none_missed()
}
