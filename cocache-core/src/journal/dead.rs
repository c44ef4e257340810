//! Updates that the sink keeps refusing, or that cannot be read.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, Position, Replayed};

use super::{Journal, stream::Stream};

/// An update that was set aside, so that it does not block the others.
#[derive(Clone, Debug)]
pub struct DeadLetter<K, U> {
    stream: usize,
    position: Position,
    update: Option<(K, U)>,
    reason: String,
    in_doubt: bool,
}

impl<K, U> DeadLetter<K, U> {
    /// The key and the update, unless they cannot be decoded.
    pub fn update(&self) -> Option<&(K, U)> {
        self.update.as_ref()
    }

    /// The message of the sink's or the codec's error.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether the source may have this update all the same. That is so once the store has changed
    /// its server, since the new one may have missed a replay. Look at the source before you force one.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }
}

impl<K, V, U> Journal<K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    /// Up to `limit` dead letters, stream by stream and the oldest first. For the next page, pass the
    /// last one as `after`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn dead_letters(
        &self,
        after: Option<&DeadLetter<K, U>>,
        limit: usize,
    ) -> Result<Vec<DeadLetter<K, U>>, Error> {
        let (first, mut after) =
            after.map_or((0, Position::START), |last| (last.stream, last.position));
        let mut letters = Vec::new();
        for (number, stream) in self.0.flusher.streams.iter().enumerate().skip(first) {
            let entries = stream
                .ask(stream.store.dead_letters(std::mem::take(&mut after), limit - letters.len()))
                .await?;
            letters.extend(entries.into_iter().map(|entry| DeadLetter {
                stream: number,
                position: entry.position,
                update: entry.update.ok().map(Arc::unwrap_or_clone),
                reason: entry.reason.unwrap_or_default(),
                in_doubt: entry.in_doubt,
            }));
        }
        Ok(letters)
    }

    /// Moves a dead letter to the end of its stream, in one step. Returns whether it was still there.
    ///
    /// # Errors
    ///
    /// If the store fails, or the letter needs [`force_replay`](Self::force_replay): it is
    /// [in doubt](DeadLetter::is_in_doubt), or it could overwrite a newer value under
    /// [`latest`](Self::latest).
    pub async fn replay(&self, letter: &DeadLetter<K, U>) -> Result<bool, Error> {
        if self.0.flusher.merge.is_none() {
            let cause =
                "under `latest`, a replay could overwrite a newer value; use `force_replay`";
            return Err(self.0.flusher.error(ErrorKind::Config, cause));
        }
        self.move_back(letter, false).await
    }

    /// [`replay`](Self::replay), even if that overwrites a newer value or counts twice.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn force_replay(&self, letter: &DeadLetter<K, U>) -> Result<bool, Error> {
        self.move_back(letter, true).await
    }

    /// Drops a dead letter for good. Returns whether it was still there.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn discard(&self, letter: &DeadLetter<K, U>) -> Result<bool, Error> {
        let Some(stream) = self.stream_of(letter) else { return Ok(false) };
        stream.ask(stream.store.discard(letter.position)).await
    }

    async fn move_back(&self, letter: &DeadLetter<K, U>, force: bool) -> Result<bool, Error> {
        let Some(stream) = self.stream_of(letter) else { return Ok(false) };
        let replayed = stream.ask(stream.store.replay(letter.position, force)).await?;
        if replayed == Replayed::InDoubt {
            let cause = "the source may have this update already, and a replay would then count it \
                twice; look there, and use `force_replay` or `discard`";
            return Err(self.0.flusher.error(ErrorKind::Refused, cause));
        }
        Ok(replayed == Replayed::Done)
    }

    fn stream_of(&self, letter: &DeadLetter<K, U>) -> Option<&Stream<(K, U)>> {
        self.0.flusher.streams.get(letter.stream)
    }
}
