//! One row for each combination, as RFC 4180 has it.

use super::{Point, Report};
use crate::{Spread, Workload};

const HEADER: &str = "version,simulated,machine,model,policy,threads,scaling,phase,tokens,depth,users,batch,\
    median_ts,min_ts,max_ts,stddev_ts,repeats,slow_outliers,speedup,efficiency,busy_share,\
    caches_simulated,l2_misses_per_s,l2_miss_ratio,l2_bytes,l3_misses_per_s,l3_miss_ratio,load_store_ratio\r\n";

impl Report {
    /// The CSV form. A name that a spreadsheet could take for a formula, number or date gets a leading apostrophe.
    pub fn to_csv(&self) -> String {
        self.points.iter().fold(HEADER.to_owned(), |csv, point| csv + &self.row(point))
    }

    fn row(&self, point: &Point) -> String {
        let (Self { version, simulated, .. }, Point { threads, scaling, speedup, efficiency, busy_share, .. }) =
            (self, point);
        let [machine, model, policy] = [&self.machine, &point.model, &point.policy].map(|name| csv_text(name));
        let Workload { phase, tokens, depth, users, batch } = point.workload;
        let Spread { median, min, max, stddev, samples, slow_outliers } = &point.tokens_per_second;
        let stddev = stddev.map(|stddev| stddev.to_string()).unwrap_or_default();
        let counters = point.counters.clone().unwrap_or_default();
        let figures = [
            counters.l2_misses_per_second,
            counters.l2_miss_ratio,
            counters.l2_bytes,
            counters.l3_misses_per_second,
            counters.l3_miss_ratio,
            counters.load_store_ratio,
        ];
        format!(
            "{version},{simulated},{machine},{model},{policy},{threads},{scaling},{phase},{tokens},{depth},{users},\
             {batch},{median},{min},{max},{stddev},{},{},{speedup},{efficiency},{busy_share},{},{}\r\n",
            samples.len(),
            slow_outliers.len(),
            counters.simulated,
            figures.map(|figure| figure.map(|value| value.to_string()).unwrap_or_default()).join(","),
        )
    }
}

/// A name as a field of a CSV file. One that a spreadsheet could take for a formula, number or date gets a leading
/// apostrophe.
pub fn csv_text(name: &str) -> String {
    let guard = if name.starts_with(char::is_alphabetic) { "" } else { "'" };
    format!("\"{guard}{}\"", name.replace('"', "\"\"").replace(char::is_control, " "))
}
