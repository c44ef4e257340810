//! An instance of the soak test that has every feature of today's release.

use cocache_core::{
    Caches, CachesConfig, CoherentCache, SharedCounter, TenantTagKind, cocache, fresh, transaction,
};
use cocache_postgres::{Follower, PostgresSink, Rule};
use cocache_redis::{Redis, RedisConfig};
use fleet::{
    database::{Reader, touch},
    protocol::{Key, Reply, Request, Table, Version, View, shelf_of},
    serve::{Arguments, Result, Service, serve},
    sink::ADD,
};
use tokio_postgres::{Client, Transaction};

const SHELF: TenantTagKind<i32, i32> = TenantTagKind::new("shelf");

struct Stock(Reader);

#[cocache(name = "stock", value = Version, tenant = org)]
impl Stock {
    #[cache(get, key = id)]
    async fn find(&self, org: i32, id: i32) -> Result<Option<Version>> {
        Ok(self.0.clone().row(Table::Stock, (org, id)).await?)
    }

    #[cache(get, key = id, skip(tx))]
    async fn find_in(&self, tx: &Transaction<'_>, org: i32, id: i32) -> Result<Option<Version>> {
        let query = "SELECT version FROM stock WHERE org = $1 AND id = $2";
        Ok(tx.query_opt(query, &[&org, &id]).await?.map(|row| row.get(0)))
    }

    #[cache(evict, key = id, tag = (SHELF, shelf_of(id)))]
    async fn save(&self, db: &Client, org: i32, id: i32) -> Result<Version> {
        Ok(touch(db, Table::Stock, (org, id)).await?)
    }

    #[cache(evict, key = id, tag = (SHELF, shelf_of(id)))]
    async fn save_in(&self, tx: &Transaction<'_>, org: i32, id: i32) -> Result<Version> {
        Ok(touch(tx.client(), Table::Stock, (org, id)).await?)
    }
}

struct Shelves(Reader);

#[cocache(name = "shelf", value = Vec<Version>, tenant = org)]
impl Shelves {
    #[cache(get, tag = (SHELF, shelf))]
    async fn find(&self, org: i32, shelf: i32) -> Result<Option<Vec<Version>>> {
        Ok(self.0.clone().shelf(org, shelf).await?)
    }
}

struct Prices(Reader);

#[cocache(name = "price", value = Version, tenant = org)]
impl Prices {
    #[cache(get)]
    async fn find(&self, org: i32, id: i32) -> Result<Option<Version>> {
        Ok(self.0.clone().row(Table::Price, (org, id)).await?)
    }
}

struct Rates(Reader);

#[cocache(name = "rate", value = Version, tenant = org, ttl = "2s", refresh_ahead = "500ms", grace = "1h")]
impl Rates {
    #[cache(get, detached)]
    async fn find(&self, org: i32, id: i32) -> Result<Option<Version>> {
        Ok(self.0.clone().row(Table::Rate, (org, id)).await?)
    }

    #[cache(put, key = id)]
    async fn save(&self, db: &Client, org: i32, id: i32) -> Result<Version> {
        Ok(touch(db, Table::Rate, (org, id)).await?)
    }
}

struct Roles(Reader);

#[cocache(name = "role", value = Version, tenant = org)]
impl Roles {
    #[cache(get, fresh)]
    async fn find(&self, org: i32, id: i32) -> Result<Option<Version>> {
        Ok(self.0.clone().row(Table::Role, (org, id)).await?)
    }

    #[cache(evict, key = id)]
    async fn save(&self, db: &Client, org: i32, id: i32) -> Result<Version> {
        Ok(touch(db, Table::Role, (org, id)).await?)
    }
}

struct Today {
    stock: CachedStock,
    shelves: CachedShelves,
    prices: CachedPrices,
    rates: CachedRates,
    roles: CachedRoles,
    pages: CoherentCache<Key, Vec<Version>>,
    quotes: CoherentCache<Key, Vec<Version>>,
    views: SharedCounter<i64>,
}

