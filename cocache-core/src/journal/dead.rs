//! Updates that the sink keeps refusing, or that cannot be read.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind, Position};

use super::{Journal, stream::Stream};

/// An update that was set aside, so that it does not block the others.
#[derive(Clone, Debug)]
pub struct DeadLetter<K, U> {
    stream: usize,
    position: Position,
    update: Option<(K, U)>,
    reason: String,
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
            }));
        }
        Ok(letters)
    }

    /// Moves a dead letter to the end of its stream, in one step. Returns whether it was still there.
    ///
    /// # Errors
    ///
    /// If the store fails, or this is a journal of the [`latest`](Self::latest) updates: the letter
    /// could overwrite a newer value, so it needs [`force_replay`](Self::force_replay).
    pub async fn replay(&self, letter: &DeadLetter<K, U>) -> Result<bool, Error> {
        if self.0.flusher.merge.is_none() {
            let cause =
                "under `latest`, a replay could overwrite a newer value; use `force_replay`";
            return Err(self.0.flusher.error(ErrorKind::Config, cause));
        }
        self.force_replay(letter).await
    }

    /// [`replay`](Self::replay), even if that overwrites a newer value.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn force_replay(&self, letter: &DeadLetter<K, U>) -> Result<bool, Error> {
        let Some(stream) = self.stream_of(letter) else { return Ok(false) };
        stream.ask(stream.store.replay(letter.position)).await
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

    fn stream_of(&self, letter: &DeadLetter<K, U>) -> Option<&Stream<(K, U)>> {
        self.0.flusher.streams.get(letter.stream)
    }
}
