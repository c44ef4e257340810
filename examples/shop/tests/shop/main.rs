//! Real shop processes, over HTTP, on real databases.

mod batches;
mod catalog;
mod fleet;
mod fresh;
mod kills;
mod page;
mod process;
mod routes;
mod transactions;
mod views;

use sqlx::AnyPool;
use tempfile::TempDir;
use testbed::Postgres;

/// A database that lasts as long as this does.
enum Database {
    Sqlite(TempDir),
    Postgres(Postgres),
}

impl Database {
    fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    fn postgres() -> Self {
        Self::Postgres(Postgres::start())
    }

    fn url(&self) -> String {
        match self {
            Self::Sqlite(dir) => format!("sqlite://{}/shop.db", dir.path().display()),
            Self::Postgres(server) => server.url(),
        }
    }

    async fn connect(&self) -> AnyPool {
        sqlx::any::install_default_drivers();
        let create = if matches!(self, Self::Sqlite(_)) { "?mode=rwc" } else { "" };
        AnyPool::connect(&(self.url() + create)).await.unwrap()
    }
}

/// Makes a module that runs the case of that name on each database.
macro_rules! on_both_databases {
    ($case:ident) => {
        mod $case {
            #[tokio::test]
            async fn sqlite() {
                super::$case(&crate::Database::sqlite()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$case(&crate::Database::postgres()).await;
            }
        }
    };
}
use on_both_databases;
