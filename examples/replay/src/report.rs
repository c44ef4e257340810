use indicatif::HumanCount;
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub requests: u64,
    pub reads: u64,
    pub writes: u64,
    pub local_hits: u64,
    pub shared_hits: u64,
    pub coalesced_reads: u64,
    pub source_loads: u64,
    pub events_published: u64,
    pub store_errors: u64,
    /// Reads older than a write that had already returned on the same instance.
    pub stale_reads: u64,
    /// Keys that an instance still serves wrongly once the events have arrived.
    pub stale_entries: usize,
    pub seconds: f64,
}

impl Report {
    pub fn is_coherent(&self) -> bool {
        self.stale_reads == 0 && self.stale_entries == 0
    }

    pub fn json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    #[expect(clippy::cast_precision_loss, reason = "a share has two decimals")]
    pub fn table(&self) -> String {
        let row = |name: &str, count| format!("{name:<18}{:>12}", HumanCount(count).to_string());
        let share = |name, count| {
            format!(
                "{}{:>8.2}% of reads",
                row(name, count),
                100.0 * count as f64 / self.reads.max(1) as f64
            )
        };
        [
            format!("{} in {:.1} s", row("requests", self.requests), self.seconds),
            row("writes", self.writes),
            share("local hits", self.local_hits),
            share("shared hits", self.shared_hits),
            share("coalesced reads", self.coalesced_reads),
            share("source loads", self.source_loads),
            row("events published", self.events_published),
            row("store errors", self.store_errors),
            row("stale reads", self.stale_reads),
            row("stale entries", self.stale_entries as u64),
        ]
        .join("\n")
    }
}
