use std::fs;

use crate::{Port, RedisServer, authority::Authority};

/// A Redis that also speaks TLS, under a certificate authority of its own, and asks clients for a
/// certificate from that authority.
#[derive(Debug)]
pub struct TlsServer {
    /// The server, whose plain port is for the test's own commands.
    pub server: RedisServer,
    /// The authority's certificate, in PEM.
    pub root_certificate: String,
    /// A certificate and its key for a client, in PEM.
    pub client_identity: (String, String),
    port: Port,
}

impl TlsServer {
    /// Makes the certificates and starts the server.
    pub fn start() -> Self {
        Self::named("127.0.0.1", &[])
    }

    /// One whose certificate is for `host` alone, with more command-line arguments.
    pub fn named(host: &str, args: &[&str]) -> Self {
        let authority = Authority::new();
        let port = Port::reserve();
        let number = port.number().to_string();
        let mut server = RedisServer::stopped(
            &[
                &["--tls-port", &number],
                &["--tls-cert-file", "cert.pem"],
                &["--tls-key-file", "key.pem"],
                &["--tls-ca-cert-file", "ca.pem"],
                args,
            ]
            .concat(),
        );
        let (certificate, key) = authority.issue(host);
        for (name, pem) in
            [("cert.pem", certificate), ("key.pem", key), ("ca.pem", authority.pem())]
        {
            fs::write(server.dir().join(name), pem).expect("writing a certificate");
        }
        server.restart();
        Self {
            server,
            root_certificate: authority.pem(),
            client_identity: authority.issue(host),
            port,
        }
    }

    /// Its `rediss://` URL.
    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.port.number())
    }
}
