//! Parameters, errors and the set-up.

use cocache_core::{Batch, CounterSource, ErrorKind, Position, Sink, SinkError};
use cocache_postgres::PostgresSink;
use serde::Serialize;
use testbed::{Postgres, Proxy};

use crate::{ADD, TOTAL, VIEWS, counters};

async fn sink(postgres: &Postgres, statement: &str) -> PostgresSink {
    PostgresSink::builder(postgres.url(), statement).connect().await.unwrap()
}

/// As the first batch of a stream of its own.
async fn write<K, U>(sink: &impl Sink<K, U>, rows: Vec<(K, U)>) -> Result<(), SinkError> {
    sink.write(Batch::new(
        fastrand::u64(..).to_string(),
        Position::START,
        Position::new(1, 2),
        rows,
    ))
    .await
}

#[tokio::test]
async fn keys_and_updates_fill_the_parameters_part_by_part() {
    #[derive(Serialize)]
    struct Place {
        zone: &'static str,
        altitude: Option<f64>,
    }
    let postgres = Postgres::start();
    postgres.psql("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (a text, b numeric, c text, d float8, e jsonb, f mood)");
    let nasty = "it's \"a\"; --\\\n\u{e9}";

    let spread = sink(&postgres, "INSERT INTO t (a, b, c, d) VALUES ($1, $2, $3, $4)").await;
    write(&spread, vec![((nasty, u128::MAX), Place { zone: "Oslo", altitude: None })])
        .await
        .unwrap();
    let whole = sink(&postgres, "INSERT INTO t (f, e) VALUES ($1, $2)").await;
    write(&whole, vec![("ok", Place { zone: "Bod\u{f8}", altitude: Some(0.5) })]).await.unwrap();
    write(&whole, vec![(None::<&str>, "text")]).await.unwrap();
    write(&sink(&postgres, "INSERT INTO t (b) VALUES ($1)").await, vec![((), 7)]).await.unwrap();
    write(&sink(&postgres, "INSERT INTO t (b) VALUES ($1)").await, vec![(8, ())]).await.unwrap();
    assert_eq!(
        postgres.psql("TABLE t"),
        format!(
            "{nasty}|{}|Oslo|||\n||||{{\"zone\": \"Bod\u{f8}\", \"altitude\": 0.5}}|ok\n||||\"text\"|\n|7||||\n|8||||",
            u128::MAX
        )
    );

    // What does not fit is refused, and never stored as something else.
    let error = write(&spread, vec![(1, 2)]).await.unwrap_err();
    assert!(error.is_refused() && error.to_string().contains("has 4 parameter(s)"), "{error}");
    for altitude in [f64::NAN, f64::INFINITY].map(Some) {
        let error =
            write(&whole, vec![("ok", Place { zone: "Oslo", altitude })]).await.unwrap_err();
        assert!(error.is_refused() && error.to_string().contains("not finite"), "{error}");
    }
    let pair = sink(&postgres, "INSERT INTO t (b, a) VALUES ($1, $2)").await;
    let outcomes =
        [write(&pair, vec![(1, Ok::<u8, u8>(5))]).await, write(&pair, vec![(1, vec!["a"])]).await];
    for error in outcomes.map(Result::unwrap_err) {
        assert!(error.is_refused() && error.to_string().contains("needs a `jsonb`"), "{error}");
    }
}

#[tokio::test]
async fn a_dry_run_leaves_rows_alone_that_are_only_valid_together() {
    let postgres = Postgres::start();
    postgres.psql(
        "CREATE TABLE ranks (id int, rank int UNIQUE DEFERRABLE INITIALLY DEFERRED CHECK (rank > 0));
        INSERT INTO ranks VALUES (1, 1), (2, 2), (3, 3)",
    );
    let sink = sink(&postgres, "UPDATE ranks SET rank = $2 WHERE id = $1").await;
    let refusals = sink.dry_run(vec![(1, 2), (2, 1), (3, -1)]).await.unwrap();
    assert_eq!(refusals.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [2]);
}

#[tokio::test]
async fn writes_that_are_given_up_behind_a_lock_leave_no_more_processes_than_the_sink_may_have() {
    let views = <crate::Views as cocache_tck::SinkFixture>::start().await;
    let builder = PostgresSink::builder(views.postgres.url() + "?application_name=stuck", ADD);
    let sink = builder.max_connections(2).connect().await.unwrap();
    views.client.batch_execute("BEGIN; LOCK views").await.unwrap();
    let waiting = || {
        views.postgres.psql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'stuck' AND wait_event_type = 'Lock'")
    };
    for expected in ["1", "2", "2", "2"] {
        let is_waiting = async {
            testbed::eventually("it waits", async || waiting() == expected).await;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        };
        tokio::select! {
            written = write(&sink, vec![(1, 1)]) => panic!("{written:?}"),
            () = is_waiting => assert_eq!(waiting(), expected),
        }
    }
    views.client.batch_execute("COMMIT").await.unwrap();
    write(&sink, vec![(1, 10)]).await.unwrap();
    assert_eq!(views.postgres.psql("TABLE views"), "1|10");
}

