//! TLS through rustls, with libpq's rules for what is checked.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use cocache_core::{BoxError, Error};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::{
    Certificate, TbsCertificate, Version,
    der::{Decode, Encode, oid::db::rfc4519::CN},
    ext::pkix::SubjectAltName,
};

use super::address::{Files, SslMode};
use crate::invalid;

impl Files {
    pub(super) fn connector(&self, mode: SslMode) -> Result<MakeRustlsConnect, Error> {
        let config =
            self.config(mode).map_err(|cause| invalid(format!("PostgreSQL's TLS: {cause}")));
        config.map(MakeRustlsConnect::new)
    }

    fn config(&self, mode: SslMode) -> Result<ClientConfig, BoxError> {
        let provider = CryptoProvider::get_default().cloned();
        #[allow(deprecated, reason = "ring is only the fallback, and builds without CMake or NASM")]
        let provider = provider.unwrap_or_else(|| Arc::new(crypto::ring::default_provider()));
        let verifier = Verifier {
            roots: self.roots(mode)?,
            checks_name: mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match file(self.certificate.as_deref(), "postgresql.crt") {
            Some(certificate) => {
                let key = file(self.key.as_deref(), "postgresql.key")
                    .ok_or("`sslcert` needs `sslkey`")?;
                // The parser's own message may quote the key.
                let key = PrivateKeyDer::from_pem_file(&key)
                    .map_err(|_| format!("{} has no private key in PEM", key.display()))?;
                // `with_client_auth_cert` would refuse a certificate of version 1.
                let own = CertifiedKey::new(
                    certificates(&certificate)?,
                    provider.key_provider.load_private_key(key)?,
                );
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    /// As in libpq, authorities that are there are used in every mode.
    fn roots(&self, mode: SslMode) -> Result<Option<Vec<CertificateDer<'static>>>, BoxError> {
        if self.roots.as_deref() == Some("system") {
            return Ok(Some(rustls_native_certs::load_native_certs().certs));
        }
        match (file(self.roots.as_deref(), "root.crt"), file(None, "root.crl")) {
            (Some(_), Some(list)) => {
                Err(format!("a list of revoked certificates is not supported: {}", list.display())
                    .into())
            }
            (Some(roots), None) => certificates(&roots).map(Some),
            (None, _) if mode >= SslMode::VerifyCa => {
                Err("this `sslmode` needs `sslrootcert=FILE` or `sslrootcert=system`".into())
            }
            (None, _) => Ok(None),
        }
    }
}

/// The file that is `named`, or else the usual one if that exists.
fn file(named: Option<&str>, usual: &str) -> Option<PathBuf> {
    let usual = || Some(std::env::home_dir()?.join(".postgresql").join(usual));
    named.map(PathBuf::from).or_else(|| usual().filter(|path| path.exists()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if all.is_empty() => {
            Err(format!("{} has no certificate in PEM", path.display()).into())
        }
        all => Ok(all.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?),
    }
}

/// rustls's own accepts no certificate that is its own authority, is of version 1, or has its name only in
/// its subject. PostgreSQL's manual makes all three.
#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let is_current = |it: &Certificate| {
            let validity = it.tbs_certificate.validity;
            let [from, until] = [validity.not_before, validity.not_after]
                .map(|time| time.to_unix_duration().as_secs());
            (from..=until).contains(&now.as_secs())
        };
        let (own, algorithms) = (parse(certificate)?, self.algorithms.all);
        let mut roots = roots.iter().filter(|root| parse(root).is_ok_and(|root| is_current(&root)));
        if !is_current(&own) {
            return Err(CertificateError::Expired.into());
        } else if own.tbs_certificate.version == Version::V1 {
            let has_signed = |root| parse(root).is_ok_and(|root| self.has_signed(&root, &own));
            roots.any(has_signed).then_some(()).ok_or(CertificateError::UnknownIssuer)?;
        } else if !roots.clone().any(|root| root == certificate) {
            let (mut anchors, parsed) = (RootCertStore::empty(), certificate.try_into()?);
            anchors.add_parsable_certificates(roots.cloned());
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &anchors,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name && !has_only_common_name(&own.tbs_certificate, &name.to_str()) {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the key alone, which works for certificates of version 1 too.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// A certificate of version 1 has no extensions, so its signature is all that there is to check.
    fn has_signed(&self, root: &Certificate, certificate: &Certificate) -> bool {
        let (root, Ok(message)) = (&root.tbs_certificate, certificate.tbs_certificate.to_der())
        else {
            return false;
        };
        let (key, signature) = (
            root.subject_public_key_info.subject_public_key.raw_bytes(),
            certificate.signature.raw_bytes(),
        );
        root.subject == certificate.tbs_certificate.issuer
            && self
                .algorithms
                .all
                .iter()
                .any(|it| it.verify_signature(key, &message, signature).is_ok())
    }
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

/// Whether the certificate lists no names, and its subject is `host`.
fn has_only_common_name(certificate: &TbsCertificate, host: &str) -> bool {
    let mut parts = certificate.subject.0.iter().flat_map(|names| names.0.iter());
    let name = parts.find(|part| part.oid == CN).map(|part| part.value.value());
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let mut accepted = [Some(host), wildcard.as_deref()].into_iter().flatten();
    matches!(certificate.get::<SubjectAltName>(), Ok(None))
        && name.is_some_and(|name| accepted.any(|it| it.as_bytes().eq_ignore_ascii_case(name)))
}
