use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The moment at which an entry expires, in milliseconds since the Unix epoch.
///
/// All arithmetic saturates: a time too late to represent is [`FOREVER`](Self::FOREVER), and one
/// before the epoch is the epoch. Methods that depend on the present take it as an argument, so
/// that a test or a simulation can set the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TtlAt(u64);

impl TtlAt {
    /// Never expires. It is later than every other value.
    pub const FOREVER: Self = Self(u64::MAX);

    /// `ttl` from now by the system clock, with no jitter.
    pub fn after(ttl: Duration) -> Self {
        Self::at(ttl, Duration::ZERO, SystemTime::now(), 0)
    }

    /// `ttl` after `now`, moved by up to `amplitude` either way so that entries loaded together do
    /// not expire together. `random` is a uniformly distributed number that picks the jitter.
    ///
    /// Only a zero `ttl` gives a time that has already passed.
    pub fn at(ttl: Duration, amplitude: Duration, now: SystemTime, random: u64) -> Self {
        let now = Self::from(now);
        if ttl.is_zero() {
            return now;
        }
        let ttl = ttl.as_nanos().div_ceil(1_000_000);
        if ttl >= u128::from(u64::MAX) {
            return Self::FOREVER;
        }
        let amplitude = amplitude.as_millis().min(ttl - 1);
        let life = ttl - amplitude + u128::from(random) % (2 * amplitude + 1);
        Self::saturating(u128::from(now.0) + life)
    }

    /// From milliseconds since the Unix epoch.
    pub const fn from_epoch_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// From seconds since the Unix epoch.
    pub const fn from_epoch_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1000))
    }

    /// Milliseconds since the Unix epoch; `u64::MAX` for [`FOREVER`](Self::FOREVER).
    pub const fn epoch_millis(self) -> u64 {
        self.0
    }

    /// Whole seconds since the Unix epoch; `u64::MAX` for [`FOREVER`](Self::FOREVER).
    pub const fn epoch_secs(self) -> u64 {
        if self.is_forever() { u64::MAX } else { self.0 / 1000 }
    }

    /// The same moment, or `None` if it never comes or the platform cannot represent it.
    pub fn to_system_time(self) -> Option<SystemTime> {
        if self.is_forever() { None } else { UNIX_EPOCH.checked_add(Duration::from_millis(self.0)) }
    }

    /// Whether this is [`FOREVER`](Self::FOREVER).
    pub const fn is_forever(self) -> bool {
        self.0 == u64::MAX
    }

    /// The time left at `now`: zero once it has passed, and `None` if it never will.
    pub fn remaining(self, now: SystemTime) -> Option<Duration> {
        (!self.is_forever())
            .then(|| Duration::from_millis(self.0.saturating_sub(Self::from(now).0)))
    }

    /// Whether it has passed at `now`.
    pub fn is_expired(self, now: SystemTime) -> bool {
        self.remaining(now) == Some(Duration::ZERO)
    }

    fn saturating(millis: u128) -> Self {
        u64::try_from(millis).map_or(Self::FOREVER, Self)
    }
}

impl From<SystemTime> for TtlAt {
    fn from(time: SystemTime) -> Self {
        Self::saturating(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis())
    }
}
