//! Certificates made for one test.

use std::sync::Arc;

use klamm::ClusterBuilder;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::support::Client;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM.
pub struct Identity {
    pub key: String,
    pub certificate: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = subject(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for `CN=name,O=Test` that is valid for `hosts`.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = subject(name, hosts).signed_by(&key, &self.0).unwrap().pem();
        Identity { key: key.serialize_pem(), certificate }
    }

    pub fn node(&self) -> Identity {
        self.issue("node", &["127.0.0.1"])
    }

    /// Gives the nodes a certificate of this authority, and has them trust it.
    pub fn secure(&self, builder: ClusterBuilder) -> ClusterBuilder {
        self.node().install(builder).set("ssl.truststore.certificates", self.pem())
    }

    /// A client that trusts this authority. Its first request does the handshake.
    pub fn connect(&self, address: impl ToString, identity: Option<&Identity>) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(Identity { key, certificate }) => {
                let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                config.with_client_auth_cert(chain, key).unwrap()
            }
        };
        Client::connect(address).with_tls(Arc::new(config))
    }
}

impl Identity {
    pub fn install(&self, builder: ClusterBuilder) -> ClusterBuilder {
        builder
            .set("ssl.keystore.key", &self.key)
            .set("ssl.keystore.certificate.chain", &self.certificate)
    }

    pub fn pem(&self) -> String {
        format!("{}{}", self.key, self.certificate)
    }
}

fn subject(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name = rcgen::DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Test");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
