//! Checks on a peer's certificate: rustls's own, with four allowances that Java makes and that
//! Kafka deployments rely on.
//!
//! - A certificate that is itself in the trust store is trusted, whoever signed it.
//! - A certificate without alternative names is valid for the host in its common name.
//! - An empty `ssl.endpoint.identification.algorithm` skips the host name.
//! - A certificate may be of X.509 version 1.
//!
//! Also as in Java, only an authority's certificate vouches for others. rustls would take any
//! that is in the trust store.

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
    /// Of all the certificates. Clients offer one that these issued, which may be self-signed.
    subjects: Vec<DistinguishedName>,
    /// The authorities among them, if any.
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> anyhow::Result<Self> {
        let (mut all, mut roots) = (RootCertStore::empty(), RootCertStore::empty());
        all.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!all.is_empty(), "it holds no usable certificate");
        roots.add_parsable_certificates(authorities(&certificates));
        Ok(Self { certificates, subjects: all.subjects(), roots: Arc::new(roots), provider })
    }

    pub fn for_clients(self, required: bool) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let chains =
            WebPkiClientVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        let chains = (!self.roots.is_empty()).then(|| chains.build()).transpose()?;
        Ok(Arc::new(ClientVerifier { trust: self, chains, required }))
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
    chains: Option<Arc<dyn ClientCertVerifier>>,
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
            let chains = self.chains.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            return chains.verify_client_cert(certificate, &authorities(issuers), now);
        };
        old.verify(&self.trust.roots, self.trust.algorithms(), now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.subjects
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
            let issuers = authorities(issuers);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, &issuers, now, algorithms)?;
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

fn authorities<'a>(certificates: &[CertificateDer<'a>]) -> Vec<CertificateDer<'a>> {
    let is_authority = |certificate: &&CertificateDer<'_>| {
        Certificate::parse(certificate).and_then(|parsed| parsed.is_authority()).unwrap_or(false)
    };
    certificates.iter().filter(is_authority).cloned().collect()
}

fn has_common_name(certificate: &[u8], name: &ServerName<'_>) -> bool {
    let ServerName::DnsName(name) = name else { return false };
    let parts = Certificate::parse(certificate).and_then(|parsed| name_parts(parsed.subject));
    let parts = parts.unwrap_or_default();
    let common = parts.iter().find_map(|part| part.strip_prefix("CN="));
    common.is_some_and(|common| common.eq_ignore_ascii_case(name.as_ref()))
}

#[cfg(test)]
mod tests {
    use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign};
    use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};

    use super::super::version_1::tests::version_1;
    use super::*;

    /// Whether `certificate` passes, which must be the same for a client's and a server's.
    fn passes(listed: &CertificateDer<'static>, certificate: &CertificateDer<'_>) -> bool {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trust = || Trust::new(vec![listed.clone()], provider.clone()).unwrap();
        let (clients, servers) = (trust().for_clients(true).unwrap(), trust().for_servers(false));
        assert_eq!(clients.root_hint_subjects().len(), 1);
        let (name, now) = ("node".try_into().unwrap(), UnixTime::now());
        let passed = clients.verify_client_cert(certificate, &[], now).is_ok();
        assert_eq!(servers.verify_server_cert(certificate, &[], &name, &[], now).is_ok(), passed);
        passed
    }

    #[test]
    fn a_listed_certificate_vouches_for_others_only_if_it_is_an_authoritys() {
        let authority = || IsCa::Ca(BasicConstraints::Unconstrained);
        for (is_ca, usages, vouches) in [
            (authority(), vec![], true),
            (authority(), vec![DigitalSignature, KeyCertSign], true),
            (authority(), vec![DigitalSignature], false),
            (IsCa::ExplicitNoCa, vec![KeyCertSign], false),
            (IsCa::NoCa, vec![], false),
        ] {
            let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
            params.not_before = rcgen::date_time_ymd(2020, 1, 1);
            let (other_key, other) = (KeyPair::generate().unwrap(), params.clone());
            (params.is_ca, params.key_usages) = (is_ca, usages);
            let listed = params.self_signed(&key).unwrap();
            let signed = other.signed_by(&other_key, &Issuer::new(params, &key)).unwrap();
            let (listed, signed) = (listed.der(), signed.der());
            assert!(passes(listed, listed));
            assert_eq!(passes(listed, signed), vouches);
            assert_eq!(passes(listed, &version_1(signed, &key).into()), vouches);
            assert!(passes(&version_1(listed, &key).into(), signed));
        }
    }
}
