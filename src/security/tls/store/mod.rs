//! Key stores and trust stores in the three formats that Kafka reads.

mod jks;
mod pbe;
mod pem;
mod pkcs12;

use anyhow::{Context, Result, bail};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::der;
use super::subject::Certificate;

#[derive(Clone, Copy, Default)]
pub struct Passwords<'a> {
    pub store: Option<&'a str>,
    /// `None` leaves the keys out, as a trust store needs none.
    pub key: Option<&'a str>,
}

#[derive(Default)]
pub struct Store {
    keys: Vec<PrivateKeyDer<'static>>,
    certificates: Vec<CertificateDer<'static>>,
}

impl Store {
    /// The content tells the format. Java does the same, which is why so many files named `.jks`
    /// and declared as JKS are PKCS12.
    pub fn read(bytes: &[u8], passwords: Passwords<'_>) -> Result<Self> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.contains(pem::BEGIN));
        match text {
            Some(text) => pem::read(text, passwords),
            None if bytes.starts_with(jks::MAGIC) => jks::read(bytes, passwords),
            None if bytes.starts_with(&[der::SEQUENCE]) => pkcs12::read(bytes, passwords),
            None => bail!("it is not in PEM, PKCS12 or JKS format"),
        }
    }

    /// The first key, with its certificate and then that certificate's issuers.
    pub fn identity(self, provider: &CryptoProvider) -> Result<CertifiedKey> {
        let key = self.keys.into_iter().next().context("it holds no private key")?;
        let key = provider.key_provider.load_private_key(key).context(
            "the key is not RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519",
        )?;
        let mut others = self.certificates;
        let public_key = key.public_key().context("the key has no public part")?;
        let certifies = |certificate: &CertificateDer<'_>| {
            Certificate::parse(certificate).is_ok_and(|parsed| parsed.public_key == &*public_key)
        };
        let leaf = others.iter().position(certifies);
        let mut chain = vec![others.remove(leaf.context("it holds no certificate for its key")?)];
        while let Some(issuer) = chain.last().and_then(|last| find_issuer(last, &others)) {
            chain.push(others.remove(issuer));
        }
        Ok(CertifiedKey::new(chain, key.clone()))
    }

    pub fn certificates(self) -> Vec<CertificateDer<'static>> {
        self.certificates
    }
}

fn find_issuer(certificate: &[u8], candidates: &[CertificateDer<'_>]) -> Option<usize> {
    let Certificate { issuer, subject, .. } = Certificate::parse(certificate).ok()?;
    let issued = |candidate: &CertificateDer<'_>| {
        Certificate::parse(candidate).is_ok_and(|candidate| candidate.subject == issuer)
    };
    candidates.iter().position(issued).filter(|_| issuer != subject)
}
