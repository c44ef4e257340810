//! The transaction scope with sqlx, under each isolation level.

use std::future::pending;

use cocache_core::transaction;
use repositories::with_sqlx::{Account, AccountId, Accounts, transfer};
use sqlx::{PgTransaction, Result};
use testbed::{Proxy, Traffic, eventually};
use tokio::sync::oneshot;

use crate::{Bank, all, instance};

const ONE: AccountId = AccountId(1);
const TWO: AccountId = AccountId(2);

#[derive(Clone, Copy, PartialEq)]
enum Isolation {
    ReadCommitted,
    RepeatableRead,
}

impl Isolation {
    async fn begin(self, bank: &Bank) -> Result<PgTransaction<'static>> {
        let begin = match self {
            Self::ReadCommitted => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Self::RepeatableRead => "BEGIN ISOLATION LEVEL REPEATABLE READ",
        };
        bank.pool.begin_with(begin).await
    }
}

macro_rules! under_both_levels {
    ($($case:ident),+) => {$(
        mod $case {
            #[tokio::test]
            async fn read_committed() {
                super::$case(super::Isolation::ReadCommitted).await;
            }

            #[tokio::test]
            async fn repeatable_read() {
                super::$case(super::Isolation::RepeatableRead).await;
            }
        }
    )+};
}

under_both_levels!(
    a_rollback_never_shows_and_a_commit_always_does,
    an_old_snapshot_is_not_cached,
    a_writer_that_dies_after_its_commit_leaves_nothing_stale
);

async fn a_rollback_never_shows_and_a_commit_always_does(isolation: Isolation) {
    let bank = Bank::open().await;
    let writer = instance(&bank.redis.url()).await;
    for (commits, balances) in [(false, [100, 100]), (true, [70, 130])] {
        let scope = transaction(async {
            let mut tx = isolation.begin(&bank).await?;
            writer.add(&mut tx, ONE, -30).await?;
            writer.add(&mut tx, TWO, 30).await?;
            let own = [
                writer.find(&mut *tx, ONE).await?.unwrap(),
                writer.find_many(&mut *tx, &[ONE]).await?.remove(0),
                writer.of_team(&mut *tx, 7).await?.remove(0),
            ];
            assert_eq!(own.map(|account| account.balance), [70; 3]);
            assert_eq!(
                [bank.view(&writer).await, bank.view(&bank.peer).await],
                [all([100, 100]), all([100, 100])]
            );
            if commits { tx.commit().await } else { tx.rollback().await }?;
            assert_eq!(
                bank.view(&writer).await,
                all(balances),
                "nothing was cached behind the fences"
            );
            Result::<()>::Ok(())
        });
        scope.await.unwrap();
        bank.peer_caches(balances).await;
    }
}

async fn an_old_snapshot_is_not_cached(isolation: Isolation) {
    let bank = Bank::open().await;
    let (reader, (begun, changed)) =
        (instance(&bank.redis.url()).await, (oneshot::channel(), oneshot::channel()));
    let read = transaction(async {
        let mut tx = isolation.begin(&bank).await?;
        reader.count(&mut *tx).await?;
        begun.0.send(()).unwrap();
        changed.1.await.unwrap();
        reader.find(&mut *tx, ONE).await
    });
    let write = async {
        begun.1.await.unwrap();
        assert!(transfer(&bank.peer, &bank.pool, (ONE, TWO), 30).await.unwrap());
        changed.0.send(()).unwrap();
    };
    let seen = tokio::join!(read, write).0.unwrap().unwrap().balance;
    assert_eq!(seen, if isolation == Isolation::RepeatableRead { 100 } else { 70 });
    assert_eq!(
        [bank.view(&reader).await, bank.view(&bank.peer).await],
        [all([70, 130]), all([70, 130])]
    );
}

async fn a_writer_that_dies_after_its_commit_leaves_nothing_stale(isolation: Isolation) {
    let bank = Bank::open().await;
    let network = Proxy::start(&bank.redis).await;
    let (writer, (committed, has_committed)) = (instance(&network.url()).await, oneshot::channel());
    let scope = transaction(async {
        let mut tx = isolation.begin(&bank).await?;
        writer.add(&mut tx, ONE, -30).await?;
        // The last chance for the old row to be cached.
        assert_eq!(bank.view(&bank.peer).await, all([100, 100]));
        network.black_hole(Traffic::All);
        tx.commit().await?;
        committed.send(()).unwrap();
        pending::<Result<()>>().await
    });
    tokio::select! {
        ended = scope => panic!("{ended:?}"),
        _ = has_committed => {}
    }
    bank.peer_caches([70, 100]).await;
}

#[tokio::test]
async fn racing_transfers_keep_every_view_right() {
    let bank = Bank::open().await;
    let writer = instance(&bank.redis.url()).await;
    // Every other one is refused, and rolled back.
    let transfers = async |accounts| {
        for amount in [1, 1000].repeat(20) {
            assert_eq!(
                transfer(accounts, &bank.pool, (ONE, TWO), amount).await.unwrap(),
                amount == 1
            );
        }
    };
    let reads = async |accounts| {
        for _ in 0..60 {
            let view = bank.view(accounts).await;
            assert!(view.iter().flatten().all(|balance| (60..=140).contains(balance)), "{view:?}");
        }
    };
    tokio::join!(transfers(&writer), transfers(&bank.peer), reads(&writer), reads(&bank.peer));
    bank.peer_caches([60, 140]).await;
}

#[tokio::test]
async fn an_insert_and_a_truncate_reach_every_cache() {
    let bank = Bank::open().await;
    let (writer, new) =
        (instance(&bank.redis.url()).await, Account { id: AccountId(3), team_id: 8, balance: 5 });
    let shown = async || {
        let (peer, pool) = (&bank.peer, &bank.pool);
        let found = peer.find(pool, new.id).await.unwrap().is_some();
        (found, peer.of_team(pool, 8).await.unwrap().len(), peer.count(pool).await.unwrap())
    };
    assert_eq!(shown().await, (false, 0, 2));
    let open = transaction(async {
        let mut tx = bank.pool.begin().await?;
        writer.open(&mut tx, &new).await?;
        tx.commit().await
    });
    open.await.unwrap();
    eventually("the peer shows the account", async || shown().await == (true, 1, 3)).await;
    writer.close_all(&bank.pool).await.unwrap();
    eventually("the peer shows none", async || shown().await == (false, 0, 0)).await;
    writer.close().await.unwrap();
}
