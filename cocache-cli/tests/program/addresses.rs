//! One table of addresses, which psql and the program are both given. The server's log says what came
//! of each.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use testbed::{Authority, Port, Postgres};

use crate::{cocache, run};

const RULES: &str = "
    local all all trust
    host all postgres 127.0.0.1/32 trust
    hostnossl all plain 127.0.0.1/32 trust
    hostssl all secure 127.0.0.1/32 trust
    hostssl all known 127.0.0.1/32 cert
    host all old 127.0.0.1/32 md5
    host all app 127.0.0.1/32 scram-sha-256";

/// The variables, the address, and the login that the server sees, or nothing if there is none.
/// `PORT`, `DEAD`, `STANDBY`, `SOCKETS` and `HOME` are filled in.
const FORMS: &[(&str, &str, &str)] = &[
    ("", "postgres://app:p%40ss:%27@127.0.0.1:PORT/shop", "app shop TLS"),
    ("", "postgresql://127.0.0.1:PORT/shop?user=app&password=p@ss:'&sslmode=disable", "app shop"),
    (
        "",
        "postgresql:///shop?host=127.0.0.1&port=PORT&user=app&password=p%40ss%3A'&sslmode=disable",
        "app shop",
    ),
    ("", r"host = 127.0.0.1 port=PORT user=app password='p@ss:\'' dbname='shop'", "app shop TLS"),
    ("", "host=127.0.0.1 port=PORT user=app password=wrong dbname=shop", ""),
    ("", "host=127.0.0.1 port=PORT user=app dbname=shop", ""),
    ("", "postgres://old:old@127.0.0.1:PORT/shop", "old shop TLS"),
    ("", "postgres://postgres@127.0.0.1:PORT", "postgres postgres TLS"),
    ("", "host=SOCKETS port=PORT user=app dbname=shop sslmode=require", "app shop"),
    ("", "hostaddr=127.0.0.1 port=PORT user=postgres", "postgres postgres TLS"),
    (
        "",
        "postgres://postgres@127.0.0.1:PORT?application_name=a%20b&connect_timeout=9",
        "postgres postgres a b TLS",
    ),
    (
        "",
        "postgres://postgres@127.0.0.1:PORT?keepalives_idle=9&keepalives_count=2&gssencmode=disable",
        "postgres postgres TLS",
    ),
    ("", "postgres://postgres@127.0.0.1:PORT?options=-c%20work_mem%3Dnonsense", ""),
    ("", "postgres://postgres@127.0.0.1:PORT?nonsense=1", ""),
    // The environment, and the password file.
    (
        "PGHOST=127.0.0.1 PGPORT=PORT PGUSER=app PGPASSWORD=p@ss:' PGDATABASE=shop PGAPPNAME=x",
        "",
        "app shop x TLS",
    ),
    ("PGHOST=127.0.0.1 PGPORT=PORT PGUSER=postgres", "shop", "postgres shop TLS"),
    ("PGPORT=PORT PGUSER=app", "postgres://postgres@127.0.0.1/shop", "postgres shop TLS"),
    ("PGPASSFILE=HOME/passwords", "postgres://app@127.0.0.1:PORT/shop", "app shop TLS"),
    ("HOME=HOME/with", "postgres://app@127.0.0.1:PORT/shop", "app shop TLS"),
    ("HOME=HOME/with", "postgres://app@127.0.0.1:PORT/postgres", ""),
    ("", "postgres://app@127.0.0.1:PORT/shop?passfile=HOME/readable", ""),
    // Several hosts.
    ("", "postgres://postgres@127.0.0.1:DEAD,127.0.0.1:PORT/shop", "postgres shop TLS"),
    (
        "",
        "host=127.0.0.1,127.0.0.1 port=STANDBY,PORT user=postgres target_session_attrs=read-write",
        "postgres postgres TLS",
    ),
    ("", "host=127.0.0.1,127.0.0.1 port=DEAD,DEAD,PORT user=postgres", ""),
    // Each `sslmode`. The certificate is for `db.test`.
    ("", "postgres://plain@127.0.0.1:PORT/shop", "plain shop"),
    ("", "postgres://plain@127.0.0.1:PORT/shop?sslmode=require", ""),
    ("", "postgres://plain@127.0.0.1:PORT/shop?ssl=true", ""),
    ("", "postgres://postgres@127.0.0.1:PORT/shop?sslmode=allow", "postgres shop"),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=allow", "secure shop TLS"),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=disable", ""),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=require&sslrootcert=HOME/other.pem", ""),
    (
        "",
        "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-ca&sslrootcert=HOME/ca.pem",
        "secure shop TLS",
    ),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-ca&sslrootcert=HOME/other.pem", ""),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-full&sslrootcert=HOME/ca.pem", ""),
    (
        "",
        "postgres://secure@db.test:PORT/shop?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=HOME/ca.pem",
        "secure shop TLS",
    ),
    ("PGSSLMODE=verify-full", "postgres://postgres@127.0.0.1:PORT/shop", ""),
    (
        "PGSSLMODE=verify-full HOME=HOME/with",
        "host=db.test hostaddr=127.0.0.1 port=PORT user=secure dbname=shop",
        "secure shop TLS",
    ),
    (
        "",
        "postgres://known@127.0.0.1:PORT/shop?sslcert=HOME/known.crt&sslkey=HOME/known.key",
        "known shop TLS",
    ),
    ("", "postgres://known@127.0.0.1:PORT/shop", ""),
    (
        "PGPASSWORD=p@ss:'",
        "postgres://app@127.0.0.1:PORT/shop?channel_binding=require",
        "app shop TLS",
    ),
    (
        "PGPASSWORD=p@ss:'",
        "postgres://app@127.0.0.1:PORT/shop?channel_binding=require&sslmode=disable",
        "",
    ),
    ("PGCHANNELBINDING=require", "postgres://postgres@127.0.0.1:PORT/shop", ""),
];

