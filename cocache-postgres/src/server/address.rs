//! What an address says: the hosts to try, how to secure a connection, and how to log in.

use std::{net::IpAddr, path::PathBuf};

use cocache_core::Error;
use tokio_postgres::{Config, config::Host};

use super::{
    passfile,
    settings::{Settings, host_name},
};
use crate::invalid;

/// `sslrootcert`, `sslcert` and `sslkey`. They are read for each connection, so they can be renewed.
#[cfg(feature = "tls")]
pub(super) struct Files {
    pub(super) roots: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
}

/// Where Debian's and PostgreSQL's own builds put their sockets.
#[cfg(unix)]
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Not `Debug`, since it holds the password.
pub(crate) struct Address {
    pub(super) config: Config,
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) ssl_mode: SslMode,
    #[cfg(feature = "tls")]
    pub(super) certificates: Files,
    pub(super) user: String,
    pub(super) database: String,
    pub(crate) application_name: String,
    passfile: Option<PathBuf>,
}

/// One of an address's hosts.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) host: Host,
    /// From `hostaddr`. The host's name then only serves to check its certificate.
    pub(super) ip: Option<IpAddr>,
    pub(super) port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Address {
    /// Reads `text` as psql does, and the `PG*` variables for what it leaves open.
    pub(crate) fn parse(text: &str, default_application_name: &str) -> Result<Self, Error> {
        let mut settings = Settings::read(text)?;
        // Only a primary has a log to follow, and takes writes.
        settings.allow("target_session_attrs", &["any", "read-write", "primary"])?;
        // These values say what we do anyway.
        settings.allow("client_encoding", &["UTF8", "utf8", "UTF-8", "utf-8", "auto"])?;
        settings.allow("gssencmode", &["disable", "prefer"])?;
        settings.allow("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"])?;
        settings.allow("sslcertmode", &["allow"])?;
        settings.allow("sslcompression", &["0"])?;
        settings.allow("sslsni", &["1"])?;

        let [mode, roots, certificate, key] =
            ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|name| settings.take(name));
        let ssl_mode = SslMode::parse(mode.as_deref(), roots.as_deref() == Some("system"))?;
        let needs_tls = ssl_mode >= SslMode::Require
            || [&roots, &certificate, &key].iter().any(|file| file.is_some());
        if needs_tls && !cfg!(feature = "tls") {
            return Err(invalid("this address needs the feature `tls` of cocache-postgres"));
        }
        let (passfile, fallback_name) =
            (settings.take("passfile"), settings.take("fallback_application_name"));

        let config = settings.into_config()?;
        let user = match config.get_user() {
            Some(user) => user.to_owned(),
            None => {
                whoami::username().map_err(|_| invalid("the PostgreSQL address needs a `user`"))?
            }
        };
        let name = config.get_application_name().or(fallback_name.as_deref());
        Ok(Self {
            endpoints: endpoints(&config)?,
            ssl_mode,
            #[cfg(feature = "tls")]
            certificates: Files { roots, certificate, key },
            database: config.get_dbname().unwrap_or(&user).to_owned(),
            user,
            application_name: name.unwrap_or(default_application_name).to_owned(),
            passfile: passfile.map(PathBuf::from).or_else(passfile::default_path),
            config,
        })
    }

    /// The file is read for each connection, so a password in it can be changed.
    pub(super) fn password(&self, endpoint: &Endpoint) -> Option<Vec<u8>> {
        if let Some(password) = self.config.get_password() {
            return Some(password.to_vec());
        }
        let host = match &endpoint.host {
            #[cfg(unix)]
            Host::Unix(folder) if SOCKET_FOLDERS.iter().any(|it| folder.as_os_str() == *it) => {
                "localhost".to_owned()
            }
            _ => endpoint.name(),
        };
        let wanted = [&*host, &endpoint.port.to_string(), &self.database, &self.user];
        passfile::find(self.passfile.as_ref()?, wanted).map(String::into_bytes)
    }
}

impl Endpoint {
    pub(super) fn name(&self) -> String {
        host_name(&self.host)
    }
}

