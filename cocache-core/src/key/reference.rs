/// A key without its cache's prefix, in the form that is quickest to look up.
///
/// Events and storage keys have only a key's text. So a key is a number exactly if its text is one,
/// whatever its type: the string `"7"` is the number 7, and `"07"` is text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRef<'a> {
    /// Its text is this number in decimal, with no sign and no zero in front.
    Number(u64),
    /// Any other text.
    Text(&'a str),
}

impl<'a> KeyRef<'a> {
    #[inline]
    pub(crate) fn of_text(text: &'a str) -> Self {
        match text.as_bytes() {
            [b'1'..=b'9', ..] | [b'0'] => text.parse().map_or(Self::Text(text), Self::Number),
            _ => Self::Text(text),
        }
    }

    #[inline]
    pub(crate) fn number(self) -> Option<u64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    #[inline]
    pub(crate) fn with_text<R>(self, work: impl FnOnce(&str) -> R) -> R {
        match self {
            Self::Number(number) => work(itoa::Buffer::new().format(number)),
            Self::Text(text) => work(text),
        }
    }
}
