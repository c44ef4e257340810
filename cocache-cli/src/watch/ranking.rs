//! Finds the most frequent keys of an endless stream in bounded memory, as Misra and Gries do.

use std::{cmp::Reverse, collections::HashMap};

/// Counts are exact up to this many distinct keys. Past it, each can be too low by one for every
/// so many events.
const CAPACITY: usize = 100_000;

#[derive(Default)]
pub struct Ranking(HashMap<String, u64>);

impl Ranking {
    pub fn add(&mut self, key: &str) {
        if let Some(count) = self.0.get_mut(key) {
            *count += 1;
        } else if self.0.len() < CAPACITY {
            self.0.insert(key.to_owned(), 1);
        } else {
            self.0.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    pub fn top(&self, keys: usize) -> Vec<(&str, u64)> {
        let mut all: Vec<_> = self.0.iter().map(|(key, count)| (&**key, *count)).collect();
        all.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
        all.truncate(keys);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_key_is_found_among_more_keys_than_fit() {
        let mut ranking = Ranking::default();
        for number in 0..3 * CAPACITY {
            ranking.add(&if number % 1000 == 0 { "hot".to_owned() } else { number.to_string() });
            assert!(ranking.0.len() <= CAPACITY);
        }
        assert_eq!(ranking.top(1), [("hot", 298)]);
    }
}