impl Today {
    async fn read(&self, view: View, key @ (org, id): Key) -> Result<Option<Vec<Version>>> {
        let row = match view {
            View::Row(Table::Stock) => self.stock.find(org, id).await?,
            View::Row(Table::Price) => self.prices.find(org, id).await?,
            View::Row(Table::Rate) => self.rates.find(org, id).await?,
            View::Row(Table::Role) => self.roles.find(org, id).await?,
            View::Shelf => return self.shelves.find(org, shelf_of(id)).await,
            View::Page => return self.page(key).await,
            View::Quote => return self.quote(key).await,
        };
        Ok(row.map(|version| vec![version]))
    }

    async fn page(&self, key @ (org, id): Key) -> Result<Option<Vec<Version>>> {
        let render = async || -> Result<_> {
            let (stock, price, shelf) = tokio::try_join!(
                self.stock.find(org, id),
                self.prices.find(org, id),
                self.shelves.find(org, shelf_of(id)),
            )?;
            Ok(shelf.map(|shelf| stock.into_iter().chain(price).chain(shelf).collect()))
        };
        let page = self.pages.get_with(&key, render).await.map_err(|error| error.flatten())?;
        Ok(page.as_deref().cloned())
    }

    async fn quote(&self, key @ (org, id): Key) -> Result<Option<Vec<Version>>> {
        let render = async || -> Result<_> {
            let (page, rate) = (self.page(key).await?, self.rates.find(org, id).await?);
            Ok(page.map(|page| page.into_iter().chain(rate).collect()))
        };
        let quote = self.quotes.get_with(&key, render).await.map_err(|error| error.flatten())?;
        Ok(quote.as_deref().cloned())
    }

    async fn write(&self, db: &Client, table: Table, key @ (org, id): Key) -> Result<Version> {
        match table {
            Table::Stock => self.stock.save(db, org, id).await,
            Table::Price => Ok(touch(db, table, key).await?),
            Table::Rate => self.rates.save(db, org, id).await,
            Table::Role => self.roles.save(db, org, id).await,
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
        for (org, id) in keys {
            versions.push(self.stock.save_in(&tx, org, id).await?);
        }
        if self.stock.find_in(&tx, keys[0].0, keys[0].1).await? != Some(versions[0]) {
            return Err("the transaction did not read its own write".into());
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

impl Service for Today {
    async fn answer(&self, db: &mut Client, request: Request) -> Result<Reply> {
        Ok(Reply::Versions(match request {
            Request::Read { view, key, in_fresh_scope } => {
                let read = self.read(view, key);
                if in_fresh_scope { fresh(read).await? } else { read.await? }.unwrap_or_default()
            }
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
    let (url, db) = (&arguments.postgres, Reader::connect(&arguments.postgres).await);
    let redis = Redis::connect(RedisConfig::cluster(arguments.redis_nodes.clone())).await?;
    let sink = PostgresSink::builder(url, ADD);
    let sink = sink.connect_counters("SELECT total FROM views WHERE id = $1").await?;

    let mut config = CachesConfig::default();
    // Small, so that the local tiers are full after the first minutes.
    config.defaults.local_max_size = Some(1000);
    config.max_concurrent_loads = Some(8);
    let build = async |caches: &Caches<Redis>| {
        let totals = CoherentCache::<i64, i64>::builder("views").build_in(caches).await?;
        let today = Today {
            stock: CachedStock::builder(Stock(db.clone())).build_in(caches).await?,
            shelves: CachedShelves::builder(Shelves(db.clone())).build_in(caches).await?,
            prices: CachedPrices::builder(Prices(db.clone())).build_in(caches).await?,
            rates: CachedRates::builder(Rates(db.clone())).build_in(caches).await?,
            roles: CachedRoles::builder(Roles(db)).wait_for_replicas(1).build_in(caches).await?,
            pages: CoherentCache::builder("page").build_in(caches).await?,
            quotes: CoherentCache::builder("quote").build_in(caches).await?,
            views: SharedCounter::builder(&totals).wait_for_replicas(1).start(caches, sink).await?,
        };
        let rule = Rule::key("price", "price", "{org}:{id}")?;
        Follower::builder(url).rule(rule).start(caches).await?;
        Ok(today)
    };
    let (_caches, today) = Caches::new(redis).start_with(config, build).await?;
    serve(arguments, today).await
}
