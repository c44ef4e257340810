//! The serde serializer whose output is a fingerprint.

use std::hash::Hash;

use serde::{Serialize, Serializer};

use super::{Unserializable, hash, parts::Parts};

#[derive(Clone, Copy)]
pub(in crate::codec) struct Fingerprinter {
    /// What the codec's own serializer says, so that a type takes the same form for both.
    pub(in crate::codec) human_readable: bool,
}

/// Hashed with the content, so that `1_u8` differs from `1_u64`, and `Some(None)` from `None`.
#[derive(Hash)]
enum Kind {
    Bool,
    Signed { bits: u32 },
    Unsigned { bits: u32 },
    F32,
    F64,
    Char,
    Str,
    Bytes,
    None,
    Some,
    Unit,
    Seq,
    Tuple,
    Map,
    Struct,
    Variant,
}

type Fingerprint = Result<u64, Unserializable>;

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $content:expr;)*) => {$(
        fn $method(self, $value: $type) -> Fingerprint {
            Ok(hash($content))
        }
    )*};
}

impl Fingerprinter {
    fn parts(self, container: impl Hash) -> Parts {
        Parts::new(self, hash(container))
    }
}

impl Serializer for Fingerprinter {
    type Ok = u64;
    type Error = Unserializable;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars! {
        serialize_bool(value: bool) => (Kind::Bool, value);
        serialize_i8(value: i8) => (Kind::Signed { bits: 8 }, value);
        serialize_i16(value: i16) => (Kind::Signed { bits: 16 }, value);
        serialize_i32(value: i32) => (Kind::Signed { bits: 32 }, value);
        serialize_i64(value: i64) => (Kind::Signed { bits: 64 }, value);
        serialize_i128(value: i128) => (Kind::Signed { bits: 128 }, value);
        serialize_u8(value: u8) => (Kind::Unsigned { bits: 8 }, value);
        serialize_u16(value: u16) => (Kind::Unsigned { bits: 16 }, value);
        serialize_u32(value: u32) => (Kind::Unsigned { bits: 32 }, value);
        serialize_u64(value: u64) => (Kind::Unsigned { bits: 64 }, value);
        serialize_u128(value: u128) => (Kind::Unsigned { bits: 128 }, value);
        serialize_f32(value: f32) => (Kind::F32, value.to_bits());
        serialize_f64(value: f64) => (Kind::F64, value.to_bits());
        serialize_char(value: char) => (Kind::Char, value);
        serialize_str(value: &str) => (Kind::Str, value);
        serialize_bytes(value: &[u8]) => (Kind::Bytes, value);
        serialize_unit_struct(name: &'static str) => (Kind::Struct, name);
    }

    fn serialize_none(self) -> Fingerprint {
        Ok(hash(Kind::None))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Fingerprint {
        Ok(hash((Kind::Some, value.serialize(self)?)))
    }

    fn serialize_unit(self) -> Fingerprint {
        Ok(hash(Kind::Unit))
    }

    fn serialize_unit_variant(self, name: &str, index: u32, _: &str) -> Fingerprint {
        Ok(hash((Kind::Variant, name, index)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Fingerprint {
        Ok(hash((Kind::Struct, name, value.serialize(self)?)))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Fingerprint {
        Ok(hash((Kind::Variant, name, index, value.serialize(self)?)))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, Unserializable> {
        Ok(self.parts(Kind::Seq))
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts, Unserializable> {
        Ok(self.parts(Kind::Tuple))
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Parts, Unserializable> {
        Ok(self.parts((Kind::Struct, name)))
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Parts, Unserializable> {
        Ok(self.parts((Kind::Variant, name, index)))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts, Unserializable> {
        Ok(self.parts(Kind::Map))
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Parts, Unserializable> {
        Ok(self.parts((Kind::Struct, name)))
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Parts, Unserializable> {
        Ok(self.parts((Kind::Variant, name, index)))
    }

    fn is_human_readable(&self) -> bool {
        self.human_readable
    }
}
