use redis::{Cmd, Pipeline, RedisWrite};

/// Commands that are sent together, and answered in the same order.
#[derive(Clone, Default)]
pub(crate) struct Commands {
    list: Vec<Cmd>,
    bytes: usize,
    /// Behind a proxy over shards, the hash slots whose notes are near the commands' keys.
    pub(crate) points: Vec<u16>,
}

impl Commands {
    pub(crate) fn with_capacity(commands: usize) -> Self {
        Self { list: Vec::with_capacity(commands), ..Self::default() }
    }

    pub(crate) fn of(commands: &[&[&str]]) -> Self {
        let mut all = Self::with_capacity(commands.len());
        for words in commands {
            all.push(words);
        }
        all
    }

    pub(crate) fn push(&mut self, words: &[impl AsRef<[u8]>]) {
        self.push_words(words.iter().map(AsRef::as_ref));
    }

    pub(crate) fn push_words<'w>(&mut self, words: impl Iterator<Item = &'w [u8]> + Clone) {
        let (count, bytes) =
            words.clone().fold((0, 0), |(count, bytes), word| (count + 1, bytes + word.len()));
        let mut command = Cmd::with_capacity(count, bytes);
        words.for_each(|word| command.write_arg(word));
        self.bytes += bytes;
        self.list.push(command);
    }

    pub(crate) fn append(&mut self, mut more: Self) {
        if self.list.is_empty() {
            *self = more;
        } else {
            self.bytes += more.bytes;
            self.list.append(&mut more.list);
            self.points.append(&mut more.points);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.list.len()
    }

    /// The length of all their words, which is a little less than they take on the wire.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The command, if there is just one.
    pub(super) fn into_one(mut self) -> Result<Cmd, Pipeline> {
        if let Some(only) = (self.list.len() == 1).then(|| self.list.pop()).flatten() {
            return Ok(only);
        }
        let mut pipeline = Pipeline::with_capacity(self.list.len());
        for command in self.list {
            pipeline.add_command(command);
        }
        Err(pipeline)
    }

    pub(super) fn one_by_one(self) -> impl Iterator<Item = Self> {
        self.list.into_iter().map(|command| Self { list: vec![command], ..Self::default() })
    }
}
