//! One record for each request. It holds nothing of a request's body, query or headers, and nothing of its answer.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::StatusCode;
use corewise_engine::{Event, Usage};

/// The most that is kept of a method or a path, which a client chooses.
const MAX_CHARACTERS: usize = 100;

pub(crate) type Logger = Arc<dyn Fn(&Record) + Send + Sync>;

/// A request that has ended, as [`ServerBuilder::on_request`](crate::ServerBuilder::on_request) is told of it. It prints
/// as one line.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Record {
    /// The HTTP method.
    pub method: String,
    /// The path, without its query, and escaped so that it is plain ASCII.
    pub path: String,
    /// The HTTP status, unless the client left before there was one.
    pub status: Option<u16>,
    /// The served name of the model that took the request.
    pub model: Option<String>,
    /// The tokens of its prompts or passages that were finished. Each prompt counts once.
    pub prompt_tokens: usize,
    /// How many of those the prefix cache supplied.
    pub cached_tokens: usize,
    /// The tokens that were generated for it.
    pub answer_tokens: usize,
    /// Whether the model failed it. A stream has sent its status by then.
    pub failed: bool,
    /// From its headers to the first token of an answer.
    pub first_token: Option<Duration>,
    /// From its headers to the end of its answer.
    pub duration: Duration,
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.method, self.path)?;
        match self.status {
            Some(status) => write!(f, "{status}")?,
            None => f.write_str("cancelled")?,
        }
        write!(f, " {:.3}s", self.duration.as_secs_f64())?;
        self.model.iter().try_for_each(|model| write!(f, " model={model}"))?;
        let counts = [("prompt", self.prompt_tokens), ("cached", self.cached_tokens), ("answer", self.answer_tokens)];
        counts.iter().filter(|(_, count)| *count > 0).try_for_each(|(name, count)| write!(f, " {name}={count}"))?;
        self.first_token.iter().try_for_each(|time| write!(f, " first_token={:.3}s", time.as_secs_f64()))?;
        f.write_str(if self.failed { " failed" } else { "" })
    }
}

/// A record that is being filled in. Clones are the same one.
#[derive(Clone)]
pub(crate) struct Entry {
    arrived: Instant,
    record: Arc<Mutex<Record>>,
}

impl Entry {
    pub(crate) fn set_model(&self, name: &str) {
        self.record().model = Some(name.to_owned());
    }

    /// Counts an event from the scheduler.
    pub(crate) fn observe(&self, event: &Event) {
        let mut record = self.record();
        match *event {
            Event::Token { .. } => {
                record.answer_tokens += 1;
                record.first_token.get_or_insert_with(|| self.arrived.elapsed());
            }
            Event::Finished { choice: 0, usage, .. } | Event::Output { usage, .. } => {
                let Usage { prompt_tokens, cached_tokens, .. } = usage;
                record.prompt_tokens += prompt_tokens;
                record.cached_tokens += cached_tokens;
            }
            Event::Failed(_) => record.failed = true,
            _ => {}
        }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Hands the record to the logger when it is dropped: with the response's body, or sooner if the client leaves.
pub(crate) struct Pending {
    entry: Entry,
    logger: Option<Logger>,
}

impl Pending {
    /// Also gives `request` the entry, for its route to fill in.
    pub(crate) fn begin<B>(request: &mut Request<B>, logger: Option<Logger>) -> Self {
        let plain = |text: &str| text.escape_default().take(MAX_CHARACTERS).collect();
        let (method, path) = (plain(request.method().as_str()), plain(request.uri().path()));
        let record = Arc::new(Mutex::new(Record { method, path, ..Record::default() }));
        let entry = Entry { arrived: Instant::now(), record };
        request.extensions_mut().insert(entry.clone());
        Self { entry, logger }
    }

    pub(crate) fn set_status(&self, status: StatusCode) {
        self.entry.record().status = Some(status.as_u16());
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(logger) = &self.logger {
            let record = std::mem::take(&mut *self.entry.record());
            logger(&Record { duration: self.entry.arrived.elapsed(), ..record });
        }
    }
}
