//! Collects libpq's settings from a connection string and from the environment.
//!
//! tokio-postgres parses the rest, but it refuses a whole string for one setting that it lacks, such as
//! `sslrootcert`. So the settings are taken apart here first.
//!
//! No error quotes the string, since a typing mistake can put the password anywhere in it.

use std::collections::BTreeMap;

use cocache_core::Error;
use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use tokio_postgres::{Config, config::Host};

use crate::invalid;

const FORM: &str = "the PostgreSQL address is neither `postgres://user:password@host:port/database` \
    nor `host=... user=...`; in a URL, write the signs `@`, `/`, `?` and `&` of a password as `%40`, \
    `%2F`, `%3F` and `%26`";

/// Each of libpq's settings, with the variable that stands in for it.
const VARIABLES: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", "PGSSLCOMPRESSION"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// Not `Debug`, since it holds the password.
pub(super) struct Settings {
    values: BTreeMap<String, String>,
    /// What stands right after the password, and so may be the rest of it.
    after_password: Option<String>,
}

impl Settings {
    /// `text` is a URL, `name=value` pairs, or the name of a database.
    pub(super) fn read(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let pairs = match text.split_once("://") {
            Some(("postgres" | "postgresql", rest)) => url(rest),
            _ if text.contains('=') => keywords(text),
            None if !text.contains(['@', ':']) => {
                Some(Vec::from_iter((!text.is_empty()).then(|| ("dbname".into(), text.into()))))
            }
            _ => None,
        };
        let pairs = pairs.ok_or_else(|| invalid(FORM))?;
        // Errors quote names, hosts and files, and a `?` in place of an `&` puts the password there.
        let holds_password = |(name, value): &(String, String)| {
            !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                || (name != "password" && value.to_lowercase().contains("password="))
        };
        if pairs.iter().any(holds_password) {
            return Err(invalid(FORM));
        }
        let is_in_pairs = text.contains("password=");
        let after_password = pairs.iter().skip_while(|(name, _)| name != "password").nth(1);
        let after_password = after_password.filter(|_| is_in_pairs).map(|(name, _)| name.clone());

        let mut values: BTreeMap<_, _> = pairs.into_iter().collect();
        for (name, variable) in VARIABLES {
            if let Ok(value) = std::env::var(variable) {
                values.entry((*name).to_owned()).or_insert(value);
            }
        }
        // An empty `sslmode` must not turn a strict PGSSLMODE into the default.
        values.retain(|name, value| !value.is_empty() || name == "sslmode");
        Ok(Self { values, after_password })
    }

    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.values.remove(name)
    }

    /// Takes a setting of which only some values can be honoured.
    pub(super) fn allow(&mut self, name: &str, values: &[&str]) -> Result<(), Error> {
        match self.take(name) {
            Some(value) if !values.contains(&&*value) => {
                Err(invalid(format!("{} can only be `{}` here", named(name), values.join("`, `"))))
            }
            _ => Ok(()),
        }
    }

    /// Gives all that is left to tokio-postgres, and refuses what that does not know.
    pub(super) fn into_config(self) -> Result<Config, Error> {
        let mut text = String::new();
        for (name, value) in &self.values {
            let value = value.replace('\\', r"\\").replace('\'', r"\'");
            let own_name = if name == "keepalives_count" { "keepalives_retries" } else { name };
            let pair = format!("{own_name}='{value}' ");
            if pair.parse::<Config>().is_err() {
                let is_known = VARIABLES.iter().any(|(known, _)| known == name);
                let is_secret = !is_known
                    && (self.after_password.as_ref() == Some(name) || value.contains('@'));
                let name = if is_secret {
                    "a setting that may be part of the password".into()
                } else {
                    named(name)
                };
                return Err(invalid(format!(
                    "in the PostgreSQL address, {name} is not supported, or not with that value"
                )));
            }
            text.push_str(&pair);
        }
        text.parse().map_err(|_| invalid(FORM))
    }
}

/// As the setting `host` has it.
pub(super) fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    }
}

fn named(name: &str) -> String {
    match VARIABLES.iter().find(|(known, _)| *known == name) {
        Some((_, variable)) => format!("`{name}` (or {variable})"),
        None => format!("`{name}`"),
    }
}

/// `name=value name='a value'`, in which a `\` makes the next sign plain.
fn keywords(text: &str) -> Option<Vec<(String, String)>> {
    let pair = Regex::new(
        r"(?s)^([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\']|\\.)(?:[^\s\\]|\\.)*|$))\s*",
    )
    .ok()?;
    let (escape, mut pairs, mut rest) = (Regex::new(r"(?s)\\(.)").ok()?, Vec::new(), text);
    while !rest.is_empty() {
        let found = pair.captures(rest)?;
        let value = found.get(2).or(found.get(3))?.as_str();
        pairs.push((found[1].to_owned(), escape.replace_all(value, "$1").into_owned()));
        rest = &rest[found[0].len()..];
    }
    Some(pairs)
}

/// What follows `postgres://`.
fn url(rest: &str) -> Option<Vec<(String, String)>> {
    let login_end = rest.find(['@', '/']).filter(|at| rest[*at..].starts_with('@'));
    let (login, rest) = rest.split_at(login_end.map_or(0, |at| at + 1));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Any further `@` means that the password was not escaped, and that a part of it follows.
    if place.contains('@') {
        return None;
    }
    let config: Config = format!("postgres://{login}{place}").parse().ok()?;
    let hosts = config.get_hosts().iter().map(host_name);
    let mut ports: Vec<_> = config.get_ports().iter().map(u16::to_string).collect();
    // tokio-postgres fills in the default, where PGPORT should count.
    if ports == ["5432"] && !place.contains(":5432") {
        ports.clear();
    }
    let password = config.get_password().map(str::from_utf8).transpose().ok()?;
    let parts = [
        ("user", config.get_user().unwrap_or_default().to_owned()),
        ("password", password.unwrap_or_default().to_owned()),
        ("host", hosts.collect::<Vec<_>>().join(",")),
        ("port", ports.join(",")),
        ("dbname", config.get_dbname().unwrap_or_default().to_owned()),
    ];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let mut pairs: Vec<_> = given.map(|(name, value)| (name.to_owned(), value)).collect();
    for pair in query.split_terminator('&') {
        let (name, value) = match pair.split_once('=')? {
            // JDBC's spelling, which libpq takes too.
            ("ssl", "true") => ("sslmode", "require"),
            pair => pair,
        };
        pairs.push((name.to_owned(), percent_decode_str(value).decode_utf8().ok()?.into_owned()));
    }
    Some(pairs)
}
