//! Checks on a peer's certificate: rustls's own, with four allowances that Java makes and that
//! Kafka deployments rely on.
//!
//! - A certificate that is itself in the trust store is trusted, whoever signed it.
//! - A certificate without alternative names is valid for the host in its common name.
//! - An empty `ssl.endpoint.identification.algorithm` skips the host name.
//! - A certificate may be of X.509 version 1.

use std::sync::Arc;

use anyhow::ensure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::subject::{Certificate, name_parts};
use super::version_1::Version1;

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "it holds no usable certificate");
        Ok(Self { certificates, roots: Arc::new(roots), provider })
    }

    pub fn for_clients(self, required: bool) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let chains =
            WebPkiClientVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        Ok(Arc::new(ClientVerifier { trust: self, chains: chains.build()?, required }))
    }

    pub fn for_servers(self, check_name: bool) -> Arc<dyn ServerCertVerifier> {
        Arc::new(ServerVerifier { trust: self, check_name })
    }

    fn lists(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|trusted| trusted == certificate)
    }

    fn algorithms(&self) -> &WebPkiSupportedAlgorithms {
        &self.provider.signature_verification_algorithms
    }
}

/// The methods that both verifier traits have: that the peer holds its certificate's key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = self.trust.algorithms();
            match Version1::parse(certificate) {
                Some(old) => old.verify_tls12_signature(message, signature, algorithms),
                None => crypto::verify_tls12_signature(message, certificate, signature, algorithms),
            }
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = self.trust.algorithms();
            match Version1::parse(certificate) {
                Some(old) => old.verify_tls13_signature(message, signature, algorithms),
                None => crypto::verify_tls13_signature(message, certificate, signature, algorithms),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms().supported_schemes()
        }
    };
}

#[derive(Debug)]
struct ClientVerifier {
    trust: Trust,
    chains: Arc<dyn ClientCertVerifier>,
    required: bool,
}

impl ClientCertVerifier for ClientVerifier {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.lists(certificate) {
            return Ok(ClientCertVerified::assertion());
        }
        let Some(old) = Version1::parse(certificate) else {
            return self.chains.verify_client_cert(certificate, issuers, now);
        };
        old.verify(&self.trust.roots, self.trust.algorithms(), now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    verify_signatures!();
}

#[derive(Debug)]
struct ServerVerifier {
    trust: Trust,
    check_name: bool,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(old) = Version1::parse(certificate) {
            if !self.trust.lists(certificate) {
                old.verify(&self.trust.roots, self.trust.algorithms(), now)?;
            }
            return match !self.check_name || has_common_name(certificate, name) {
                true => Ok(ServerCertVerified::assertion()),
                false => Err(CertificateError::NotValidForName.into()),
            };
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        if !self.trust.lists(certificate) {
            let (roots, algorithms) = (&self.trust.roots, self.trust.algorithms().all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, issuers, now, algorithms)?;
        }
        match verify_server_name(&parsed, name) {
            Err(_) if !self.check_name => {}
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && has_common_name(certificate, name) => {}
            outcome => outcome?,
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

fn has_common_name(certificate: &[u8], name: &ServerName<'_>) -> bool {
    let ServerName::DnsName(name) = name else { return false };
    let parts = Certificate::parse(certificate).and_then(|parsed| name_parts(parsed.subject));
    let parts = parts.unwrap_or_default();
    let common = parts.iter().find_map(|part| part.strip_prefix("CN="));
    common.is_some_and(|common| common.eq_ignore_ascii_case(name.as_ref()))
}
