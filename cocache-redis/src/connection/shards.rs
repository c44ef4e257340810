//! Notes on the shards that a proxy passes off as one server.
//!
//! Each of those fails over by itself, and a server's one [note](super::note) is on only one of them. So there
//! are more notes, at *points* that are spread evenly over the hash slots. A shard has a range of slots. If
//! that is no smaller than the gap between two points, the shard of any key has one of the two points around it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use cocache_api::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::note::{Ask, Fate, NOTE_LIFE, Note};
use crate::{
    format::{
        marker,
        slots::{SLOTS, slot_of, tag_in},
    },
    wire::{Commands, Refusal, Reply},
};

/// This allows for 64 shards.
const GAP: u16 = SLOTS / 64;
/// A point is checked for this long after a change near it, since older changes are not repeated anyway.
const WATCH: Duration = Duration::from_secs(30);

/// The slots of the points on both sides of `key`.
pub(crate) fn points_around(key: &[u8]) -> [u16; 2] {
    let before = slot_of(key) / GAP * GAP;
    [before, (before + GAP).min(SLOTS - 1)]
}

struct Point {
    note: Arc<Note>,
    /// When a key near it was last changed.
    changed: Instant,
}

#[derive(Default)]
pub(crate) struct ShardNotes {
    are_needed: AtomicBool,
    /// When the server was last asked whether it has shards.
    probed: Mutex<Option<Instant>>,
    points: Mutex<BTreeMap<u16, Point>>,
}

impl ShardNotes {
    /// Whether the server has refused a script whose keys are in two slots, as a proxy over shards does.
    pub(crate) fn are_needed(&self) -> bool {
        self.are_needed.load(Relaxed)
    }

    /// Finds that out now and then, since a database can be given shards while it runs.
    pub(super) async fn probe(&self, main: &Note, server: &mut impl Ask) -> Result<(), Error> {
        if self.are_needed() || self.probed.lock().is_some_and(|at| at.elapsed() < WATCH) {
            return Ok(());
        }
        let keys = [0, 1].map(|tag| main.namespace.apply(&marker::unused_key(tag)).into_owned());
        let probe = Commands::of(&[&["EVAL", "return 0", "2", &keys[0], &keys[1]]]);
        match server.ask(probe).await?.first().and_then(Refusal::of) {
            Some(refusal) if refusal.says_cross_slot() => self.are_needed.store(true, Relaxed),
            Some(refusal) if refusal.kind() == ErrorKind::Unavailable => {}
            _ => *self.probed.lock() = Some(Instant::now()),
        }
        Ok(())
    }

    /// The note to raise after a change near the point `slot`. It is in the namespace of the `main` one.
    pub(super) fn after_change(&self, slot: u16, main: &Note) -> Arc<Note> {
        let (mut points, changed) = (self.points.lock(), Instant::now());
        let new = || Point { note: Note::new(main.namespace.clone(), tag_in(slot)), changed };
        let point = points.entry(slot).or_insert_with(new);
        point.changed = changed;
        Arc::clone(&point.note)
    }

    /// Raises the notes, and returns whether all are intact. They are raised too often for a full server to
    /// pick them when it makes room, so one that has gone is lost.
    pub(super) async fn check(&self, server: &mut impl Ask) -> Result<bool, Error> {
        let (began, mut commands, mut raised) = (Instant::now(), Commands::default(), Vec::new());
        for Point { note, .. } in self.points.lock().values() {
            raised.push((Arc::clone(note), note.highest()));
            commands.push(&["INCR", &note.key]);
            commands.push(&["PEXPIRE", &note.key, NOTE_LIFE]);
        }
        if raised.is_empty() {
            return Ok(true);
        }
        let mut is_answered = true;
        for ((note, before), replies) in raised.iter().zip(server.ask(commands).await?.chunks(2)) {
            match replies[0] {
                Reply::Int(count) => _ = note.record(*before, count),
                _ => is_answered = false,
            }
        }
        let mut points = self.points.lock();
        let is_intact = points.values().all(|point| point.note.fate() == Fate::Intact);
        points.retain(|_, point| !(is_intact && is_answered) || point.changed + WATCH > began);
        Ok(is_intact)
    }

    /// After a failover. The changes that it makes the caches repeat get new notes.
    pub(super) fn clear(&self) {
        self.points.lock().clear();
    }
}