/// For a certificate that is its own authority, and has its name only in its subject.
const SELF_SIGNED: &[(&str, &str, &str)] = &[
    (
        "",
        "postgres://secure@db.test:PORT/shop?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=HOME/own.pem",
        "secure shop TLS",
    ),
    (
        "",
        "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-ca&sslrootcert=HOME/own.pem",
        "secure shop TLS",
    ),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-full&sslrootcert=HOME/own.pem", ""),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-ca&sslrootcert=HOME/ca.pem", ""),
];

/// For certificates of version 1, as `openssl x509 -req` makes them. Those in `certificates/` last a century.
const VERSION_1: &[(&str, &str, &str)] = &[
    (
        "",
        "postgres://secure@db.test:PORT/shop?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=HOME/root.pem",
        "secure shop TLS",
    ),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-full&sslrootcert=HOME/root.pem", ""),
    ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=verify-ca&sslrootcert=HOME/ca.pem", ""),
    (
        "",
        "postgres://known@127.0.0.1:PORT/shop?sslcert=HOME/known.crt&sslkey=HOME/known.key",
        "known shop TLS",
    ),
];

/// With the version of psql that brought each. With an older one, only the program is asked.
const NEWER: &[(u32, (&str, &str, &str))] = &[
    (
        16,
        (
            "SSL_CERT_FILE=HOME/ca.pem",
            "postgres://secure@db.test:PORT/shop?hostaddr=127.0.0.1&sslrootcert=system",
            "secure shop TLS",
        ),
    ),
    (
        16,
        (
            "SSL_CERT_FILE=HOME/other.pem",
            "postgres://secure@db.test:PORT/shop?hostaddr=127.0.0.1&sslrootcert=system",
            "",
        ),
    ),
    (
        16,
        (
            "SSL_CERT_FILE=HOME/ca.pem",
            "postgres://secure@127.0.0.1:PORT/shop?sslrootcert=system&sslmode=require",
            "",
        ),
    ),
    (
        16,
        (
            "",
            "postgres://postgres@127.0.0.1:PORT,127.0.0.1:DEAD/shop?load_balance_hosts=random",
            "postgres shop TLS",
        ),
    ),
];

struct Stage {
    postgres: Postgres,
    standby: Postgres,
    dead: Port,
    home: tempfile::TempDir,
}

