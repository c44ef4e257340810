//! How each journal is now.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use cocache_api::StreamId;
use cocache_redis::__admin::Admin;
use serde_json::{Value, json};

use crate::output::{Answer, Output, counted, time};

/// Of one stream, or of several.
#[derive(Clone, Copy, Default)]
struct Backlog {
    length: u64,
    oldest_age: Duration,
    dead_letters: u64,
}

impl Backlog {
    fn and(self, other: Self) -> Self {
        Self {
            length: self.length + other.length,
            oldest_age: self.oldest_age.max(other.oldest_age),
            dead_letters: self.dead_letters + other.dead_letters,
        }
    }

    fn json(self) -> Value {
        json!({ "length": self.length, "oldest_age_ms": self.oldest_age.as_millis(), "dead_letters": self.dead_letters })
    }

    fn text(self) -> String {
        let oldest = if self.length > 0 {
            format!(" (the oldest for {})", time(self.oldest_age))
        } else {
            String::new()
        };
        format!(
            "{} waiting{oldest}, {}",
            counted(self.length, "update"),
            counted(self.dead_letters, "dead letter")
        )
    }
}

pub async fn show(
    admin: &Admin,
    journals: &BTreeMap<String, Vec<StreamId>>,
    output: Output,
) -> Result<Answer> {
    let (mut all, mut lines) = (Vec::new(), Vec::new());
    for (name, ids) in journals {
        let (mut total, mut streams, mut details) = (Backlog::default(), Vec::new(), Vec::new());
        for id in ids {
            let (state, flusher) = (admin.stream(id)?.state().await?, admin.flusher(id).await?);
            let oldest_age = state.oldest.map(|(_, age)| age).unwrap_or_default();
            let backlog =
                Backlog { length: state.length, oldest_age, dead_letters: state.dead_letters };
            total = total.and(backlog);

            let (mut stream, mut line) =
                (backlog.json(), format!("  stream {}: {}", id.index, backlog.text()));
            stream["stream"] = id.index.into();
            stream["flusher"] = Value::Null;
            if let Some(flusher) = flusher {
                stream["flusher"] = json!({ "token": flusher.token.to_string(), "lease_left_ms": flusher.lease_left.as_millis() });
                line = format!(
                    "{line}, flusher {} for {} more",
                    flusher.token,
                    time(flusher.lease_left)
                );
            }
            streams.push(stream);
            details.push(line);
        }
        let mut journal = total.json();
        (journal["name"], journal["streams"]) = (json!(name), streams.into());
        all.push(journal);
        lines.push(format!("{name}: {}", total.text()));
        lines.extend(details);
    }
    if journals.is_empty() {
        lines.push("no journal has been written".to_owned());
    }
    output.print(&json!({ "journals": all }), lines)?;
    Ok(Answer::Yes)
}
