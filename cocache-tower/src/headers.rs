//! Headers whose values are lists. They are read as bytes, since an item may not be ASCII.

use http::{HeaderMap, HeaderName, HeaderValue, header::CACHE_CONTROL};

/// The items of every `header`, without the white space around them.
pub(crate) fn items(
    headers: &HeaderMap,
    header: HeaderName,
    separator: u8,
) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(header).into_iter().map(HeaderValue::as_bytes);
    let items = lists.flat_map(move |list| list.split(move |byte| *byte == separator));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// The two parts of `name=value`. The second is empty for a bare name.
pub(crate) fn pair(item: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = item.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// The value of the first `Cache-Control` directive of this `name`.
pub(crate) fn directive<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h [u8]> {
    let mut directives = items(headers, CACHE_CONTROL, b',').map(pair);
    directives
        .find(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, value)| value)
}
