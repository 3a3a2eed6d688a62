//! `corewise embed` and `corewise classify`: one line of output for each text, in order.

use anyhow::{Result, anyhow, ensure};
use corewise_engine::{Error, Input, Kind, Length, Model, Output, Passage, Task};
use serde::Serialize;

use crate::args::{ModelArgs, positive};
use crate::input::TextArgs;
use crate::terminal::{self, OnLine};

/// The usual default model can do neither.
const EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";
const CLASSIFIER: &str = "dslim/bert-base-NER";

const EMBED_EXAMPLES: &str = "\
A file or a pipe has one text on each line, and gets one line of output for each. A text that is longer than the
model's own length is cut, as in sentence-transformers, and standard error says how many were.

Examples:
  corewise embed --json \"A cat sat on the mat.\"
  corewise embed -m Qwen/Qwen3-Embedding-0.6B --prompt-name query \"Where did the cat sit?\"
  corewise embed -m sentence-transformers/all-MiniLM-L6-v2 -f lines.txt > vectors.txt";

const CLASSIFY_EXAMPLES: &str = "\
A file or a pipe has one text on each line, and gets one line of output for each.

Examples:
  corewise classify \"Ada Lovelace lived in London.\"
  corewise classify -m dslim/bert-base-NER --quant Q8_0 --json -f lines.txt
  corewise classify -m cross-encoder/ms-marco-MiniLM-L6-v2 --query \"Who wrote it?\" -f passages.txt";

#[derive(clap::Args)]
#[command(after_help = EMBED_EXAMPLES, mut_arg("model", |model| model.default_value(EMBEDDER)))]
pub(crate) struct EmbedArgs {
    /// Put the model's prompt of this name, such as `query`, before each text
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(after_help = CLASSIFY_EXAMPLES, mut_arg("model", |model| model.default_value(CLASSIFIER)))]
pub(crate) struct ClassifyArgs {
    /// Label the pair of this query and each text, as a reranker does
    #[arg(short, long, value_name = "TEXT")]
    query: Option<String>,
    /// What a reranking decoder is to judge by [default: the model's own]
    #[arg(long, value_name = "TEXT", requires = "query")]
    instruction: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    text: TextArgs,
    /// Cut a text that is too long, as `embed` does by default
    #[arg(long, overrides_with = "no_truncate")]
    truncate: bool,
    /// Refuse a text that is too long, as `classify` does by default
    #[arg(long)]
    no_truncate: bool,
    /// Most tokens in a text, up to the context [default: the model's own]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_length: Option<usize>,
    /// Print each result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) fn embed(args: EmbedArgs) -> Result<()> {
    run(&args.common, Task::Embed, args.prompt_name.as_deref(), None)
}

pub(crate) fn classify(args: ClassifyArgs) -> Result<()> {
    let instructed = |query| args.instruction.as_deref().into_iter().fold(Input::new(query), Input::instruction);
    run(&args.common, Task::Classify, None, args.query.as_deref().map(instructed))
}

fn run(args: &Common, task: Task, prompt_name: Option<&str>, query: Option<Input<'_>>) -> Result<()> {
    let (texts, is_file) = (args.text.lines()?, !args.text.is_argument());
    ensure!(is_file || !is_blank(&texts[0]), "the text is empty; give it some words");
    let model = args.model.load_with(args.model.builder()?.task(task))?;
    ensure!(
        query.is_none() || model.kind() == Kind::SequenceClassifier,
        "entities are found in one text; drop --query"
    );
    let mut encoder = model.encoder()?;
    let length = args.length(&model)?;
    let prompt = prompt_name.map(|name| model.embedding_prompt(name)).transpose()?.unwrap_or_default();
    let alone = |text: &str| Passage::new(&model, length.bound(Input::new(&[prompt, text].concat())));
    let pair = query.map(|query| Passage::pairs(&model, length.bound(query))).transpose()?;
    let passage = |index: usize| -> Result<Option<Passage>> {
        let text = &texts[index];
        let read = || pair.as_ref().map_or_else(|| alone(text), |pair| pair(text));
        let placed = |error: Error| if is_file { OnLine(index + 1, error).into() } else { anyhow::Error::from(error) };
        (!is_blank(text)).then(read).transpose().map_err(placed)
    };
    // A line that is too long shows now, and not after an hour. Its tokens would take too much memory to keep.
    if !length.truncates() {
        (0..texts.len()).try_for_each(|index| passage(index).map(drop))?;
    }

    let bar = terminal::progress_bar("[{wide_bar}] {pos}/{len} lines, {eta} left", texts.len() as u64);
    let (mut next, mut cut) = (0, 0);
    while next < texts.len() {
        // Several steps' worth, so that few steps are left part empty.
        let (first, mut tokens, mut passages) = (next, 0, Vec::new());
        while next < texts.len() && tokens < args.model.batch.saturating_mul(8) {
            if let Some(passage) = passage(next)? {
                tokens += passage.tokens().len();
                cut += usize::from(passage.dropped() > 0);
                passages.push(passage);
            }
            next += 1;
        }
        let (mut outputs, mut lines) = (encoder.run(&passages)?.into_iter(), String::new());
        for text in &texts[first..next] {
            let output = if is_blank(text) { None } else { outputs.next() };
            lines += &if args.json { json(&model, output)? } else { output.map(plain).unwrap_or_default() };
            lines.push('\n');
        }
        bar.suspend(|| terminal::print(lines))?;
        bar.set_position(next as u64);
    }
    drop(bar);
    if cut > 0 {
        let count = texts.iter().filter(|text| !is_blank(text)).count();
        terminal::note(format_args!("cut {cut} of {count} texts to {} tokens", length.limit()));
    }
    Ok(())
}

impl Common {
    fn length(&self, model: &Model) -> Result<Length> {
        let truncate = (self.truncate || self.no_truncate).then_some(self.truncate);
        let Some(limit) = self.max_length else { return Ok(Length::of(model, truncate)) };
        let too_long =
            |_| anyhow!("--max-length is {limit}, but the model reads at most {} tokens", model.context_length());
        Length::at(model, limit, truncate).map_err(too_long)
    }
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

#[derive(Serialize)]
struct Embedded {
    embedding: Option<Vec<f32>>,
}

#[derive(Serialize)]
struct Scored {
    label: String,
    score: f32,
}

/// `None` is a blank line.
fn json(model: &Model, output: Option<Output>) -> serde_json::Result<String> {
    match output {
        Some(Output::Embedding(vector)) => serde_json::to_string(&Embedded { embedding: Some(vector) }),
        Some(Output::Entities(entities)) => serde_json::to_string(&entities),
        Some(Output::Labels(labels)) => {
            let scored = labels.into_iter().map(|label| Scored { label: label.name, score: label.score });
            serde_json::to_string(&scored.collect::<Vec<_>>())
        }
        _ if model.kind() == Kind::Embedder => serde_json::to_string(&Embedded { embedding: None }),
        _ => Ok("[]".into()),
    }
}

fn plain(output: Output) -> String {
    let (parts, separator): (Vec<String>, _) = match output {
        Output::Embedding(vector) => (vector.iter().map(f32::to_string).collect(), " "),
        Output::Entities(entities) => (
            entities.iter().map(|entity| format!("{} [{} {:.3}]", entity.word, entity.group, entity.score)).collect(),
            "; ",
        ),
        Output::Labels(labels) => {
            (labels.iter().map(|label| format!("{} {:.4}", label.name, label.score)).collect(), "; ")
        }
        _ => (Vec::new(), ""),
    };
    terminal::printable(&parts.join(separator))
}
