//! Batch reads that return a `Vec` of rows, and that use up an argument.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use renamed::{MemoryBackend, cocache};
use tokio::time::sleep;

#[derive(Clone, Debug, PartialEq)]
struct Row {
    id: u32,
}

/// The ids of each query.
#[derive(Default)]
struct Connection(Vec<Vec<u32>>);

impl Connection {
    /// 3 has two rows, and 4 has none.
    fn select(&mut self, ids: &[u32]) -> Vec<Row> {
        self.0.push(ids.to_vec());
        [1, 2, 3, 3, 5].into_iter().filter(|id| ids.contains(id)).map(|id| Row { id }).collect()
    }
}

#[derive(Default)]
struct Table(Mutex<Connection>);

#[cocache(name = "row", value = Row)]
impl Table {
    #[cache(get)]
    async fn slowly(&self, id: u32) -> Result<Option<Row>, ()> {
        sleep(Duration::from_millis(100)).await;
        if id == 1 { Err(()) } else { Ok(Some(Row { id })) }
    }

    #[cache(get_many(id in ids), key = id, by = result.id)]
    async fn list(&self, ids: &[u32]) -> Result<Vec<Row>, ()> {
        Ok(self.0.lock().unwrap().select(ids))
    }

    #[cache(get_many(id in ids), key = id, by = result.id, detached)]
    async fn shared(&self, ids: Vec<u32>) -> Vec<Arc<Row>> {
        self.0.lock().unwrap().select(&ids).into_iter().map(Arc::new).collect()
    }

    #[cache(get_many(id in ids), key = id, by = result.id, skip(connection), in_transaction = false)]
    async fn list_on(connection: &mut Connection, ids: &[u32]) -> Vec<Row> {
        connection.select(ids)
    }
}

fn ids(rows: Vec<Row>) -> Vec<u32> {
    rows.into_iter().map(|row| row.id).collect()
}

#[tokio::test]
async fn rows_come_once_each_in_the_order_asked() {
    let table = CachedTable::builder(Table::default()).build().await.unwrap();
    assert_eq!(ids(table.list(&[2, 4, 1, 2]).await.unwrap()), [2, 1]);
    assert_eq!(table.shared(vec![5, 4, 1]).await, [5, 1].map(|id| Arc::new(Row { id })));
    assert!(table.list(&[]).await.unwrap().is_empty());
    assert_eq!(table.inner().0.lock().unwrap().0, [vec![2, 4, 1], vec![5]]);
}

#[tokio::test]
async fn an_id_with_several_rows_keeps_them_all_and_is_not_cached() {
    let table = CachedTable::builder(Table::default()).build().await.unwrap();
    for _ in 0..2 {
        assert_eq!(ids(table.list(&[3, 1]).await.unwrap()), [1, 3, 3]);
    }
    assert_eq!(table.inner().0.lock().unwrap().0, [vec![3, 1], vec![3]]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_uses_up_its_connection_makes_one_query_whoever_else_is_loading() {
    let backend = MemoryBackend::new();
    let build = || CachedTable::builder(Table::default()).backend(&backend).build();
    let (table, peer, mut connection) =
        (build().await.unwrap(), build().await.unwrap(), Connection::default());
    let batch = async {
        sleep(Duration::from_millis(10)).await;
        table.list_on(&mut connection, &[1, 2, 5]).await
    };
    let (failed, _, rows) = tokio::join!(table.slowly(1), peer.slowly(2), batch);
    assert_eq!((failed, ids(rows), connection.0.len()), (Err(()), vec![1, 2, 5], 1));
    assert_eq!((ids(table.list_on(&mut connection, &[5]).await), connection.0.len()), (vec![5], 1));
}
