//! `corewise serve`: listens at once, loads the models, and answers until a signal asks it to drain.

mod defaults;
mod log;
mod models;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ArgAction;
use clap::error::ErrorKind;
use corewise_engine::{Bytes, Kind, Model, Scheduler, SchedulerBuilder};
use corewise_server::{Server, ServerBuilder};
use defaults::DefaultArgs;
use log::RequestLog;

use crate::args::{ModelArgs, SpeculationArgs, TranslationArgs, positive, size};
use crate::{input, terminal};

const EXAMPLES: &str = "\
Examples:
  corewise serve
  corewise serve -m model.gguf --cache-dir kv-cache --draft small-model.gguf
  corewise serve -m model.gguf -m sentence-transformers/all-MiniLM-L6-v2 -m cross-encoder/ms-marco-MiniLM-L6-v2
  COREWISE_API_KEY=secret corewise serve --host 0.0.0.0 --port 8000

A SIZE is a number with a unit, as in 512M or 1.5G.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("model", |model| {
    let help = format!("{} (repeatable)", model.get_help().map(ToString::to_string).unwrap_or_default());
    model.action(ArgAction::Append).help(help)
}))]
pub(crate) struct Args {
    /// The model's name in the API; one for each -m [default: the repository, or the file's name without .gguf]
    #[arg(short, long, value_name = "NAME", visible_alias = "served-model-name")]
    alias: Vec<String>,
    /// A Jinja chat template, in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    http: HttpArgs,
    #[command(flatten)]
    scheduling: SchedulingArgs,
    #[command(flatten)]
    defaults: DefaultArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    translation: TranslationArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP")]
struct HttpArgs {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Demand `Authorization: Bearer KEY` on every route but /health (repeatable; each key has its own cache)
    #[arg(long, value_name = "KEY", env = "COREWISE_API_KEY", hide_env_values = true)]
    api_key: Vec<String>,
    /// Let web pages of this origin, or of * for all, call the server (repeatable)
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Vec<String>,
    /// On a loopback address, also answer to this Host, such as a proxy's, or to * for all (repeatable)
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Seconds that a client may take over its headers, or stall in a body or an answer [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    client_timeout: Option<Duration>,
    /// Largest request body
    #[arg(long, value_name = "SIZE", value_parser = size, default_value_t = Bytes(ServerBuilder::MAX_BODY as u64))]
    max_body: Bytes,
    /// Most answers to one request: `n` times its prompts
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = ServerBuilder::MAX_CHOICES)]
    max_choices: usize,
    /// Seconds of silence after which a stream sends a comment [default: 2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    keep_alive: Option<Duration>,
    /// Seconds that requests get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
    drain_timeout: Duration,
    /// Do not write a line for each request to standard error
    #[arg(long)]
    no_request_log: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scheduling")]
struct SchedulingArgs {
    /// Most answers generated at once
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = SchedulerBuilder::PARALLEL)]
    parallel: usize,
    /// Requests held beyond --parallel; one more gets 429
    #[arg(long, value_name = "N", default_value_t = SchedulerBuilder::QUEUE)]
    queue: usize,
    /// Most prompt tokens in a step while answers are streaming, or beside other models
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = SchedulerBuilder::PREFILL_CHUNK)]
    prefill_chunk: usize,
    /// Memory for the KV cache, of all models together [default: 2G or one context, whichever is more; at most half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    kv_memory: Option<Bytes>,
    /// Also keep prefixes in this folder, where they survive a restart
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Most disk space for --cache-dir
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "8G", requires = "cache_dir")]
    cache_size: Bytes,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (http, scheduling) = (&args.http, &args.scheduling);
    let names = models::names(&args.model, &args.alias)?;
    let template = args.chat_template.as_deref().map(input::read_file).transpose()?;
    let log = (!http.no_request_log).then(RequestLog::start).transpose()?;
    let server = http.builder().speculate(args.speculation.draft_tokens());
    let server =
        log.iter().map(RequestLog::sink).fold(server.defaults(args.defaults.defaults()), ServerBuilder::on_request);
    let server = args.translation.source_lang.iter().fold(server, ServerBuilder::source_lang);
    let server = args.translation.target_lang.iter().fold(server, ServerBuilder::target_lang);
    let server =
        server.truncate(args.translation.truncate).bind((http.host.as_str(), http.port)).map_err(
            |error| match error {
                corewise_server::Error::Listen(_) => anyhow::anyhow!("{}:{}: {error}", http.host, http.port),
                corewise_server::Error::Defaults(_) => {
                    clap::Error::raw(ErrorKind::ValueValidation, format!("{error}\n")).into()
                }
                error => error.into(),
            },
        )?;
    terminal::note(format_args!("listening on http://{}", server.address()));
    if http.api_key.is_empty() && !server.address().ip().is_loopback() {
        terminal::warn("anyone who can reach this address can use the model; --api-key restricts that");
    }

    let models = models::load(&args.model, &args.speculation, template)?;
    args.translation.check_all(&models)?;
    let (mut served, mut ready) = (Vec::new(), Vec::new());
    for (index, name) in names.into_iter().enumerate() {
        let scheduler = scheduling.start(&models, index, &name)?;
        ready.push(format!("serving {name}, with a context of {} tokens", scheduler.context_length()));
        served.push((name, scheduler));
    }
    let wait_for_signal = catch_signals()?;
    server.serve_all(served).map_err(|error| match error {
        corewise_server::Error::Template(_) => anyhow::anyhow!("{error} (--chat-template takes one)"),
        error => error.into(),
    })?;
    ready.iter().for_each(terminal::note);

    wait_for_signal()?;
    terminal::note("finishing the requests in hand; another signal stops at once");
    let is_drained = server.drain(http.drain_timeout);
    log.into_iter().for_each(RequestLog::finish);
    if !is_drained {
        terminal::warn("some requests were cut off; --drain-timeout gives them longer");
    }
    Ok(())
}

