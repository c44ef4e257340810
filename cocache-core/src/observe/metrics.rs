//! Copies the statistics to the `metrics` recorder, so that the hit path never calls it.

use std::{sync::Arc, time::Duration};

use metrics::{
    Label, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use super::Stats;

const LOAD_DURATION: &str = "cocache_load_duration_seconds";

/// Reports the series of one cache or journal. It describes each every time, since the recorder may
/// be installed later.
pub(crate) struct Reporter([Label; 1]);

impl Reporter {
    /// Calls `report` once a second, for the series that have this `label`.
    pub(crate) async fn run(label: &'static str, name: &str, report: impl Fn(&Self)) {
        let reporter = Self([Label::new(label, name.to_owned())]);
        loop {
            report(&reporter);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub(crate) fn counter(&self, name: &'static str, help: &'static str, value: u64) {
        describe_counter!(name, Unit::Count, help);
        counter!(name, self.0.iter()).absolute(value);
    }

    #[expect(clippy::cast_precision_loss, reason = "counts are far below 2^53")]
    pub(crate) fn count(&self, name: &'static str, help: &'static str, value: u64) {
        describe_gauge!(name, Unit::Count, help);
        gauge!(name, self.0.iter()).set(value as f64);
    }

    pub(crate) fn seconds(&self, name: &'static str, help: &'static str, value: Duration) {
        describe_gauge!(name, Unit::Seconds, help);
        gauge!(name, self.0.iter()).set(value);
    }
}

pub(crate) async fn report_forever(name: &str, stats: impl Fn() -> Stats) {
    Reporter::run("cache", name, |reporter| report(reporter, &stats())).await;
}

/// A load is slow enough to afford a call of the recorder.
pub(super) fn record_load(cache: &Arc<str>, took: Duration) {
    histogram!(LOAD_DURATION, "cache" => Arc::clone(cache)).record(took);
}

fn report(reporter: &Reporter, stats: &Stats) {
    for (name, help, value) in stats.counters() {
        reporter.counter(name, help.trim(), value);
    }
    describe_histogram!(
        LOAD_DURATION,
        Unit::Seconds,
        "The time of one call of the source or of a loader."
    );
    let copies = stats.local_size as u64;
    reporter.count("cocache_local_entries", "Copies in the local tier.", copies);
    let help = "The bytes that the local tier's copies count for.";
    reporter.count("cocache_local_bytes", help, stats.local_bytes);
    let queued = stats.queued_evictions as u64;
    reporter.count(
        "cocache_queued_evictions",
        "Keys that wait for the store or the bus to come back.",
        queued,
    );
    reporter.count(
        "cocache_delayed_evictions",
        "Evictions that are due later.",
        stats.delayed_evictions as u64,
    );
    let help = "1 while the store or the bus is out of reach, or evictions are queued.";
    reporter.count("cocache_degraded", help, stats.degraded.into());
    reporter.count("cocache_off", "1 while the cache is switched off.", stats.off.into());
}
