//! The queries of the soak test's instances.

use std::{sync::Arc, time::Duration};

use tokio_postgres::{Client, Error, NoTls, types::Type};

use crate::protocol::{Key, Table, Version, ids_on};

pub async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// A connection that all loads of an instance share.
#[derive(Clone)]
pub struct Reader(Arc<Client>);

impl Reader {
    pub async fn connect(url: &str) -> Self {
        Self(Arc::new(connect(url).await))
    }

    pub async fn row(self, table: Table, (org, id): Key) -> Result<Option<Version>, Error> {
        Ok(self.versions(table, org, id, id + 1).await?.pop())
    }

    pub async fn shelf(self, org: i32, shelf: i32) -> Result<Option<Vec<Version>>, Error> {
        let ids = ids_on(shelf);
        let versions = self.versions(Table::Stock, org, ids.start, ids.end).await?;
        Ok(Some(versions).filter(|versions| !versions.is_empty()))
    }

    async fn versions(
        &self,
        table: Table,
        org: i32,
        from: i32,
        to: i32,
    ) -> Result<Vec<Version>, Error> {
        let query = format!("SELECT load_{}($1, $2, $3)", table.name());
        let parameters =
            [(&org as _, Type::INT4), (&from as _, Type::INT4), (&to as _, Type::INT4)];
        let rows = self.0.query_typed(&query, &parameters).await?;
        linger().await;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}

/// Gives a row a new version, which a trigger picks.
pub async fn touch(db: &Client, table: Table, (org, id): Key) -> Result<Version, Error> {
    let update = format!(
        "UPDATE {} SET version = 0 WHERE org = $1 AND id = $2 RETURNING version",
        table.name()
    );
    let rows = db.query_typed(&update, &[(&org, Type::INT4), (&id, Type::INT4)]).await?;
    linger().await;
    Ok(rows[0].get(0))
}

/// Widens the gap between a statement and what the cache does next, where races and kills do harm.
async fn linger() {
    if fastrand::u8(..4) == 0 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..20))).await;
    }
}
