//! Where a field stands in a document.

use std::hash::Hasher;

use fnv::FnvHasher;

/// A hash of the field names from the top of a document down to one field. An array adds nothing to
/// it, so all its items have the same paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path(pub(super) u64);

impl Path {
    pub(super) const ROOT: Self = Self(0xcbf2_9ce4_8422_2325);

    #[inline]
    pub(super) fn child(self, name: impl AsRef<[u8]>) -> Self {
        let mut hasher = FnvHasher::with_key(self.0);
        hasher.write(name.as_ref());
        // No name has this byte, so "ab" and "c" do not hash as "a" and "bc" do.
        hasher.write(&[0xff]);
        Self(hasher.finish())
    }
}

/// A hash of some paths, which counts repeats and ignores their order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Checksum(u64);

impl Checksum {
    /// Each is mixed first. The hashes of similar names differ by a few small multiples of one number, which
    /// could cancel out in a sum.
    #[inline]
    pub(super) fn add(&mut self, Path(path): Path) {
        let mixed = (path ^ (path >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        self.0 = self.0.wrapping_add(mixed ^ (mixed >> 32));
    }
}
