//! Commands as RESP2 bytes.

/// Commands that are sent together, and answered in the same order.
#[derive(Default)]
pub(crate) struct Commands {
    bytes: Vec<u8>,
    count: usize,
}

impl Commands {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0 }
    }

    pub(crate) fn of(commands: &[&[&str]]) -> Self {
        let mut all = Self::default();
        for words in commands {
            all.push(words);
        }
        all
    }

    pub(crate) fn push(&mut self, words: &[impl AsRef<[u8]>]) {
        self.count += 1;
        self.header(b'*', words.len());
        for word in words {
            self.header(b'$', word.as_ref().len());
            self.bytes.extend_from_slice(word.as_ref());
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn header(&mut self, kind: u8, length: usize) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}
