//! A sweep's results, as JSON, CSV, SVG and one HTML page. Names come from model files, so each form keeps them as text.

mod chart;
mod csv;
mod figures;
mod html;
mod timeline;

use std::env::consts::{ARCH, OS};
use std::time::SystemTime;

use serde::Serialize;

pub use csv::csv_text;
pub(crate) use timeline::timeline_tasks;

use crate::profile::FORMAT_VERSION;
use crate::sweep::Trial;
use crate::{Counters, Profile, Scaling, Spread, Workload, host};

/// The results of a sweep. It serialises as the JSON form.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON and CSV forms.
    pub version: u32,
    /// Whether every figure is a prediction.
    pub simulated: bool,
    /// The machine's name.
    pub machine: String,
    /// When and how it was made, once [`stamped`](Self::stamped) has said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    /// Every combination: by model, then threads, policy, scaling and workload.
    pub points: Vec<Point>,
}

/// What someone needs to make a report again.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Provenance {
    /// In UTC, as RFC 3339 has it.
    pub date: String,
    /// Corewise's version, its target, and whether it was built with debug checks.
    pub build: String,
    /// The processor that measured or simulated.
    pub host: String,
    /// The command line.
    pub command: String,
}

/// One combination of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// The model's name.
    pub model: String,
    /// The scheduling policy's.
    pub policy: String,
    /// The number of workers.
    pub threads: usize,
    /// How the work follows that number.
    pub scaling: Scaling,
    /// The work that was run, after scaling.
    pub workload: Workload,
    /// Its speed over all users.
    pub tokens_per_second: Spread,
    /// The median, over that of the same combination with the fewest threads.
    pub speedup: f64,
    /// The speedup, over the ratio of their thread counts.
    pub efficiency: f64,
    /// The fraction of the workers' time that was spent in tasks, in one traced run.
    pub busy_share: f64,
    /// The speed at which these workers would reach their read or their multiply ceiling, whichever comes first.
    pub ceiling_tokens_per_second: Option<f64>,
    /// The counters of one run. Where the machine has none for its caches, those are [simulated](Counters::simulated).
    pub counters: Option<Counters>,
    #[serde(skip)]
    base: Workload,
    #[serde(skip)]
    profile: Profile,
}

impl Report {
    pub(crate) fn new(machine: String, simulated: bool, trials: Vec<Trial<'_>>) -> Self {
        let mut points: Vec<Point> = Vec::with_capacity(trials.len());
        for trial in trials {
            let workload = trial.workload();
            let Trial { model: (_, model), threads, policy, scaling, base, samples, profile } = trial;
            let (policy, speed) = (policy.name(), Spread::of(samples));
            let same = |p: &&Point| (&*p.model, &*p.policy, p.scaling, p.base) == (model, policy, scaling, base);
            let first = points.iter().find(same).map(|first| (first.tokens_per_second.median, first.threads));
            let (first_speed, first_threads) = first.unwrap_or((speed.median, threads));
            let (speedup, profile) = (speed.median / first_speed, profile.expect("the last round profiles"));
            points.push(Point {
                model: model.to_owned(),
                policy: policy.to_owned(),
                threads,
                scaling,
                workload,
                tokens_per_second: speed,
                speedup,
                efficiency: speedup * first_threads as f64 / threads as f64,
                busy_share: profile.busy_share(),
                ceiling_tokens_per_second: profile.ceiling_tokens_per_second(),
                counters: profile.counters.clone(),
                base,
                profile,
            });
        }
        Self { version: FORMAT_VERSION, simulated, machine, provenance: None, points }
    }

    /// Records the date, this build, this machine, and the `command` that made it.
    #[must_use]
    pub fn stamped(self, command: &str) -> Self {
        let checks = if cfg!(debug_assertions) { "debug" } else { "release" };
        let provenance = Provenance {
            date: humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string(),
            build: format!("Corewise {}, {ARCH} {OS}, {checks}", env!("CARGO_PKG_VERSION")),
            host: host::name(),
            command: command.to_owned(),
        };
        Self { provenance: Some(provenance), ..self }
    }
}

impl Point {
    /// The profile of one run. Its timeline has only the first few tasks.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }
}

/// Text for HTML or SVG, in an element or a quoted attribute.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' | '<' | '>' | '"' | '\'' => escaped += &format!("&#{};", u32::from(c)),
            _ if c.is_control() => escaped.extend(c.escape_default()),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Okabe and Ito's colours, which stay apart under colour blindness, and then some more.
fn colour(index: usize) -> &'static str {
    const COLOURS: [&str; 12] = [
        "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#b5a900", "#7b52c9", "#8c510a",
        "#80cdc1", "#a50f4d",
    ];
    COLOURS[index % COLOURS.len()]
}

fn legend<'a>(entries: impl Iterator<Item = (usize, &'a str)>) -> String {
    let entry = |(index, name)| format!("<span><i style=\"background:{}\"></i>{}</span>", colour(index), escape(name));
    format!("<p class=\"legend\">{}</p>", entries.map(entry).collect::<Vec<_>>().join(" "))
}
