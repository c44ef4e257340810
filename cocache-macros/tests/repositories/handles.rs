//! Transactions that are handed to a method outside a scope, with nothing declared.

use std::{collections::BTreeMap, time::Duration};

use renamed::cocache;
use tokio::time::sleep;

use crate::table::{Table, backend};

/// A snapshot of the rows, with its own changes.
struct Transaction(BTreeMap<u32, u32>);

/// A snapshot too, but its type does not say so.
struct Connection(BTreeMap<u32, u32>);

/// As `SeaORM`'s, it is lent immutably whether it is a pool or a transaction.
trait Source: Sync {
    fn select(&self, id: u32) -> Option<u32>;
}

impl Source for Table {
    fn select(&self, id: u32) -> Option<u32> {
        self.read(id).unwrap()
    }
}

impl Source for Transaction {
    fn select(&self, id: u32) -> Option<u32> {
        self.0.get(&id).copied()
    }
}

type Unit = Transaction;

struct Stock;

#[cocache(name = "stock", value = u32)]
impl Stock {
    #[cache(get, key = id, skip(db))]
    async fn find(db: &impl Source, id: u32) -> Option<u32> {
        db.select(id)
    }

    #[cache(get_many(id in ids), key = id, skip(db))]
    async fn find_many(db: &impl Source, ids: &[u32]) -> std::collections::HashMap<u32, u32> {
        ids.iter().filter_map(|id| Some((*id, db.select(*id)?))).collect()
    }

    #[cache(get, key = id, skip(conn), in_transaction = conn.0.contains_key(&0))]
    async fn find_on(conn: &mut Connection, id: u32) -> Option<u32> {
        conn.0.get(&id).copied()
    }

    #[cache(put, key = id)]
    async fn set_in(unit: &mut Unit, id: u32, level: u32) -> Option<u32> {
        unit.0.insert(id, level);
        Some(level)
    }

    #[cache(put, key = id)]
    async fn set_on(conn: &mut Connection, id: u32, level: u32) -> Option<u32> {
        conn.0.insert(id, level);
        Some(level)
    }
}

async fn instances() -> (CachedStock, CachedStock, Table) {
    let (table, (backend, clock)) = (Table::default(), backend());
    table.state().rows.insert(1, 10);
    let build = || CachedStock::builder(Stock).backend(&backend).clock(clock).build();
    (build().await.unwrap(), build().await.unwrap(), table)
}

#[tokio::test(start_paused = true)]
async fn a_write_on_a_transaction_leaves_nothing_stale() {
    let (writer, peer, table) = instances().await;
    let mut tx = Transaction(table.state().rows.clone());
    writer.set_in(&mut tx, 1, 20).await;
    sleep(Duration::from_secs(9)).await;
    assert_eq!(peer.find(&table, 1).await, Some(10));
    table.state().rows = tx.0;
    assert_eq!((peer.find(&table, 1).await, writer.cache().stats().unscoped_calls), (Some(20), 1));
}

#[tokio::test(start_paused = true)]
async fn a_write_on_a_connection_is_stale_for_at_most_the_life_of_a_fence() {
    for closes in [false, true] {
        let (writer, peer, table) = instances().await;
        let mut connection = Connection(table.state().rows.clone());
        writer.set_on(&mut connection, 1, 20).await;
        assert_eq!((peer.find(&table, 1).await, peer.cache().stats().local_size), (Some(10), 1));
        if closes {
            writer.cache().close().await.unwrap();
        }
        sleep(Duration::from_secs(9)).await;
        peer.find(&table, 1).await;
        table.state().rows = connection.0;
        sleep(Duration::from_millis(1001)).await;
        assert_eq!(peer.find(&table, 1).await, Some(20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_transaction_on_a_connection_is_stale_for_no_longer_than_it_lasted() {
    let (writer, peer, table) = instances().await;
    let mut connection = Connection(table.state().rows.clone());
    writer.set_on(&mut connection, 1, 20).await;
    sleep(Duration::from_secs(25)).await;
    assert_eq!(peer.find(&table, 1).await, Some(10));
    table.state().rows = connection.0;
    sleep(Duration::from_secs(25)).await;
    assert_eq!(peer.find(&table, 1).await, Some(20));
}

#[tokio::test(start_paused = true)]
async fn a_read_on_a_transaction_caches_nothing() {
    let (reader, peer, table) = instances().await;
    let old = Transaction([(1, 5)].into());
    assert_eq!((reader.find(&old, 1).await, reader.find_many(&old, &[1]).await[&1]), (Some(5), 5));
    assert_eq!(reader.find_on(&mut Connection([(0, 0), (1, 5)].into()), 1).await, Some(5));
    assert_eq!([reader.find(&table, 1).await, peer.find(&table, 1).await], [Some(10); 2]);
    assert_eq!(reader.find(&old, 1).await, Some(5), "nor is it answered from the cache");

    assert_eq!(reader.find_on(&mut Connection([(2, 6)].into()), 2).await, Some(6));
    assert_eq!(peer.find(&table, 2).await, Some(6), "outside a transaction it is cached");
}
