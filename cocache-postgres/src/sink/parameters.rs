//! Turns a key and an update into a statement's parameters.
//!
//! They are sent as text, which the server reads as whatever type the statement needs. So a `u64` fits a
//! `bigint` and an enum its label, and a value that does not fit is refused like any other bad row.

use bytes::BytesMut;
use cocache_core::BoxError;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_value::Value;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

/// Its text, or `None` for NULL.
#[derive(Debug)]
pub(super) struct Parameter(Option<String>);

/// The key's parts, and then the stream's name, for a statement with parameters of these `types`.
pub(super) fn of_key(
    key: &impl Serialize,
    stream: &str,
    types: &[Type],
) -> Result<Vec<Parameter>, BoxError> {
    let mut parts = key_parts(key)?;
    parts.push(to_raw_value(stream)?);
    fit(&parts, types)
}

/// The key's parts, and then the update's.
pub(super) fn of_update(
    key: &impl Serialize,
    update: &impl Serialize,
    types: &[Type],
) -> Result<Vec<Parameter>, BoxError> {
    let (mut parts, update) = (key_parts(key)?, to_json(update)?);
    match types.get(parts.len()..) {
        Some([only]) if is_json(only) => parts.push(update),
        // An update such as `()` says only that something has happened to the key.
        Some([]) if update.get() == "null" => {}
        _ => parts.extend(split(update)?),
    }
    fit(&parts, types)
}

/// JSON writes a NaN or an infinity as `null`, which must not become a NULL. A journal
/// under the default codec takes no such update. Beside a 128-bit number, none is found here.
fn to_json(value: &impl Serialize) -> Result<Box<RawValue>, BoxError> {
    let json = to_raw_value(value)?;
    if json.get().contains("null") && serde_value::to_value(value).is_ok_and(|it| !is_finite(&it)) {
        return Err("a float is not finite".into());
    }
    Ok(json)
}

fn is_finite(value: &Value) -> bool {
    match value {
        Value::F32(number) => number.is_finite(),
        Value::F64(number) => number.is_finite(),
        Value::Option(Some(inner)) | Value::Newtype(inner) => is_finite(inner),
        Value::Seq(items) => items.iter().all(is_finite),
        Value::Map(fields) => fields.values().all(is_finite),
        _ => true,
    }
}

fn key_parts<K: Serialize>(key: &K) -> Result<Vec<Box<RawValue>>, BoxError> {
    let json = to_json(key)?;
    // `()` has no part, where `None` is one.
    if size_of::<K>() == 0 && json.get() == "null" { Ok(Vec::new()) } else { split(json) }
}

/// The fields of a tuple or a struct. What has just one stays whole: it may be a list, or a variant whose
/// name would be lost.
fn split(json: Box<RawValue>) -> Result<Vec<Box<RawValue>>, BoxError> {
    let parts: Vec<_> = match json.get().as_bytes().first() {
        Some(b'[') => serde_json::from_str(json.get())?,
        Some(b'{') => {
            serde_json::from_str::<IndexMap<String, _>>(json.get())?.into_values().collect()
        }
        _ => Vec::new(),
    };
    Ok(if parts.len() > 1 { parts } else { vec![json] })
}

fn fit(parts: &[Box<RawValue>], types: &[Type]) -> Result<Vec<Parameter>, BoxError> {
    let (count, given) = (types.len(), parts.len());
    if count != given {
        return Err(format!(
            "the statement has {count} parameter(s), and there are {given} to fill them"
        )
        .into());
    }
    let text = |(part, kind): (&RawValue, &Type)| {
        match part.get().as_bytes().first() {
        Some(b'n') => Ok(None),
        Some(b'"') if !is_json(kind) => Ok(Some(serde_json::from_str(part.get())?)),
        Some(b'[' | b'{') if !is_json(kind) => Err(format!(
            "a list, a map, a variant with data or a struct of one field needs a `jsonb` parameter, and not `{kind}`"
        )
        .into()),
        _ => Ok(Some(part.get().to_owned())),
    }
    };
    parts.iter().map(|part| &**part).zip(types).map(|it| text(it).map(Parameter)).collect()
}

fn is_json(kind: &Type) -> bool {
    matches!(*kind, Type::JSON | Type::JSONB)
}

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
