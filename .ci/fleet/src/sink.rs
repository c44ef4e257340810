//! The counter's sink from the last release's manual, for each release.

/// Adds `$2` views to the row `$1`.
pub const ADD: &str =
    "INSERT INTO views VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET total = views.total + $2";

macro_rules! sink {
    ($name:ident, $core:ident) => {
        pub mod $name {
            use tokio::sync::Mutex;
            use $core::{Batch, BoxError, CounterSource, Position, Sink, SinkError};

            pub struct Views(Mutex<tokio_postgres::Client>);

            impl Sink<i64, i64> for Views {
                async fn position(&self, stream: &str) -> Result<Option<Position>, BoxError> {
                    Ok(Some(self.total(&0, stream).await?.1))
                }

                async fn write(&self, batch: Batch<i64, i64>) -> Result<(), SinkError> {
                    let mut client = self.0.lock().await;
                    let tx = client.transaction().await?;
                    let advance = "INSERT INTO journal_positions VALUES ($1, $3)
                        ON CONFLICT (stream) DO UPDATE SET reached = $3 WHERE journal_positions.reached = $2";
                    if tx.execute(advance, &[&batch.stream, &batch.from.to_string(), &batch.to.to_string()]).await? == 0 {
                        return Err(SinkError::moved());
                    }
                    for (id, views) in batch.updates {
                        tx.execute(super::ADD, &[&id, &views]).await.map_err(SinkError::refused)?;
                    }
                    Ok(tx.commit().await?)
                }
            }

            impl CounterSource<i64> for Views {
                async fn total(&self, id: &i64, stream: &str) -> Result<(i64, Position), BoxError> {
                    let both = "SELECT (SELECT total FROM views WHERE id = $1), (SELECT reached FROM journal_positions WHERE stream = $2)";
                    let row = self.0.lock().await.query_one(both, &[id, &stream]).await?;
                    let (total, reached): (Option<i64>, Option<&str>) = (row.get(0), row.get(1));
                    Ok((total.unwrap_or(0), reached.map_or(Ok(Position::START), str::parse)?))
                }
            }

            pub async fn sink(url: &str) -> Views {
                Views(Mutex::new(crate::database::connect(url).await))
            }
        }
    };
}

sink!(old, before_core);
sink!(new, cocache_core);
