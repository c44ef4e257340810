//! Finds the fields that a value writes, and those that `skip_serializing_if` leaves out.
//!
//! Serde tells a serializer of the latter through `skip_field`, which `serde_json` ignores. This one
//! writes nothing, and only follows the paths that `serde_json` would write.
//!
//! A struct with a `flatten` is the exception. Serde writes it as a map of unknown length, and names
//! none of the fields that it leaves out there, neither to a serializer nor to a deserializer.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser};
use serde_json::{Error, Result, Value};

use super::path::{Checksum, Path};

/// How often each field occurs.
pub(super) type Counts = BTreeMap<Path, u64>;

#[derive(Default)]
pub(super) struct Shape {
    pub(super) written: Checksum,
    pub(super) omitted: Counts,
    /// Whether more may be left out, in or beside a `flatten`.
    pub(super) may_omit_unnamed: bool,
}

impl Shape {
    pub(super) fn of(value: &impl Serialize) -> Result<Self> {
        let mut shape = Self::default();
        value.serialize(Walker::at(Path::ROOT, &mut shape))?;
        Ok(shape)
    }

    /// Notes a field that is written, and returns its path.
    #[inline]
    fn field(&mut self, parent: Path, name: &str) -> Path {
        let path = parent.child(name);
        self.written.add(path);
        path
    }
}

struct Walker<'a> {
    path: Path,
    /// In a map, the path of the value that comes next.
    entry: Path,
    shape: &'a mut Shape,
}

impl<'a> Walker<'a> {
    #[inline]
    fn at(path: Path, shape: &'a mut Shape) -> Self {
        Self { path, entry: path, shape }
    }

    /// JSON puts a variant's content under its name.
    #[inline]
    fn inside(self, variant: &str) -> Self {
        Self::at(self.shape.field(self.path, variant), self.shape)
    }

    #[inline]
    fn walk(&mut self, path: Path, value: &(impl Serialize + ?Sized)) -> Result<()> {
        value.serialize(Walker::at(path, self.shape))
    }
}

macro_rules! no_fields {
    ($($serialize:ident($($Argument:ty),*),)+) => {$(
        #[inline]
        fn $serialize(self $(, _: $Argument)*) -> Result<()> {
            Ok(())
        }
    )+};
}

type Name = &'static str;

impl Serializer for Walker<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    no_fields! {
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i128(i128), serialize_u128(u128), serialize_f32(f32), serialize_f64(f64),
        serialize_bool(bool), serialize_char(char), serialize_str(&str), serialize_bytes(&[u8]),
        serialize_none(), serialize_unit(), serialize_unit_struct(Name),
        serialize_unit_variant(Name, u32, Name),
    }

    fn collect_str<T: ?Sized>(self, _: &T) -> Result<()> {
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<()> {
        value.serialize(self.inside(variant))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        Ok(self.inside(variant))
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self> {
        self.shape.may_omit_unnamed |= length.is_none();
        Ok(self)
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        Ok(self.inside(variant))
    }
}

macro_rules! arrays {
    ($($Trait:ident::$item:ident,)+) => {$(
        impl ser::$Trait for Walker<'_> {
            type Ok = ();
            type Error = Error;

            fn $item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.walk(self.path, value)
            }

            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )+};
}

arrays! {
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field,
}

macro_rules! structs {
    ($($Trait:ident),+) => {$(
        impl ser::$Trait for Walker<'_> {
            type Ok = ();
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<()> {
                let path = self.shape.field(self.path, name);
                self.walk(path, value)
            }

            fn skip_field(&mut self, name: Name) -> Result<()> {
                *self.shape.omitted.entry(self.path.child(name)).or_default() += 1;
                Ok(())
            }

            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )+};
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Walker<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.entry = match serde_json::to_value(key) {
            Ok(Value::String(name)) => self.shape.field(self.path, &name),
            // A number or a `bool`, which JSON puts in quotes.
            _ => self.shape.field(self.path, &serde_json::to_string(key)?),
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.walk(self.entry, value)
    }

    fn end(self) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    #[derive(Default, Serialize)]
    struct Inner {
        #[serde(skip_serializing_if = "Option::is_none")]
        inside: Option<u8>,
    }

    #[derive(Default, Serialize)]
    struct Outer {
        #[serde(skip_serializing_if = "Option::is_none")]
        beside: Option<u8>,
        #[serde(flatten)]
        inner: Inner,
    }

    /// If this fails, a flattened value no longer needs the stamp of its program.
    #[test]
    fn serde_names_no_field_that_it_leaves_out_in_or_beside_a_flatten() {
        let plain = super::Shape::of(&Inner::default()).unwrap();
        assert_eq!((plain.omitted.len(), plain.may_omit_unnamed), (1, false));
        let flattened = super::Shape::of(&Outer::default()).unwrap();
        assert_eq!((flattened.omitted.len(), flattened.may_omit_unnamed), (0, true));
    }
}
