//! The arithmetic of expiry times.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cocache_api::TtlAt;
use proptest::{prelude::*, test_runner::RngSeed};

fn durations() -> impl Strategy<Value = Duration> {
    prop_oneof![
        (0..5_000_000_u64).prop_map(Duration::from_nanos),
        (0..100_000_u64).prop_map(Duration::from_secs),
        any::<u64>().prop_map(Duration::from_millis),
        any::<u64>().prop_map(Duration::from_secs),
        Just(Duration::MAX),
    ]
}

fn dates() -> impl Strategy<Value = SystemTime> {
    (0..1_u64 << 62).prop_map(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_a_zero_ttl_has_already_passed(ttl in durations(), amplitude in durations(), now in dates(), random: u64) {
        prop_assert_eq!(TtlAt::at(ttl, amplitude, now, random).is_expired(now), ttl.is_zero());
    }

    #[test]
    fn jitter_stays_within_the_amplitude(ttl in durations(), amplitude in durations(), now in dates(), random: u64) {
        if let Some(life) = TtlAt::at(ttl, amplitude, now, random).remaining(now) {
            prop_assert!(life.abs_diff(ttl) <= amplitude.saturating_add(Duration::from_millis(1)));
        }
    }

    #[test]
    fn conversions_round_trip(millis: u64) {
        let at = TtlAt::from_epoch_millis(millis);
        prop_assert_eq!(at.epoch_millis(), millis);
        prop_assert_eq!(at.to_system_time().map_or(at, TtlAt::from), at);
        prop_assert_eq!(TtlAt::from_epoch_secs(at.epoch_secs()).epoch_millis(), millis - millis % 1000);
    }
}

#[test]
fn jitter_reaches_both_ends() {
    let (ttl, amplitude) = (Duration::from_millis(100), Duration::from_millis(10));
    let lives = (0..100).map(|random| TtlAt::at(ttl, amplitude, UNIX_EPOCH, random).epoch_millis());
    assert_eq!((lives.clone().min(), lives.max()), (Some(90), Some(110)));
}

#[test]
fn times_out_of_range_saturate() {
    assert_eq!(TtlAt::after(Duration::MAX), TtlAt::FOREVER);
    assert_eq!(TtlAt::from_epoch_secs(u64::MAX), TtlAt::FOREVER);
    assert_eq!(TtlAt::from(UNIX_EPOCH - Duration::from_secs(1)).epoch_millis(), 0);
    assert_eq!((TtlAt::FOREVER.epoch_secs(), TtlAt::FOREVER.to_system_time()), (u64::MAX, None));
}
