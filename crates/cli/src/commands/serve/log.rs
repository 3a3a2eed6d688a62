//! The line for each request. A thread of its own writes it, so that a reader who falls behind stalls no request.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use corewise_server::Record;

use crate::terminal;

/// The lines that may wait. More are dropped, and counted.
const BACKLOG: usize = 4096;
/// Machines ask for these every few seconds.
const POLLED: [&str; 2] = ["/health", "/metrics"];

pub(super) struct RequestLog {
    /// `None` ends the thread.
    lines: SyncSender<Option<String>>,
    dropped: Arc<AtomicUsize>,
    writer: JoinHandle<()>,
}

impl RequestLog {
    pub(super) fn start() -> io::Result<Self> {
        let ((lines, waiting), dropped) = (mpsc::sync_channel(BACKLOG), Arc::<AtomicUsize>::default());
        let count = dropped.clone();
        let write = move || {
            for line in waiting.into_iter().map_while(|line: Option<String>| line) {
                terminal::note(line);
                if let lost @ 1.. = count.swap(0, Ordering::Relaxed) {
                    terminal::warn(format_args!("standard error is read too slowly; {lost} requests were not logged"));
                }
            }
        };
        Ok(Self { lines, dropped, writer: thread::Builder::new().name("corewise-log".into()).spawn(write)? })
    }

    pub(super) fn sink(&self) -> impl Fn(&Record) + Send + Sync + 'static {
        let (lines, dropped) = (self.lines.clone(), self.dropped.clone());
        move |record| {
            let is_poll = POLLED.contains(&record.path.as_str()) && matches!(record.status, Some(200 | 503));
            if !is_poll && lines.try_send(Some(record.to_string())).is_err() {
                dropped.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// Writes the lines that wait.
    pub(super) fn finish(self) {
        if self.lines.send(None).is_ok() {
            let _ = self.writer.join();
        }
    }
}
