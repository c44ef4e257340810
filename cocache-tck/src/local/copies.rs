use std::thread;

use cocache_api::{ClientSideCache, Deadline, LocalCopy};

use super::MAX_SIZE;
use crate::harness::{AWKWARD, HOUR, lasting};

type Local<'a> = &'a dyn ClientSideCache<String>;

fn copy(value: Option<&str>) -> LocalCopy<String> {
    LocalCopy::new(lasting(value, HOUR * 2), Deadline(7))
}

pub(super) fn a_copy_comes_back_as_it_was_set(local: Local<'_>) {
    assert_eq!(local.get("key"), None);
    for copy in [copy(Some("one")), copy(None), copy(Some("two"))] {
        local.set("key", copy.clone());
        assert_eq!((local.get("key"), local.size()), (Some(copy), 1));
    }
}

pub(super) fn keys_are_compared_exactly(local: Local<'_>) {
    for key in AWKWARD {
        local.set(key, copy(Some(key)));
    }
    for key in AWKWARD {
        assert_eq!(local.get(key).expect("a copy").entry().value().map(String::as_str), Some(key));
    }
}

pub(super) fn evict_removes_only_its_key(local: Local<'_>) {
    local.set("gone", copy(Some("one")));
    local.set("kept", copy(Some("two")));
    local.evict("gone");
    local.evict("unknown");
    assert_eq!((local.get("gone"), local.get("kept").is_some(), local.size()), (None, true, 1));
}

pub(super) fn clear_removes_even_what_was_just_set(local: Local<'_>) {
    for round in 0..200 {
        let key = (round % 3).to_string();
        local.set(&key, copy(Some("one")));
        assert!(local.get(&key).is_some(), "a copy set after a clear was lost");
        local.clear();
        assert_eq!((local.get(&key), local.size()), (None, 0));
    }
}

pub(super) fn the_size_stays_bounded(local: Local<'_>) {
    for key in 0..MAX_SIZE * 10 {
        local.set(&key.to_string(), copy(None));
    }
    assert!(
        (MAX_SIZE / 2..=MAX_SIZE + MAX_SIZE / 10).contains(&local.size()),
        "it holds {} copies",
        local.size()
    );
}

pub(super) fn no_thread_sees_what_it_has_replaced_or_removed(local: Local<'_>) {
    on_four_threads(|thread| {
        for round in 0..3000 {
            let (key, copy) = (format!("{thread}:{}", round % 500), copy(Some(&round.to_string())));
            local.set(&key, copy.clone());
            assert!(local.get(&key).is_none_or(|found| found == copy), "a replaced copy came back");
            if round % 3 == 0 {
                local.evict(&key);
                assert_eq!(local.get(&key), None);
            }
        }
    });
}

pub(super) fn the_capacity_survives_churn(local: Local<'_>) {
    on_four_threads(|thread| {
        let mut random = fastrand::Rng::with_seed(thread);
        for _ in 0..20_000 {
            let key = random.usize(..MAX_SIZE * 2).to_string();
            match random.u8(..3) {
                0 => local.evict(&key),
                _ => local.set(&key, copy(None)),
            }
        }
    });
    for key in (0..MAX_SIZE * 2).map(|key| key.to_string()) {
        local.set(&key, copy(None));
    }
    assert!(local.size() >= MAX_SIZE * 9 / 10, "it holds only {} copies", local.size());
}

fn on_four_threads(work: impl Fn(u64) + Sync) {
    thread::scope(|scope| {
        for thread in 0..4 {
            let work = &work;
            scope.spawn(move || work(thread));
        }
    });
}