impl HttpArgs {
    fn builder(&self) -> ServerBuilder {
        let max_body = usize::try_from(self.max_body.0).unwrap_or(usize::MAX);
        let mut builder = Server::builder().max_body(max_body).max_choices(self.max_choices);
        builder = self.api_key.iter().fold(builder, ServerBuilder::api_key);
        builder = self.keep_alive.into_iter().fold(builder, ServerBuilder::keep_alive);
        builder = self.client_timeout.into_iter().fold(builder, ServerBuilder::client_timeout);
        // Clients will use the name that the server was told to listen on.
        let own_name = Some(&self.host).filter(|host| !host.contains(':'));
        builder = self.allow_host.iter().chain(own_name).fold(builder, ServerBuilder::allow_host);
        self.cors_origin.iter().fold(builder, ServerBuilder::cors_origin)
    }
}

impl SchedulingArgs {
    /// The scheduler of the model at `index`.
    fn start(&self, models: &[Model], index: usize, name: &str) -> Result<Scheduler> {
        let model = &models[index];
        let mut builder = model.scheduler().parallel(self.parallel).queue(self.queue).prefill_chunk(self.prefill_chunk);
        builder = self.kv_memory.into_iter().fold(builder, SchedulerBuilder::kv_memory);
        let decoders = models.iter().filter(|model| model.kind() == Kind::Decoder).count() as u64;
        // With no decoder at all, the scheduler says that the folder is of no use.
        if let Some(folder) = self.cache_dir.as_ref().filter(|_| model.kind() == Kind::Decoder || decoders == 0) {
            let is_later = models[..index].iter().any(|model| model.kind() == Kind::Decoder);
            let folder = if is_later { folder.join(format!("model-{}", index + 1)) } else { folder.clone() };
            builder = builder.disk_cache(folder, Bytes(self.cache_size.0 / decoders.max(1)));
        }
        let scheduler = builder.among(models).on_warning(|warning| terminal::warn(warning)).start()?;
        let (held, context) = (scheduler.context_length(), model.context_length());
        if held < context {
            terminal::warn(format_args!(
                "the KV cache holds {held} of the context's {context} tokens for {name}; see --kv-memory"
            ));
        }
        Ok(scheduler)
    }
}

/// Returns a function that sleeps until the first SIGTERM or SIGINT. The second ends the process.
#[cfg(unix)]
fn catch_signals() -> io::Result<impl FnOnce() -> io::Result<()>> {
    use std::io::Read;

    use signal_hook::consts::{SIGINT, SIGTERM};
    use signal_hook::{flag, low_level};

    let (mut bell, ringer) = std::os::unix::net::UnixStream::pair()?;
    let rung = std::sync::Arc::<std::sync::atomic::AtomicBool>::default();
    for signal in [SIGTERM, SIGINT] {
        flag::register_conditional_default(signal, rung.clone())?;
        flag::register(signal, rung.clone())?;
        low_level::pipe::register(signal, ringer.try_clone()?)?;
    }
    Ok(move || bell.read_exact(&mut [0]))
}

/// Here Ctrl-C ends the process at once.
#[cfg(not(unix))]
fn catch_signals() -> io::Result<impl FnOnce() -> io::Result<()>> {
    Ok(|| {
        loop {
            std::thread::park();
        }
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds")
}
