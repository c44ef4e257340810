//! Notes on the shards that a proxy passes off as one server.
//!
//! Each of those fails over by itself, and a server's one [note](super::note) is on only one of them. So there
//! are more notes, at *points* that are spread evenly over the hash slots. A shard has a range of slots. If
//! that is no smaller than the gap between two points, the shard of any key has one of the two points around it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::Error;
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

/// Whether the server refuses a script whose keys are in two slots, as a proxy over shards does.
pub(super) async fn are_hidden(main: &Note, server: &mut impl Ask) -> Result<bool, Error> {
    let keys = [0, 1].map(|tag| main.namespace.apply(&marker::unused_key(tag)).into_owned());
    let probe = Commands::of(&[&["EVAL", "return 0", "2", &keys[0], &keys[1]]]);
    Ok(server.ask(probe).await?.iter().filter_map(Refusal::of).any(|it| it.says_cross_slot()))
}

struct Point {
    note: Arc<Note>,
    /// When a key near it was last changed, unless that is too long ago to matter.
    changed: Option<Instant>,
}

#[derive(Default)]
pub(super) struct ShardNotes(Mutex<BTreeMap<u16, Point>>);

impl ShardNotes {
    /// The note to raise after a change near the point `slot`. It is in the namespace of the `main` one.
    pub(super) fn after_change(&self, slot: u16, main: &Note) -> Arc<Note> {
        let mut points = self.0.lock();
        let new = || Point { note: Note::new(main.namespace.clone(), tag_in(slot)), changed: None };
        let point = points.entry(slot).or_insert_with(new);
        point.changed = Some(Instant::now());
        Arc::clone(&point.note)
    }

    /// Raises the notes that are being watched, and gives the worst of their fates.
    pub(super) async fn check(&self, server: &mut impl Ask) -> Result<Fate, Error> {
        let (began, mut commands, mut raised) = (Instant::now(), Commands::default(), Vec::new());
        for Point { note, .. } in self.0.lock().values().filter(|point| point.changed.is_some()) {
            raised.push((Arc::clone(note), note.highest()));
            commands.push(&["INCR", &note.key]);
            commands.push(&["PEXPIRE", &note.key, NOTE_LIFE]);
        }
        if raised.is_empty() {
            return Ok(Fate::Intact);
        }
        let mut is_answered = true;
        for ((note, before), replies) in raised.iter().zip(server.ask(commands).await?.chunks(2)) {
            match replies[0] {
                Reply::Int(count) => drop(note.record(*before, count)),
                _ => is_answered = false,
            }
        }
        let mut worst = Fate::Intact;
        for point in self.0.lock().values_mut() {
            worst = worst.max(point.note.fate());
            if is_answered && point.changed.take_if(|at| *at + WATCH < began).is_some() {
                point.note.forget_count();
            }
        }
        Ok(worst)
    }

    /// Replaces the notes whose fate has been dealt with.
    pub(super) fn renew(&self, is_spent: impl Fn(Fate) -> bool) {
        for point in self.0.lock().values_mut().filter(|point| is_spent(point.note.fate())) {
            point.note = point.note.successor();
        }
    }
}
