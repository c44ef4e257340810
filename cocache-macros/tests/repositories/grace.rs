//! Grace never answers with what is known to be wrong.

use std::{collections::HashMap, io, time::Duration};

use renamed::{ErrorKind, cocache};
use tokio::time::sleep;

use crate::table::{Fault, Table, backend};

struct Rows(Table);

impl Rows {
    fn fetch_one(&self, id: u32) -> Result<u32, Fault> {
        self.0.read(id)?.ok_or(Fault::NoSuchRow)
    }
}

#[cocache(name = "row", value = u32, ttl = "1s", missing_ttl = "1s", grace = "1h")]
impl Rows {
    #[cache(get, key = id, not_found = *error == Fault::NoSuchRow, unless = *result == 0)]
    async fn borrowed(&self, id: u32) -> Result<u32, Fault> {
        self.fetch_one(id)
    }

    #[cache(get, key = id, not_found = *error == Fault::NoSuchRow, detached)]
    async fn detached(&self, id: u32) -> Result<u32, Fault> {
        self.fetch_one(id)
    }

    #[cache(get, key = id, not_found = *error == Fault::NoSuchRow, shared)]
    async fn shared(&self, id: u32) -> Result<u32, Fault> {
        self.fetch_one(id)
    }

    #[cache(get, key = id)]
    async fn with_io_error(&self, id: u32) -> io::Result<u32> {
        self.0.read(id).map_err(|_| io::ErrorKind::TimedOut)?.ok_or(io::ErrorKind::NotFound.into())
    }

    #[cache(get_many(id in ids), key = id)]
    async fn many(&self, ids: &[u32]) -> Result<HashMap<u32, u32>, Fault> {
        ids.iter()
            .filter_map(|id| Some(self.0.read(*id).transpose()?.map(|row| (*id, row))))
            .collect()
    }
}

/// The rows 1 to 4 are 10, the row 5 is missing, and all of those entries have expired.
async fn expired() -> (CachedRows, Table) {
    let (table, (backend, clock)) = (Table::default(), backend());
    table.state().rows.extend((1..=4).map(|id| (id, 10)));
    let rows = CachedRows::builder(Rows(table.clone())).backend(&backend).clock(clock);
    let rows = rows.build().await.unwrap();
    rows.many(&[1, 2, 3, 4, 5]).await.unwrap();
    sleep(Duration::from_secs(2)).await;
    (rows, table)
}

async fn each_form(rows: &CachedRows) -> [Option<u32>; 4] {
    let own =
        [rows.borrowed(1).await, rows.detached(2).await, rows.shared(3).await].map(Result::ok);
    [own[0], own[1], own[2], rows.with_io_error(4).await.ok()]
}

#[tokio::test(start_paused = true)]
async fn an_error_that_means_no_such_row_is_an_answer_and_any_other_is_not() {
    let (rows, table) = expired().await;
    table.state().fault = Some(Fault::LostReply);
    assert_eq!(each_form(&rows).await, [Some(10); 4]);

    sleep(Duration::from_secs(2)).await;
    table.state().fault = None;
    table.state().rows.clear();
    assert_eq!(each_form(&rows).await, [None; 4]);
    assert_eq!(rows.shared(3).await, Err(Fault::NoSuchRow));
    table.state().fault = Some(Fault::LostReply);
    assert_eq!(each_form(&rows).await, [None; 4]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_unless_keeps_out_ends_grace() {
    let (rows, table) = expired().await;
    table.state().rows.insert(1, 0);
    assert_eq!(rows.borrowed(1).await, Ok(0));
    table.state().fault = Some(Fault::LostReply);
    assert_eq!(rows.borrowed(1).await, Err(Fault::LostReply));
}

#[tokio::test(start_paused = true)]
async fn a_missing_that_has_expired_leaves_a_failing_read_its_error() {
    for form in 0..3 {
        let (rows, table) = expired().await;
        table.state().fault = Some(Fault::LostReply);
        let read = match form {
            0 => rows.borrowed(5).await,
            1 => rows.detached(5).await,
            _ => rows.shared(5).await,
        };
        assert_eq!(read, Err(Fault::LostReply));
    }
}

#[cocache(name = "unclear", value = u32)]
#[cache(get)]
async fn fetch_one(id: u32) -> Result<u32, Fault> {
    id.checked_sub(1).ok_or(Fault::NoSuchRow)
}

#[tokio::test]
async fn a_read_under_grace_has_to_say_which_errors_are_answers() {
    CachedFetchOne::builder().build().await.unwrap();
    let error = CachedFetchOne::builder().grace(Duration::from_secs(1)).build().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("`fetch_one`") && error.to_string().contains("not_found ="));
}
