//! Rows of numbers whose next call a test can fail or hang, and a backend on virtual time.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use renamed::{Clock, MemoryBackend, MemoryStore};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Conflict,
    NoSuchRow,
    /// The statement is applied, and its reply is lost.
    LostReply,
    /// The statement is applied, and no reply ever comes.
    Hang,
}

impl From<renamed::Error> for Fault {
    fn from(_: renamed::Error) -> Self {
        Self::LostReply
    }
}

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<u32, u32>,
    pub fault: Option<Fault>,
    pub reads: usize,
}

#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<State>>);

impl Table {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn read(&self, id: u32) -> Result<Option<u32>, Fault> {
        let mut state = self.state();
        state.reads += 1;
        state.fault.map_or(Ok(state.rows.get(&id).copied()), Err)
    }

    /// Returns `id`.
    pub async fn write(&self, id: u32, value: u32) -> Result<u32, Fault> {
        let fault = self.state().fault.take();
        if fault != Some(Fault::Conflict) {
            self.state().rows.insert(id, value);
        }
        if fault == Some(Fault::Hang) {
            std::future::pending::<()>().await;
        }
        fault.map_or(Ok(id), Err)
    }
}

pub fn backend<V>() -> (MemoryBackend<V>, Clock) {
    let clock = Clock::starting_at(SystemTime::now());
    (MemoryStore::new().with_clock(clock).into(), clock)
}
