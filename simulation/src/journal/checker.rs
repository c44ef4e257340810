//! Each update counts once and in order, and a counter is exact, whatever the faults.

use crate::{
    history::journal::{Call, Fate, Log, is_poison},
    units::Moment,
};

/// Gives how many calls were checked, or the evidence of a fault.
pub fn check(log: &Log) -> Result<u64, String> {
    for (id, put) in log.puts.iter().enumerate() {
        let applied = log.applied.get(&put.key).map_or(&[][..], Vec::as_slice);
        let (home, elsewhere) = if is_poison(id) {
            (&log.dead_letters[..], applied)
        } else {
            (applied, &log.dead_letters[..])
        };
        let allowed = match put.fate {
            Fate::Accepted(..) => 1..=1,
            Fate::NotApplied => 0..=0,
            Fate::Unknown => 0..=1,
        };
        let count = home.iter().filter(|other| **other == id).count();
        if !allowed.contains(&count) || elsewhere.contains(&id) {
            return Err(format!("the update {id}, which counts {count} times: {put:?}"));
        }
        let mut earlier =
            applied.iter().take_while(|other| **other != id).filter(|_| applied.contains(&id));
        if let Some(later) = earlier.find(|other| has_returned(put, log.puts[**other].began)) {
            return Err(format!("the update {later}, which has overtaken {id}"));
        }
    }
    for add in &log.adds {
        if let Fate::Accepted(ended, total) = add.fate {
            check_total(log, add.key, total - 1, add.began, ended, 1)?;
        }
    }
    for &(key, read) in &log.last_reads {
        let (stored, end) =
            (log.totals.get(&key).copied().unwrap_or(0), Moment { millis: u64::MAX, step: 0 });
        check_total(log, key, stored, end, end, 0)?;
        if read != stored {
            return Err(format!(
                "the counter {key}, which reads {read} where the table has {stored}"
            ));
        }
    }
    Ok((log.puts.len() + log.adds.len()) as u64)
}

fn has_returned(call: &Call, by: Moment) -> bool {
    matches!(call.fate, Fate::Accepted(ended, _) if ended < by)
}

/// A total that was seen between two moments has every increment that had returned by the first, and
/// none that had not begun by the second. `own` of the latter are not in it.
fn check_total(
    log: &Log,
    key: usize,
    total: i64,
    began: Moment,
    ended: Moment,
    own: usize,
) -> Result<(), String> {
    let adds = || log.adds.iter().filter(|add| add.key == key);
    let least = adds().filter(|add| has_returned(add, began)).count();
    let most = adds().filter(|add| add.began < ended && add.fate != Fate::NotApplied).count() - own;
    if usize::try_from(total).is_ok_and(|total| (least..=most).contains(&total)) {
        return Ok(());
    }
    Err(format!("the counter {key}, which had {total} at {ended:?}, and not {least} to {most}"))
}
