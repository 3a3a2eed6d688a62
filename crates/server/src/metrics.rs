//! What the server counts, and `/metrics`. The scheduler keeps its own figures, which are read at each scrape.

use axum::http::StatusCode;
use corewise_engine::{Stats, Streaming};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

/// The buckets' upper bounds, in seconds.
const BOUNDS: [f64; 15] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 60.0, 150.0, 600.0];
const WELL_NAMED: &str = "the metrics have valid and distinct names";

pub(crate) struct Metrics {
    registry: Registry,
    responses: IntCounterVec,
    pub(crate) connections: IntGauge,
    pub(crate) connections_evicted: IntCounter,
    pub(crate) requests: IntGauge,
    pub(crate) body_bytes: IntGauge,
    pub(crate) preparations_waiting: IntGauge,
    pub(crate) preparations_running: IntGauge,
    pub(crate) preparations_cancelled: IntCounter,
    pub(crate) preparation: Histogram,
    pub(crate) queue: Histogram,
    pub(crate) first_token: Histogram,
    pub(crate) inter_token: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let (gauge, counter) = (|name, help| gauge(&registry, name, help), |name, help| counter(&registry, name, help));
        let histogram = |name, help| {
            register(&registry, Histogram::with_opts(HistogramOpts::from(named(name, help)).buckets(BOUNDS.into())))
        };
        let responses = IntCounterVec::new(named("responses_total", "HTTP responses by status."), &["status"]);
        Self {
            responses: register(&registry, responses),
            connections: gauge("connections_open", "Open connections."),
            connections_evicted: counter("connections_evicted_total", "Connections closed to make room for others."),
            requests: gauge("requests_held", "Requests that have arrived, and whose answer is not yet all written."),
            body_bytes: gauge("body_bytes", "The bytes of large bodies that are being received or prepared."),
            preparations_waiting: gauge("preparations_waiting", "Requests that wait to be tokenized or compiled."),
            preparations_running: gauge("preparations_running", "Requests that are being tokenized or compiled."),
            preparations_cancelled: counter("preparations_cancelled_total", "Preparations whose client left."),
            preparation: histogram("preparation_seconds", "The time to prepare a request, with the wait for it."),
            queue: histogram("queue_seconds", "The wait before a request first ran."),
            first_token: histogram("first_token_seconds", "From a request's arrival to an answer's first token."),
            inter_token: histogram("inter_token_seconds", "The time between two tokens of an answer."),
            registry,
        }
    }

    pub(crate) fn count_response(&self, status: StatusCode) {
        self.responses.with_label_values(&[status.as_str()]).inc();
    }

    /// `models` has each one's name and figures. If there are several, their metrics have the label `model`.
    pub(crate) fn render(&self, models: &[(&str, Stats)]) -> String {
        let loading = [("", Stats::default())];
        let mut families: Vec<MetricFamily> = Vec::new();
        for (name, stats) in if models.is_empty() { &loading } else { models } {
            let labels = (models.len() > 1).then(|| [("model".to_owned(), (*name).to_owned())].into());
            let registry = Registry::new_custom(None, labels).expect(WELL_NAMED);
            add_scheduler(&registry, stats);
            for mut family in registry.gather() {
                match families.iter_mut().find(|known| known.name() == family.name()) {
                    Some(known) => known.mut_metric().extend(family.take_metric()),
                    None => families.push(family),
                }
            }
        }
        families.extend(self.registry.gather());
        TextEncoder::new().encode_to_string(&families).expect(WELL_NAMED)
    }
}

fn add_scheduler(registry: &Registry, stats: &Stats) {
    let gauges = [
        ("sequences_running", "Sequences that take part in steps.", stats.running as u64),
        ("sequences_waiting", "Sequences in the queue.", stats.waiting as u64),
        ("kv_pages_limit", "The most pages that the KV cache may have.", stats.page_limit as u64),
        ("kv_pages_in_use", "Pages that a sequence or the prefix cache holds.", stats.pages_in_use as u64),
        ("kv_pages_cached", "Pages that the prefix cache holds.", stats.cached_pages as u64),
        ("disk_cache_bytes", "The size of the disk cache.", stats.disk_bytes),
    ];
    let counters = [
        ("steps_total", "Steps of the model.", stats.steps),
        ("step_tokens_total", "Tokens computed in steps.", stats.step_tokens),
        ("prompt_tokens_total", "Tokens in prompts.", stats.prompt_tokens),
        ("cached_tokens_total", "Prompt tokens that the prefix cache supplied.", stats.cached_tokens),
        ("disk_tokens_total", "Tokens whose pages were read from disk.", stats.disk_tokens),
        ("generated_tokens_total", "Tokens generated.", stats.answer_tokens),
        ("drafted_tokens_total", "Tokens that speculation guessed.", stats.drafted_tokens),
        ("accepted_tokens_total", "Guesses that were right.", stats.accepted_tokens),
        ("preemptions_total", "Times that a sequence gave up its pages.", stats.preemptions),
        ("cancellations_total", "Sequences dropped unfinished.", stats.cancellations),
    ];
    for (name, help, value) in gauges {
        gauge(registry, name, help).set(value.try_into().unwrap_or(i64::MAX));
    }
    for (name, help, value) in counters {
        counter(registry, name, help).inc_by(value);
    }
    stats.streaming.iter().for_each(|streaming| add_streaming(registry, streaming));
}

fn add_streaming(registry: &Registry, streaming: &Streaming) {
    let Streaming { resident, cache, needed, read, .. } = *streaming;
    gauge(registry, "weights_resident_bytes", "Weights that stay in memory.").set(resident as i64);
    gauge(registry, "weights_cache_bytes", "The cache for streamed weights.").set(cache as i64);
    counter(registry, "weights_needed_bytes_total", "What steps needed of the weights that may be streamed.")
        .inc_by(needed);
    counter(registry, "weights_read_bytes_total", "How much of that was read from the file.").inc_by(read);
    if let Some(rate) = streaming.hit_rate() {
        register(registry, Gauge::with_opts(named("weights_hit_rate", "The part that was in memory."))).set(rate);
    }
}

fn named(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("corewise")
}

fn gauge(registry: &Registry, name: &str, help: &str) -> IntGauge {
    register(registry, IntGauge::with_opts(named(name, help)))
}

fn counter(registry: &Registry, name: &str, help: &str) -> IntCounter {
    register(registry, IntCounter::with_opts(named(name, help)))
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric)).expect(WELL_NAMED)
}

/// An amount that is part of a gauge until this is dropped.
pub(crate) struct Counted {
    gauge: IntGauge,
    amount: i64,
}

impl Counted {
    pub(crate) fn new(gauge: &IntGauge, amount: usize) -> Self {
        let mut counted = Self { gauge: gauge.clone(), amount: 0 };
        counted.add(amount);
        counted
    }

    /// Grows by `amount`, unless the gauge would pass `limit`. Only the HTTP thread calls it, so two cannot race.
    #[must_use]
    pub(crate) fn add_within(&mut self, amount: usize, limit: usize) -> bool {
        let fits = self.gauge.get() as usize + amount <= limit;
        self.add(if fits { amount } else { 0 });
        fits
    }

    fn add(&mut self, amount: usize) {
        self.gauge.add(amount as i64);
        self.amount += amount as i64;
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.gauge.sub(self.amount);
    }
}
