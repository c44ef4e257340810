//! libpq's URLs. No error quotes one, since a typing mistake can put the password anywhere in it.

use cocache_core::Error;
use percent_encoding::percent_decode_str;
use pgwire_replication::{ReplicationConfig, SslMode};
use url::Url;

use super::Server;
use crate::invalid;

const FORM: &str = "the PostgreSQL URL is not of the form `postgres://user:password@host:port/database`; \
    write signs such as `@`, `/`, `?` and `#` in a password as `%40`, `%2F`, `%3F` and `%23`";
const PARAMETERS: &str = "the PostgreSQL URL has a parameter other than `sslmode`, `sslrootcert`, \
    `sslcert`, `sslkey`, `host`, `port`, `user` and `password`";

fn decode(text: &str) -> Result<String, Error> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| invalid(FORM))?.into_owned())
}

impl Server {
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        let url = Url::parse(url.trim()).map_err(|_| invalid(FORM))?;
        if !matches!(url.scheme(), "postgres" | "postgresql")
            || url.fragment().is_some()
            || url.path().contains('@')
        {
            return Err(invalid(FORM));
        }
        let mut config = ReplicationConfig::default();
        config.host = decode(url.host_str().unwrap_or_default().trim_matches(['[', ']']))?;
        config.port = url.port().unwrap_or(5432);
        config.user = decode(url.username())?;
        config.password = decode(url.password().unwrap_or_default())?;
        config.database = decode(url.path().trim_start_matches('/'))?;
        config.tls.mode = if cfg!(feature = "tls") { SslMode::Prefer } else { SslMode::Disable };
        // Not `query_pairs`, which would make a space of a `+` in a password.
        for parameter in url.query().into_iter().flat_map(|query| query.split_terminator('&')) {
            let (name, value) = parameter.split_once('=').ok_or_else(|| invalid(FORM))?;
            set(&mut config, name, decode(value)?)?;
        }
        if config.host.is_empty() || config.user.is_empty() {
            return Err(invalid(
                "the PostgreSQL URL needs a user and a host: `postgres://user@host/database`",
            ));
        }
        // The server's errors quote these, and a `?` or `&` in the wrong place puts the password there.
        if [&config.user, &config.database, &config.host]
            .iter()
            .any(|name| name.contains("password="))
        {
            return Err(invalid(FORM));
        }
        if config.database.is_empty() {
            config.database.clone_from(&config.user);
        }
        // As in libpq, an authority that is given is also checked.
        if config.tls.mode == SslMode::Require && config.tls.ca_pem_path.is_some() {
            config.tls.mode = SslMode::VerifyCa;
        }
        config.tls.sni_hostname = Some(config.host.clone());
        Ok(Self(config))
    }
}

fn set(config: &mut ReplicationConfig, name: &str, value: String) -> Result<(), Error> {
    // Errors quote a file's name, and a `?` in place of an `&` puts the password there.
    if name != "password" && value.contains("password=") {
        return Err(invalid(FORM));
    }
    match name {
        "host" => config.host = value,
        "port" => config.port = value.parse().map_err(|_| invalid(FORM))?,
        "user" => config.user = value,
        "password" => config.password = value,
        "sslmode" => config.tls.mode = ssl_mode(&value)?,
        "sslrootcert" => config.tls.ca_pem_path = Some(value.into()),
        "sslcert" => config.tls.client_cert_pem_path = Some(value.into()),
        "sslkey" => config.tls.client_key_pem_path = Some(value.into()),
        _ => return Err(invalid(PARAMETERS)),
    }
    Ok(())
}

fn ssl_mode(name: &str) -> Result<SslMode, Error> {
    match name {
        "disable" => Ok(SslMode::Disable),
        _ if !cfg!(feature = "tls") => {
            Err(invalid("`sslmode` needs the feature `tls` of cocache-postgres"))
        }
        "prefer" => Ok(SslMode::Prefer),
        "require" => Ok(SslMode::Require),
        "verify-ca" => Ok(SslMode::VerifyCa),
        "verify-full" => Ok(SslMode::VerifyFull),
        _ => Err(invalid(
            "`sslmode` is `disable`, `prefer`, `require`, `verify-ca` or `verify-full`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_url_is_read() {
        for (url, expected) in [
            ("postgres://ada:p%40ss@[::1]:6432/my%20shop", "ada p@ss ::1 6432 my shop"),
            (" postgresql://ada@db?password=a+b\n", "ada a+b db 5432 ada"),
            (
                "postgres:///shop?host=/run/postgresql&user=ada&port=1",
                "ada  /run/postgresql 1 shop",
            ),
        ] {
            let Server(ReplicationConfig { user, password, host, port, database, .. }) =
                Server::parse(url).unwrap();
            assert_eq!(format!("{user} {password} {host} {port} {database}"), expected);
        }
    }

    #[test]
    fn a_mistyped_url_is_refused_without_its_password() {
        for url in [
            "host=db password=secret",
            "mysql://ada:secret@db/shop",
            "postgres://ada:secret/x@db/shop",
            "postgres://ada:1/secret@db/shop",
            "postgres://ada:1?secret=x@db/shop",
            "postgres://ada:1#secret@db/shop",
            "postgres://ada@db/shop?sslmode=secret",
            "postgres://:secret@db",
            "postgres://ada@db/shop&password=secret",
            "postgres://db?user=ada?password=secret",
            "postgres://ada@db?sslrootcert=ca.pem?password=secret",
        ] {
            let error = Server::parse(url).err().unwrap();
            assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
        }
    }
}
