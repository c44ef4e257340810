//! Takes replies apart.

pub(crate) use redis::Value as Reply;

/// The text of a reply that is a string.
pub(crate) fn text(reply: &Reply) -> Option<&str> {
    match reply {
        Reply::BulkString(bytes) => str::from_utf8(bytes).ok(),
        Reply::SimpleString(text) | Reply::VerbatimString { text, .. } => Some(text),
        _ => None,
    }
}

/// A number, or the like, that came as a string.
pub(crate) fn parsed<T: std::str::FromStr>(reply: &Reply) -> Option<T> {
    text(reply)?.parse().ok()
}

/// The value of `name` in a reply that lists names and values in turn.
pub(crate) fn field<'r>(reply: &'r Reply, name: &str) -> Option<&'r Reply> {
    let Reply::Array(fields) = reply else { return None };
    fields.chunks_exact(2).find(|pair| text(&pair[0]) == Some(name)).map(|pair| &pair[1])
}

/// A script's reply as its first word and the rest.
pub(crate) fn outcome(reply: &Reply) -> Option<(&str, &[Reply])> {
    let Reply::Array(parts) = reply else { return None };
    let (word, details) = parts.split_first()?;
    Some((text(word)?, details))
}
