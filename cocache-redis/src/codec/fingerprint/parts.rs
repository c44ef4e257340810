//! The fingerprint of a value that has parts: a sequence, a tuple, a map or a struct.

use std::hash::Hash;

use serde::{Serialize, ser};

use super::{Fingerprinter, Unserializable, hash};

/// Adds up the hashes of the parts, so their order does not count. Each part is hashed with a label
/// that ties it to its place: a field's name, a map's key or a position in a tuple. The elements of
/// a sequence have no label, because serde presents a `HashSet` as a sequence too.
pub(in crate::codec) struct Parts {
    fingerprinter: Fingerprinter,
    container: u64,
    sum: u64,
    count: u64,
    /// The fingerprint of the map key whose value comes next.
    key: u64,
}

impl Parts {
    pub(super) fn new(fingerprinter: Fingerprinter, container: u64) -> Self {
        Self { fingerprinter, container, sum: 0, count: 0, key: 0 }
    }

    fn add<T: Serialize + ?Sized>(
        &mut self,
        label: impl Hash,
        part: &T,
    ) -> Result<(), Unserializable> {
        self.sum = self.sum.wrapping_add(hash((label, part.serialize(self.fingerprinter)?)));
        self.count += 1;
        Ok(())
    }
}

/// Implements one of serde's traits for parts. They all end in the same way.
macro_rules! implement {
    ($($trait:ident),+ => $methods:tt) => {
        $(implement!(@one $trait $methods);)+
    };
    (@one $trait:ident { $($methods:tt)* }) => {
        impl ser::$trait for Parts {
            type Ok = u64;
            type Error = Unserializable;

            $($methods)*

            fn end(self) -> Result<u64, Unserializable> {
                Ok(hash((self.container, self.count, self.sum)))
            }
        }
    };
}

implement!(SerializeSeq => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Unserializable> {
        self.add((), part)
    }
});

implement!(SerializeTuple => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Unserializable> {
        self.add(self.count, part)
    }
});

implement!(SerializeTupleStruct, SerializeTupleVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Unserializable> {
        self.add(self.count, part)
    }
});

implement!(SerializeStruct, SerializeStructVariant => {
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        part: &T,
    ) -> Result<(), Unserializable> {
        self.add(name, part)
    }
});

implement!(SerializeMap => {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Unserializable> {
        self.key = key.serialize(self.fingerprinter)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Unserializable> {
        self.add(self.key, part)
    }
});