fn write(path: &Path, text: &str, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

impl Stage {
    fn new() -> Self {
        let mut postgres =
            Postgres::with_settings(&["wal_level = logical", "log_connections = on"]);
        postgres.psql(
            "CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE app LOGIN PASSWORD 'p@ss:''';
            CREATE ROLE plain LOGIN; CREATE ROLE secure LOGIN; CREATE ROLE known LOGIN;
            SET password_encryption = md5; CREATE ROLE old LOGIN PASSWORD 'old'; CREATE DATABASE shop;
            \\c shop\nCREATE TABLE t (id int PRIMARY KEY);",
        );
        let (standby, home, authority) =
            (postgres.standby(&[]), tempfile::tempdir().unwrap(), Authority::new());
        let ((certificate, key), (own_certificate, own_key)) =
            (authority.issue("db.test"), authority.issue("known"));
        let settings = "ssl = on\nssl_ca_file = 'ca.pem'";
        for (name, text) in [
            ("server.crt", &*certificate),
            ("server.key", &key),
            ("ca.pem", &authority.pem()),
            ("pg_hba.conf", RULES),
            ("postgresql.auto.conf", settings),
        ] {
            postgres.replace_file(name, text);
        }
        postgres.restart();
        let passwords = "# a comment\r\n\r\nother:*:*:*:wrong\r\n127.0.0.1:*:shop:app:p@ss\\:'\r\n*:*:*:*:wrong\r\n";
        for (name, text, mode) in [
            ("ca.pem", &*authority.pem(), 0o644),
            ("with/.postgresql/root.crt", &authority.pem(), 0o644),
            ("other.pem", &Authority::named("another authority").pem(), 0o644),
            ("known.crt", &own_certificate, 0o644),
            ("known.key", &own_key, 0o600),
            ("passwords", passwords, 0o600),
            ("with/.pgpass", passwords, 0o600),
            ("readable", passwords, 0o644),
        ] {
            write(&home.path().join(name), text, mode);
        }
        Self { postgres, standby, dead: Port::reserve(), home }
    }

    fn fill(&self, text: &str) -> String {
        text.replace("STANDBY", &self.standby.port().to_string())
            .replace("DEAD", &self.dead.number().to_string())
            .replace("PORT", &self.postgres.port().to_string())
            .replace("SOCKETS", self.postgres.socket_folder().to_str().unwrap())
            .replace("HOME", self.home.path().to_str().unwrap())
    }

    /// The last login in the server's log, if `command` has succeeded.
    fn login(&self, command: &mut Command, variables: &str) -> (String, String) {
        command.env_clear().env("HOME", self.home.path());
        for (name, value) in variables.split_whitespace().filter_map(|it| it.split_once('=')) {
            command.env(name, self.fill(value));
        }
        let (before, (code, _, stderr)) = (self.postgres.log().len(), run(command));
        let log = self.postgres.log();
        let line =
            log[before..].lines().rev().find_map(|line| line.split_once("connection authorized: "));
        let Some((_, line)) = line.filter(|_| code == 0) else { return (String::new(), stderr) };
        let (line, tls) =
            line.split_once(" SSL enabled").map_or((line, ""), |(line, _)| (line, " TLS"));
        let noise = [
            "user=",
            "database=",
            " application_name=psql",
            " application_name=cocache_follower",
            "application_name=",
        ];
        (noise.iter().fold(line.to_owned(), |line, word| line.replace(word, "")) + tls, stderr)
    }

    fn check(&self, (variables, address, expected): (&str, &str, &str), asks_psql: bool) {
        let address = self.fill(address);
        let mut ours =
            cocache(&["follow", "--postgres", &address, "--key", "t=row:{id}", "--print-sql"]);
        let mut psql = Postgres::program("psql");
        psql.args(["-Xw", "-c", "SELECT", "-d", &address]);
        for (name, command) in [("cocache", &mut ours), ("psql", &mut psql)]
            .into_iter()
            .take(1 + usize::from(asks_psql))
        {
            let (login, stderr) = self.login(command, variables);
            assert_eq!(login, expected, "{name} with {variables} {address}: {stderr}");
            assert!(name == "psql" || !stderr.contains("p@ss"), "{stderr}");
        }
    }
}

#[test]
fn every_form_leads_where_it_leads_psql() {
    let mut stage = Stage::new();
    for form in FORMS {
        stage.check(*form, true);
    }
    let version = stage.postgres.version();
    for (since, form) in NEWER {
        stage.check(*form, version >= *since);
    }
    let direct = if version >= 17 { "secure shop TLS" } else { "" };
    stage.check(
        ("", "postgres://secure@127.0.0.1:PORT/shop?sslmode=require&sslnegotiation=direct", direct),
        true,
    );

    let own = Authority::named("db.test");
    write(&stage.home.path().join("own.pem"), &own.pem(), 0o644);
    stage.postgres.replace_file("server.crt", &own.pem());
    stage.postgres.replace_file("server.key", &own.key_pem());
    stage.postgres.restart();
    for form in SELF_SIGNED {
        stage.check(*form, true);
    }

    let root = include_str!("certificates/root.pem");
    stage.postgres.replace_file("ca.pem", root);
    stage.postgres.replace_file("server.crt", include_str!("certificates/db.test.pem"));
    stage.postgres.replace_file("server.key", include_str!("certificates/db.test.key"));
    stage.postgres.restart();
    write(&stage.home.path().join("root.pem"), root, 0o644);
    write(&stage.home.path().join("known.crt"), include_str!("certificates/known.pem"), 0o644);
    write(&stage.home.path().join("known.key"), include_str!("certificates/known.key"), 0o600);
    for form in VERSION_1 {
        stage.check(*form, true);
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let port = Port::reserve();
    let address = format!("host=127.0.0.1 port={} user=app", port.number());
    for (variable, setting, named) in [
        (("PGSERVICE", "shop"), "", "PGSERVICE"),
        (("PGREQUIREAUTH", "scram-sha-256"), "", "`require_auth`"),
        (("PGGSSENCMODE", "require"), "", "`gssencmode`"),
        (("PGSSLMODE", "verify_full"), "", "`sslmode`"),
        (("PGSSLMODE", "verify-full"), "sslmode=''", "`sslmode`"),
        (("TERM", ""), "sslrootcert=absent.pem", "cannot read absent.pem"),
        (("TERM", ""), "sslcrl=list.pem", "`sslcrl`"),
        (("TERM", ""), "target_session_attrs=standby", "`target_session_attrs`"),
        (("TERM", ""), "connect_timeout=soon", "`connect_timeout`"),
    ] {
        let mut command =
            cocache(&["follow", "--postgres", &format!("{address} {setting}"), "--remove"]);
        let (code, _, stderr) = run(command.env(variable.0, variable.1));
        assert!(code == 2 && stderr.contains(named), "{named}: {stderr}");
    }
}
