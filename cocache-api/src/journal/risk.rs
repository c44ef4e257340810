/// A way in which a store can lose the updates that wait in a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// It keeps no log on disk, so a restart loses what came after its last snapshot.
    OnRestart,
    /// When it is full, it may drop a whole stream to make room.
    OnEviction,
}

/// A setting of a store's server under which it can lose a journal's updates.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Risk {
    /// How they would be lost.
    pub loss: Loss,
    /// The setting and its effect, as a sentence.
    pub cause: String,
    /// What to change on the server, as an order: "set `appendonly yes`".
    pub remedy: String,
}

impl Risk {
    /// See the fields.
    pub fn new(loss: Loss, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { loss, cause: cause.into(), remedy: remedy.into() }
    }
}
