//! Reads a Redis URL. No error quotes it, since any part of a mistyped one may be the password.

use cocache_api::Error;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Address, invalid};
use crate::Credentials;

pub(super) struct RedisUrl {
    pub(super) address: Address,
    pub(super) tls: bool,
    pub(super) database: u32,
    pub(super) credentials: Option<Credentials>,
}

impl RedisUrl {
    pub(super) fn parse(url: &str) -> Result<Self, Error> {
        let parsed = Url::parse(url.trim()).map_err(|cause| bad(&cause.to_string()))?;
        match parsed.scheme() {
            "redis" | "valkey" => Self::tcp(&parsed, false),
            "rediss" | "valkeys" => Self::tcp(&parsed, true),
            "unix" | "redis+unix" | "valkey+unix" => Self::unix(&parsed),
            _ => Err(bad("unknown scheme")),
        }
    }

    fn tcp(url: &Url, tls: bool) -> Result<Self, Error> {
        // An unescaped `/`, `?` or `#` in a password turns its start into the host and the port.
        if url[url::Position::BeforePath..].contains('@') {
            return Err(bad("an `@` follows the host"));
        }
        let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_');
        let host = match url.host() {
            Some(Host::Domain(name)) if name.chars().all(is_plain) => name.to_owned(),
            Some(Host::Ipv4(address)) => address.to_string(),
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => return Err(bad("no valid host")),
        };
        if matches!(&*host, "0.0.0.0" | "::") {
            return Err(bad("a wildcard address is no host"));
        }
        if tls && url.fragment().is_some() {
            return Err(bad("certificates are always verified"));
        }
        let decode = |text| {
            let decoded = percent_decode_str(text).decode_utf8();
            decoded.map(String::from).map_err(|_| bad("the login is not UTF-8"))
        };
        let user = Some(url.username()).filter(|user| !user.is_empty()).map(decode).transpose()?;
        let password = url.password().map(decode).transpose()?;
        Ok(Self {
            address: Address::Tcp { host, port: url.port().unwrap_or(6379) },
            tls,
            database: database(url.path().trim_matches('/'))?,
            credentials: password.map(|password| Credentials { user, password }),
        })
    }

    fn unix(url: &Url) -> Result<Self, Error> {
        let path = url.to_file_path().map_err(|()| bad("no absolute path"))?;
        let lower_case = path.to_string_lossy().to_lowercase();
        if lower_case.contains("pass=") || lower_case.contains("password=") {
            return Err(bad("the options of a socket begin with `?`"));
        }
        // A socket's path may hold an `@`, but after a colon that is a login in the wrong place.
        if lower_case.split_once(':').is_some_and(|(_, rest)| rest.contains('@')) {
            return Err(bad("the login of a socket is `?user=name&pass=password`"));
        }
        let option = |name| {
            url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value.into())
        };
        Ok(Self {
            address: Address::Unix(path),
            tls: false,
            database: database(&option("db").unwrap_or_else(String::new))?,
            credentials: option("pass")
                .map(|password| Credentials { user: option("user"), password }),
        })
    }
}

fn database(number: &str) -> Result<u32, Error> {
    if number.is_empty() { Ok(0) } else { number.parse().map_err(|_| bad("no database number")) }
}

fn bad(fault: &str) -> Error {
    invalid(format!(
        "bad Redis URL ({fault}); write redis://[[user]:password@]host[:port][/database], with special characters percent-encoded"
    ))
}