#[tokio::test]
async fn a_refused_row_is_told_from_a_failing_server_and_the_sink_reconnects() {
    let mut postgres = Postgres::start();
    postgres.psql(
        "CREATE TABLE products (id int PRIMARY KEY); INSERT INTO products VALUES (1), (13);
        CREATE TABLE views (id int PRIMARY KEY REFERENCES products DEFERRABLE INITIALLY DEFERRED, total int NOT NULL);
        CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION 'unlucky'; END $$;
        CREATE TRIGGER veto BEFORE INSERT ON views FOR EACH ROW WHEN (NEW.id = 13) EXECUTE FUNCTION veto();",
    );
    let sink = sink(&postgres, ADD).await;
    let bad = [(2_i64, 1_i64), (13, 1), (1, i64::MAX)];
    for row in bad {
        assert!(write(&sink, vec![(1, 1), row]).await.unwrap_err().is_refused(), "{row:?}");
    }
    let refusals =
        sink.dry_run([(1, 1)].into_iter().chain(bad).chain([(1, 1)]).collect()).await.unwrap();
    assert_eq!(refusals.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [1, 2, 3]);

    for (fault, cure) in [
        ("ALTER TABLE views RENAME TO gone", "ALTER TABLE gone RENAME TO views"),
        ("ALTER SYSTEM SET default_transaction_read_only = on", "ALTER SYSTEM RESET ALL"),
    ] {
        postgres.psql(fault);
        postgres.restart();
        let error = write(&sink, vec![(1, 1)]).await.unwrap_err();
        assert!(!error.is_refused() && !error.is_moved(), "{fault}: {error}");
        postgres.psql(cure);
        postgres.restart();
        testbed::eventually("it writes again", async || write(&sink, vec![(1, 1)]).await.is_ok())
            .await;
    }
    assert_eq!(postgres.psql("TABLE views"), "1|2");
}

#[tokio::test]
async fn an_update_that_finds_no_row_is_refused_for_a_counter() {
    let postgres = Postgres::start();
    postgres.psql(&format!("{VIEWS}; INSERT INTO views VALUES (1, 10)"));
    let builder =
        PostgresSink::builder(postgres.url(), "UPDATE views SET total = total + $2 WHERE id = $1");
    let sink = builder.connect_counters(TOTAL).await.unwrap();
    assert!(write(&sink, vec![(1, 1), (2, 1)]).await.unwrap_err().is_refused());
    assert_eq!(sink.total(&1, "any").await.unwrap(), (10, Position::START));
}

#[tokio::test]
async fn a_role_that_cannot_make_the_table_is_given_its_sql() {
    let postgres = Postgres::start();
    postgres.psql(&format!(
        "{VIEWS}; REVOKE CREATE ON SCHEMA public FROM public; CREATE ROLE app LOGIN; GRANT ALL ON views TO app"
    ));
    let builder = PostgresSink::builder(postgres.url_of("app:secret"), ADD)
        .positions_table("public.\"Reached\"");
    let error = tokio::spawn(builder.clone().connect()).await.unwrap().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Denied && error.to_string().contains(&builder.setup_sql()),
        "{error}"
    );
    assert!(!format!("{error:?} {builder:?}").contains("secret"));

    postgres.psql(&format!(
        "{} GRANT SELECT, INSERT, UPDATE ON \"Reached\" TO app",
        builder.setup_sql()
    ));
    write(&builder.connect().await.unwrap(), vec![(1, 1)]).await.unwrap();
    let error = PostgresSink::builder(postgres.url(), "INSERT INTO viwes VALUES ($1, $2)")
        .connect()
        .await
        .unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("viwes"), "{error}");
}

/// The proxy holds back each request, so that all which is sent together arrives together.
#[tokio::test]
async fn a_batch_takes_a_few_round_trips_however_many_rows_it_has() {
    let postgres = Postgres::start();
    postgres.psql(VIEWS);
    let network = Proxy::to_port(postgres.port()).await;
    let sink = counters(&network.url().replace("redis://", "postgres://postgres@")).await;
    network.delay(std::time::Duration::from_millis(100));
    let before = network.round_trips();
    write(&sink, (0..100).map(|id| (id, 1)).collect()).await.unwrap();
    let trips = network.round_trips() - before;
    assert!((3..=6).contains(&trips), "{trips}");
}
