//! An instance of the soak test on the last release, which has no fresh reads and no derived values.

use std::time::Duration;

use before_core::{CoherentCache, SharedCounter, Tag, Tags, transaction};
use before_redis::{Redis, RedisConfig};
use fleet::{
    database::{Reader, touch},
    protocol::{Key, Reply, Request, Table, Version, View, shelf_of},
    serve::{Arguments, Result, Service, serve},
    sink::old::sink,
};
use tokio_postgres::Client;

struct Released {
    tags: Tags,
    stock: CoherentCache<Key, Version>,
    shelves: CoherentCache<Key, Vec<Version>>,
    prices: CoherentCache<Key, Version>,
    rates: CoherentCache<Key, Version>,
    views: SharedCounter<i64>,
}

impl Released {
    async fn read(&self, view: View, key: Key) -> Result<Vec<Version>> {
        let rows = match view {
            View::Row(Table::Stock) => &self.stock,
            View::Row(Table::Price) => &self.prices,
            View::Row(Table::Rate) => &self.rates,
            View::Shelf => {
                let shelf = self.shelves.get(&(key.0, shelf_of(key.1))).await?;
                return Ok(shelf.as_deref().cloned().unwrap_or_default());
            }
            _ => return Err(format!("the last release has no {view:?}").into()),
        };
        Ok(rows.get(&key).await?.as_deref().into_iter().copied().collect())
    }

    async fn write(&self, db: &Client, table: Table, key: Key) -> Result<Version> {
        let write = touch(db, table, key);
        match table {
            Table::Stock => {
                let tag = Tag::new("shelf", (key.0, shelf_of(key.1)));
                Ok(self.tags.update([tag], self.stock.update(&key, write)).await?)
            }
            Table::Price => Ok(write.await?),
            Table::Rate => Ok(self.rates.write_through(&key, write).await?),
            Table::Role => Err("the last release cannot require a fence".into()),
        }
    }

    async fn transact(
        &self,
        db: &mut Client,
        keys: [Key; 2],
        commit: bool,
    ) -> Result<Vec<Version>> {
        let tx = db.transaction().await?;
        let mut versions = Vec::new();
        for key in keys {
            versions.push(self.write(tx.client(), Table::Stock, key).await?);
        }
        if commit {
            tx.commit().await?;
        } else {
            tx.rollback().await?;
            versions.clear();
        }
        Ok(versions)
    }
}

impl Service for Released {
    async fn answer(&self, db: &mut Client, request: Request) -> Result<Reply> {
        Ok(Reply::Versions(match request {
            Request::Read { view, key, .. } => self.read(view, key).await?,
            Request::Write { table, key } => vec![self.write(db, table, key).await?],
            Request::Transact { keys, commit } => {
                transaction(self.transact(db, keys, commit)).await?
            }
            Request::Count(id) => {
                return Ok(match self.views.add(&id, 1).await {
                    Ok(total) => Reply::Total(total),
                    Err(error) if error.may_have_been_applied() => return Err(error.into()),
                    Err(error) => Reply::Refused(error.to_string()),
                });
            }
            Request::Flush => self.views.flush().await.map(|()| Vec::new())?,
        }))
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Arguments::read();
    let db = Reader::connect(&arguments.postgres).await;
    let redis = Redis::connect(RedisConfig::cluster(arguments.redis_nodes.clone())).await?;
    let tags = Tags::new(&redis).await?;
    let rows = |table: Table| {
        let db = db.clone();
        let builder = CoherentCache::<Key, Version>::builder(table.name()).backend(&redis);
        builder.source(move |key| db.clone().row(table, key))
    };
    let rates = rows(Table::Rate).ttl(Duration::from_secs(2)).grace(Duration::from_secs(3600));
    let reader = db.clone();
    let shelves = CoherentCache::<Key, Vec<Version>>::builder("shelf")
        .backend(&redis)
        .tags(&tags)
        .key_tags(|key| [Tag::new("shelf", key)])
        .source(move |(org, shelf)| reader.clone().shelf(org, shelf));
    let totals = CoherentCache::<i64, i64>::builder("views").backend(&redis).build().await?;
    let views = SharedCounter::builder(&totals).wait_for_replicas(1);
    let released = Released {
        stock: rows(Table::Stock).build().await?,
        shelves: shelves.build().await?,
        prices: rows(Table::Price).build().await?,
        rates: rates.refresh_ahead(Duration::from_millis(500)).build().await?,
        views: views.start(&redis, sink(&arguments.postgres).await).await?,
        tags,
    };
    serve(arguments, released).await
}
