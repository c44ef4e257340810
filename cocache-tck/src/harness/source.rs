use std::{collections::HashMap, io, sync::Arc};

use parking_lot::Mutex;

use super::Gate;

/// The database behind a case's caches.
#[derive(Clone, Default)]
pub(crate) struct Source(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: HashMap<String, String>,
    calls: Vec<Vec<String>>,
    gate: Option<Gate>,
    failing: bool,
}

impl Source {
    pub(crate) fn write(&self, key: &str, value: &str) {
        self.0.lock().rows.insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn row(&self, key: &str) -> Option<String> {
        self.0.lock().rows.get(key).cloned()
    }

    pub(crate) fn rows(&self, keys: &[String]) -> Vec<Option<String>> {
        keys.iter().map(|key| self.row(key)).collect()
    }

    /// Writes `count` different rows, and returns their keys in order.
    pub(crate) fn fill(&self, count: usize) -> Vec<String> {
        let keys: Vec<_> = (0..count).map(|number| format!("{number:04}")).collect();
        for key in &keys {
            self.write(key, &format!("row {key}"));
        }
        keys
    }

    /// The keys of each call so far.
    pub(crate) fn calls(&self) -> Vec<Vec<String>> {
        self.0.lock().calls.clone()
    }

    pub(crate) fn loads(&self) -> usize {
        self.0.lock().calls.iter().map(Vec::len).sum()
    }

    /// Stops the next load after it has read its rows.
    pub(crate) fn gate(&self) -> Gate {
        self.0.lock().gate.insert(Gate::default()).clone()
    }

    pub(crate) fn set_failing(&self, failing: bool) {
        self.0.lock().failing = failing;
    }

    pub(crate) async fn load(self, keys: Vec<String>) -> io::Result<Vec<(String, String)>> {
        let (rows, gate, failing) = {
            let mut state = self.0.lock();
            let rows = keys
                .iter()
                .filter_map(|key| Some((key.clone(), state.rows.get(key)?.clone())))
                .collect();
            state.calls.push(keys);
            (rows, state.gate.take(), state.failing)
        };
        if let Some(gate) = gate {
            gate.pass().await;
        }
        if failing { Err(io::Error::other("the source is down")) } else { Ok(rows) }
    }

    /// A write that commits `value` and returns it.
    pub(crate) fn save(
        &self,
        key: &'static str,
        value: &'static str,
    ) -> impl Future<Output = io::Result<String>> + use<> {
        let source = self.clone();
        async move {
            source.write(key, value);
            Ok(value.to_owned())
        }
    }
}
