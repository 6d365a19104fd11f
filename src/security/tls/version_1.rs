//! X.509 version 1 certificates, which Java accepts and rustls does not. `openssl x509 -req`
//! writes them before OpenSSL 3.2, so most guides to Kafka's TLS lead to one.
//!
//! They have no extensions, so there is only the issuer's signature and the dates to check.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore};

use super::der::{self, Der};
use super::subject::Certificate;

pub struct Version1<'a> {
    fields: Certificate<'a>,
    signed: &'a [u8],
    algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Version1<'a> {
    /// `None` for any other certificate.
    pub fn parse(certificate: &'a [u8]) -> Option<Self> {
        let fields = Certificate::parse(certificate).ok().filter(|fields| fields.is_version_1)?;
        let mut parts = Der(certificate).sequence().ok()?;
        let (signed, algorithm) = (parts.element().ok()?.encoded, parts.take(der::SEQUENCE).ok()?);
        Some(Self { fields, signed, algorithm, signature: bits(&mut parts).ok()? })
    }

    pub fn verify(
        &self,
        roots: &RootCertStore,
        algorithms: &WebPkiSupportedAlgorithms,
        now: UnixTime,
    ) -> Result<(), Error> {
        let named = |algorithm: &&&dyn SignatureVerificationAlgorithm| {
            *algorithm.signature_alg_id() == *self.algorithm
        };
        // An authority that may sign only for some names is left to rustls's rules.
        let is_signed = (roots.roots.iter())
            .filter(|root| *root.subject == *self.fields.issuer && root.name_constraints.is_none())
            .any(|root| {
                let mut candidates = algorithms.all.iter().filter(named);
                let key = &root.subject_public_key_info;
                candidates.any(|algorithm| signs(*algorithm, key, self.signed, self.signature))
            });
        if !is_signed {
            return Err(Error::General(
                "the peer's certificate is X.509 version 1, and no authority in the trust store \
                 itself has signed it. Add its issuer there, or issue it again as version 3"
                    .into(),
            ));
        }
        let mut dates = Der(self.fields.validity);
        let (Ok(from), Ok(until)) = (date(&mut dates), date(&mut dates)) else {
            return Err(CertificateError::BadEncoding.into());
        };
        match Duration::from_secs(now.as_secs()) {
            now if now < from => Err(CertificateError::NotValidYet.into()),
            now if now > until => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    pub fn verify_tls12_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Der(self.fields.public_key).take(der::SEQUENCE).unwrap_or_default();
        let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut candidates = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match candidates.any(|algorithm| signs(*algorithm, key, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    pub fn verify_tls13_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.fields.public_key.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, algorithms)
    }
}

/// `key` is the content of a SubjectPublicKeyInfo.
fn signs(
    algorithm: &dyn SignatureVerificationAlgorithm,
    key: &[u8],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let mut key = Der(key);
    key.take(der::SEQUENCE).is_ok_and(|kind| *kind == *algorithm.public_key_alg_id())
        && bits(&mut key)
            .is_ok_and(|key| algorithm.verify_signature(key, message, signature).is_ok())
}

fn bits<'a>(elements: &mut Der<'a>) -> Result<&'a [u8]> {
    elements.take(der::BIT_STRING)?.strip_prefix(&[0]).context("it is not whole bytes")
}

/// `YYMMDDHHMMSSZ`, or the same with the century.
fn date(elements: &mut Der<'_>) -> Result<Duration> {
    let text = str::from_utf8(elements.element()?.content)?;
    let century = match text.len() {
        13 if text < "50" => "20",
        13 => "19",
        _ => "",
    };
    let text = format!("{century}{text}");
    ensure!(text.len() == 15 && text.is_ascii(), "it is no date");
    let [month, day, hour, minute, second] = [4, 6, 8, 10, 12].map(|at| &text[at..at + 2]);
    let text = format!("{}-{month}-{day}T{hour}:{minute}:{second}Z", &text[..4]);
    Ok(humantime::parse_rfc3339(&text)?.duration_since(UNIX_EPOCH)?)
}

#[cfg(test)]
pub(super) mod tests {
    use rcgen::{CertificateParams, KeyPair, SigningKey, date_time_ymd};

    use super::*;

    fn wrap(tag: u8, content: &[u8]) -> Vec<u8> {
        let length = match content.len() {
            short @ ..0x80 => vec![short as u8],
            medium @ ..0x100 => vec![0x81, medium as u8],
            long => vec![0x82, (long >> 8) as u8, long as u8],
        };
        [&[tag], &length[..], content].concat()
    }

    /// The fields of `model` from its serial number to its key, signed by `signer`.
    pub fn version_1(model: &[u8], signer: &KeyPair) -> Vec<u8> {
        let mut fields = Der(model).sequence().unwrap().sequence().unwrap();
        let fields = [(); 7].map(|()| fields.element().unwrap().encoded);
        let signed = wrap(der::SEQUENCE, &fields[1..].concat());
        let signature = wrap(der::BIT_STRING, &[vec![0], signer.sign(&signed).unwrap()].concat());
        wrap(der::SEQUENCE, &[&signed, fields[2], &signature].concat())
    }

    #[test]
    fn it_needs_the_signature_of_a_trusted_authority_and_a_date_within_its_own() {
        let (authority, stranger) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::default();
        params.not_before = date_time_ymd(2020, 1, 1);
        params.not_after = date_time_ymd(2060, 1, 1);
        let model = params.self_signed(&authority).unwrap();
        assert!(Version1::parse(model.der()).is_none());
        let mut roots = RootCertStore::empty();
        roots.add(model.der().clone()).unwrap();
        let algorithms =
            rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verdict = |signer, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_hours((year - 1970) * 365 * 24));
            let certificate = version_1(model.der(), signer);
            format!("{:?}", Version1::parse(&certificate).unwrap().verify(&roots, &algorithms, now))
        };
        assert_eq!(verdict(&authority, 2030), "Ok(())");
        assert!(verdict(&authority, 2019).contains("NotValidYet"));
        assert!(verdict(&authority, 2061).contains("Expired"));
        assert!(verdict(&stranger, 2030).contains("X.509 version 1"));
    }
}
