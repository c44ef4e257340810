//! Prints each figure as it comes, and keeps the times.

use std::{collections::BTreeMap, fmt::Display};

pub struct Time {
    pub case: &'static str,
    pub contender: &'static str,
    pub nanos: f64,
}

pub struct Report {
    pub times: Vec<Time>,
    /// Standard output is then kept for the JSON.
    json: bool,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { times: Vec::new(), json }
    }

    /// The median, and the quartiles as the spread.
    pub fn time(&mut self, case: &'static str, contender: &'static str, mut samples: Vec<f64>) {
        samples.sort_by(f64::total_cmp);
        let [low, nanos, high] = [1, 2, 3].map(|quarter| samples[samples.len() * quarter / 4]);
        self.figure(case, contender, format_args!("{nanos:>10.1} ns   ({low:.1} to {high:.1})"));
        self.times.push(Time { case, contender, nanos });
    }

    pub fn figure(&self, case: &str, subject: &str, figure: impl Display) {
        let line = format!("{case:<28}{subject:<18}{figure}");
        if self.json { eprintln!("{line}") } else { println!("{line}") }
    }

    pub fn json(&self) -> String {
        let mut cases = BTreeMap::<_, BTreeMap<_, _>>::new();
        for Time { case, contender, nanos } in &self.times {
            cases.entry(case).or_default().insert(contender, (nanos * 10.0).round() / 10.0);
        }
        serde_json::json!(cases).to_string()
    }
}
