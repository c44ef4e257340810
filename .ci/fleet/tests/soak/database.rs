//! The soak test's tables, and what PostgreSQL has recorded of them.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use fleet::protocol::{Key, Table, Version};
use testbed::Postgres;

/// The ids of each tenant's rows are below this. It is a multiple of a shelf's size.
pub const IDS: i32 = 90;
pub const TENANTS: i32 = 3;

/// One committed version of a row.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub version: Version,
    pub at: SystemTime,
}

/// Each row's commits, the oldest first.
pub type Commits = HashMap<(Table, Key), Vec<Commit>>;

pub struct Database(Postgres);

impl Database {
    pub fn start() -> Self {
        let postgres = Postgres::with_settings(&[
            "wal_level = logical",
            "max_slot_wal_keep_size = 10GB",
            "track_commit_timestamp = on",
        ]);
        postgres.psql(
            "CREATE SEQUENCE versions;
            CREATE SEQUENCE loads;
            CREATE TABLE views (id bigint PRIMARY KEY, total bigint NOT NULL);
            CREATE TABLE journal_positions (stream text PRIMARY KEY, reached text NOT NULL);
            CREATE TABLE history (name text, org int, id int, version bigint);
            CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                NEW.version = nextval('versions');
                INSERT INTO history VALUES (TG_TABLE_NAME, NEW.org, NEW.id, NEW.version);
                RETURN NEW;
            END $$",
        );
        for name in Table::ALL.map(Table::name) {
            postgres.psql(&format!(
                "CREATE TABLE {name} (org int, id int, version bigint, PRIMARY KEY (org, id));
                CREATE TRIGGER record BEFORE INSERT OR UPDATE ON {name} FOR EACH ROW EXECUTE FUNCTION record();
                INSERT INTO {name} SELECT org, id FROM generate_series(0, {TENANTS} - 1) org, generate_series(0, {IDS} - 1) id;
                CREATE FUNCTION load_{name}(int, int, int) RETURNS SETOF bigint LANGUAGE plpgsql AS $$ BEGIN
                    PERFORM nextval('loads');
                    RETURN QUERY SELECT version FROM {name} WHERE org = $1 AND id >= $2 AND id < $3 ORDER BY id;
                END $$"
            ));
        }
        Self(postgres)
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Makes each load of a rate fail while `outage` runs. Its writes go on.
    pub fn fail_rates_during(&self, outage: impl FnOnce()) {
        self.0.psql("ALTER FUNCTION load_rate RENAME TO hidden");
        outage();
        self.0.psql("ALTER FUNCTION hidden RENAME TO load_rate");
    }

    /// How many transactions have changed a row, not counting the counters'.
    pub fn commit_count(&self) -> usize {
        self.0.psql("SELECT count(DISTINCT xmin::text) FROM history").parse().unwrap()
    }

    pub fn load_count(&self) -> usize {
        self.0.psql("SELECT last_value FROM loads").parse().unwrap()
    }

    pub fn commits(&self) -> Commits {
        let mut commits = Commits::new();
        for table in Table::ALL {
            for [org, id, version, micros] in self.numbers(&format!(
                "SELECT org, id, version, (extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1e6)::bigint
                FROM history WHERE name = '{}' ORDER BY version",
                table.name()
            )) {
                let at = SystemTime::UNIX_EPOCH + Duration::from_micros(micros.unsigned_abs());
                let key = (org.try_into().unwrap(), id.try_into().unwrap());
                commits.entry((table, key)).or_default().push(Commit { version, at });
            }
        }
        commits
    }

    /// The counters' rows.
    pub fn totals(&self) -> HashMap<i64, i64> {
        self.numbers("SELECT id, total FROM views").into_iter().map(Into::into).collect()
    }

    fn numbers<const COLUMNS: usize>(&self, query: &str) -> Vec<[i64; COLUMNS]> {
        let parse =
            |row: &str| row.split('|').map(|cell| cell.parse().unwrap()).collect::<Vec<_>>();
        self.0.psql(query).lines().map(|row| parse(row).try_into().unwrap()).collect()
    }
}
