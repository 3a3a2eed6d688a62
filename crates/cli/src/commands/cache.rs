//! `corewise pull`, `list` and `rm`: the models in the Hugging Face cache, which Python shares.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use corewise_engine::{Bytes, CachedModel, Removal, Source};
use serde_json::json;

use crate::terminal;

const PULL_EXAMPLES: &str = "\
Other commands download a model once, and never look for a newer one. This one asks the Hub each time, and also checks
the hash of every cached file. It prints each model's path.

Examples:
  corewise pull HuggingFaceTB/SmolLM2-135M-Instruct
  corewise pull bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M sentence-transformers/all-MiniLM-L6-v2";

const LIST_EXAMPLES: &str = "\
Examples:
  corewise list
  corewise list --json";

const RM_EXAMPLES: &str = "\
Python's libraries use the same cache, so what is removed here is gone for them too. A local path is never removed.

Examples:
  corewise rm HuggingFaceTB/SmolLM2-135M-Instruct           every revision and file of the repository
  corewise rm bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M   one GGUF file
  corewise rm --yes owner/repo@0123abc                      one revision, without asking";

/// git's shortest abbreviation of a commit, which `rm` takes.
const SHORT_COMMIT: usize = 7;

#[derive(clap::Args)]
#[command(after_help = PULL_EXAMPLES)]
pub(crate) struct PullArgs {
    /// owner/repo, owner/repo:Q4_K_M, owner/repo@revision, or a page on the Hub
    #[arg(required = true, value_name = "MODEL")]
    names: Vec<String>,
}

#[derive(clap::Args)]
#[command(after_help = LIST_EXAMPLES)]
pub(crate) struct ListArgs {
    /// Print JSON, with each model's path
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = RM_EXAMPLES)]
pub(crate) struct RmArgs {
    /// owner/repo, owner/repo:Q4_K_M or owner/repo@revision, as `corewise list` shows them
    #[arg(required = true, value_name = "MODEL")]
    names: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub(crate) fn pull(args: PullArgs) -> Result<()> {
    for name in &args.names {
        let pulled = terminal::with_progress(Source::from(name)).pull()?;
        let commit = &pulled.commit[..SHORT_COMMIT];
        match &pulled.superseded {
            Some(old) => terminal::note(format_args!(
                "updated {name} to {commit}; `corewise rm {}@{}` removes the older revision",
                pulled.repository,
                &old[..SHORT_COMMIT]
            )),
            None if pulled.was_whole => terminal::note(format_args!("{name} is up to date, at {commit}")),
            None => terminal::note(format_args!("pulled {name}, at {commit}")),
        }
        terminal::print_line(pulled.path.display())?;
    }
    Ok(())
}

pub(crate) fn list(args: ListArgs) -> Result<()> {
    let models = CachedModel::all()?;
    if args.json {
        let describe = |model: &CachedModel| {
            json!({
                "name": model.name, "repository": model.repository, "commit": model.commit,
                "path": model.path.to_string_lossy(), "bytes": model.bytes.0,
                "problem": model.problem, "supported": model.is_supported,
            })
        };
        return Ok(terminal::print_line(serde_json::to_string_pretty(&Vec::from_iter(models.iter().map(describe)))?)?);
    }
    if models.is_empty() {
        terminal::note(format_args!("no models in {}; `corewise pull` adds one", CachedModel::folder().display()));
        return Ok(());
    }
    let row = |model: &CachedModel| {
        let note = match model.problem {
            _ if !model.is_supported => "not supported",
            Some(_) => "may be incomplete",
            None => "",
        };
        let commit = model.commit.as_deref().map_or("", |commit| &commit[..SHORT_COMMIT]);
        [model.name.clone(), format!("{:>10}", model.bytes), commit.into(), note.into()]
    };
    let header = ["model", "      size", "commit", ""].map(String::from);
    Ok(terminal::print_table([header].into_iter().chain(models.iter().map(row)))?)
}

pub(crate) fn rm(args: RmArgs) -> Result<()> {
    // A mistake in the last name shows before the first is gone.
    args.names.iter().try_for_each(|name| Removal::plan(name).map(drop))?;
    for name in &args.names {
        let removal = Removal::plan(name)?;
        let bytes = removal.bytes();
        terminal::note(format_args!("{name} frees {bytes} in {}", removal.folder().display()));
        match removal.models() {
            [only] if only == name => {}
            [] => terminal::note("  no model goes with it"),
            models => models.iter().for_each(|model| terminal::note(format_args!("  {model}"))),
        }
        if removal.linked_bytes() > Bytes(0) {
            let linked = removal.linked_bytes();
            terminal::note(format_args!("{linked} more is only linked from there, and stays; see `hf cache prune`"));
        }
        if !args.yes {
            ensure!(
                io::stdin().is_terminal(),
                "Python shares this cache, and there is no terminal to ask on; give --yes"
            );
            ensure!(terminal::confirm("Python's libraries share this cache. Remove it?")?, "{name} was not removed");
        }
        removal.execute()?;
        terminal::note(format_args!("removed {name}"));
    }
    Ok(())
}
