//! Copies the statistics to the `metrics` recorder, so that the hit path never calls it.

use std::time::Duration;

use metrics::{counter, gauge};

use super::Stats;

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn report_forever(name: &str, stats: impl Fn() -> Stats) {
    loop {
        report(name, &stats());
        tokio::time::sleep(INTERVAL).await;
    }
}

#[expect(
    clippy::cast_precision_loss,
    reason = "gauges are floating point, and sizes are far below 2^53"
)]
fn report(name: &str, stats: &Stats) {
    let labels = [("cache", name.to_owned())];
    for (metric, value) in stats.counters() {
        counter!(metric, &labels).absolute(value);
    }
    let load_micros = u64::try_from(stats.load_time.as_micros()).unwrap_or(u64::MAX);
    counter!("cocache_load_microseconds_total", &labels).absolute(load_micros);
    gauge!("cocache_local_size", &labels).set(stats.local_size as f64);
    gauge!("cocache_queued_evictions", &labels).set(stats.queued_evictions as f64);
    gauge!("cocache_delayed_evictions", &labels).set(stats.delayed_evictions as f64);
    gauge!("cocache_degraded", &labels).set(u8::from(stats.degraded));
}
