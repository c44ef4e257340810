//! The hash slots of Redis Cluster.

use std::sync::LazyLock;

pub(crate) const SLOTS: u16 = 16_384;
/// The numbers below this, as hash tags, reach every slot.
pub(crate) const TAGS: u32 = 110_000;

/// A key's slot comes from the text in its first `{}`, or from all of it if there is no such text.
pub(crate) fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key))
        % SLOTS
}

/// The smallest number that, as a hash tag, puts a key into `slot`.
pub(crate) fn tag_in(slot: u16) -> u32 {
    static BY_SLOT: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS.into()];
        for tag in (0..TAGS).rev() {
            tags[usize::from(slot_of(itoa::Buffer::new().format(tag).as_bytes()))] = tag;
        }
        tags
    });
    BY_SLOT[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(tag_in(slot).to_string().as_bytes()) == slot));
    }

    #[test]
    fn slots_are_those_that_redis_computes() {
        let server = testbed::RedisServer::with_args(&["--cluster-enabled", "yes"]);
        for key in ["", "123456789", "{user}:7", "a{}b{c}", "a{{b}}", "}{", "{a", "caf\u{e9}"] {
            let slot = server.query::<u16>(&["CLUSTER", "KEYSLOT", key]);
            assert_eq!(slot_of(key.as_bytes()), slot, "{key}");
        }
    }
}