impl SslMode {
    fn parse(name: Option<&str>, has_system_roots: bool) -> Result<Self, Error> {
        match name {
            None | Some("verify-full") if has_system_roots => Ok(Self::VerifyFull),
            // Anyone can get a certificate from those authorities, for some name.
            _ if has_system_roots => {
                Err(invalid("`sslrootcert=system` needs `sslmode=verify-full`"))
            }
            Some("disable") => Ok(Self::Disable),
            Some("allow") => Ok(Self::Allow),
            None | Some("prefer") => Ok(Self::Prefer),
            Some("require") => Ok(Self::Require),
            Some("verify-ca") => Ok(Self::VerifyCa),
            Some("verify-full") => Ok(Self::VerifyFull),
            _ => Err(invalid(
                "`sslmode` is `disable`, `allow`, `prefer`, `require`, `verify-ca` or `verify-full`",
            )),
        }
    }
}

fn endpoints(config: &Config) -> Result<Vec<Endpoint>, Error> {
    let (hosts, ips, ports) = (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let count = hosts.len().max(ips.len()).max(1);
    if ![0, count].contains(&hosts.len()) || ![0, count].contains(&ips.len()) {
        return Err(invalid("`host` and `hostaddr` need the same number of values"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(invalid("`port` needs one value, or one for each host"));
    }
    let endpoint = |at: usize| {
        let (ip, port) = (ips.get(at).copied(), *ports.get(at).or(ports.first()).unwrap_or(&5432));
        let host = hosts.get(at).filter(|host| **host != Host::Tcp(String::new())).cloned();
        let host = host.or(ip.map(|ip| Host::Tcp(ip.to_string())));
        Endpoint { host: host.unwrap_or_else(|| local_host(port)), ip, port }
    };
    Ok((0..count).map(endpoint).collect())
}

#[cfg(unix)]
fn local_host(port: u16) -> Host {
    let has_socket = |folder: &PathBuf| folder.join(format!(".s.PGSQL.{port}")).exists();
    let folder = SOCKET_FOLDERS.map(PathBuf::from).into_iter().find(has_socket);
    Host::Unix(folder.unwrap_or_else(|| SOCKET_FOLDERS[0].into()))
}

#[cfg(not(unix))]
fn local_host(_: u16) -> Host {
    Host::Tcp("localhost".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_an_address_is_read() {
        for (text, expected) in [
            ("postgres://ada:p%40ss@[::1]:6432/my%20shop", "ada p@ss ::1 6432 my shop"),
            (" postgresql://ada@db:1/ada?password=a+b\n", "ada a+b db 1 ada"),
            ("postgres:///shop?host=/run&user=ada&port=1&password=x", "ada x /run 1 shop"),
            (r"host = db port=1 user=a\ b password='it\'s' dbname=d", "a b it's db 1 d"),
        ] {
            let Address { config, endpoints, user, database, .. } =
                Address::parse(text, "").unwrap();
            let password = str::from_utf8(config.get_password().unwrap()).unwrap();
            let (host, port) = (endpoints[0].name(), endpoints[0].port);
            assert_eq!(format!("{user} {password} {host} {port} {database}"), expected);
        }
    }

    #[test]
    fn a_mistyped_address_is_refused_without_its_password() {
        for text in [
            "host=db password=top secret",
            "host=db password=top secret=x",
            "host=db password='secret",
            "user=ada;Password=secret",
            "mysql://ada:secret@db/shop",
            "mysql://ada:secret@db/shop?a=b",
            "ada:secret@db/shop",
            "postgres://ada:secret/x@db/shop",
            "postgres://ada:1/secret@db/shop",
            "postgres://ada:1/x?secret=y@db/shop",
            "postgres://ada:top@secret@db/shop",
            "postgres://ada@db/shop?sslmode=secret",
            "postgres://ada@db/shop?password=top&secret=x",
            "postgres://ada@db/shop&password=secret",
            "postgres://db?user=ada?password=secret",
            "postgres://ada@db?sslrootcert=ca.pem?password=secret",
        ] {
            let error = Address::parse(text, "").err().unwrap_or_else(|| panic!("{text}"));
            assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
        }
    }
}
