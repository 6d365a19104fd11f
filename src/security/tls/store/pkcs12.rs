//! PKCS#12 stores (RFC 7292), as `keytool` and `openssl pkcs12` write them.

use anyhow::{Result, bail, ensure};
use aws_lc_rs::hmac;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::pbe::{self, Purpose};
use super::{Passwords, Store};
use crate::security::tls::der::{self, Der};

const DATA: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_DATA: &str = "1.2.840.113549.1.7.6";
const KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const SHROUDED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";

pub fn read(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store> {
    let password = passwords.store.unwrap_or_default();
    let mut pfx = Der(bytes).sequence()?;
    ensure!(pfx.integer().is_ok_and(|version| version == 3), "it is not a PKCS12 store");
    let (_, mut content) = typed(&mut pfx)?;
    let safes = content.take(der::OCTET_STRING)?;
    if !pfx.is_empty() && passwords.store.is_some() {
        verify(pfx.sequence()?, safes, password)?;
    }

    let mut store = Store::default();
    let mut safes = Der(safes).sequence()?;
    while !safes.is_empty() {
        let (kind, mut content) = typed(&mut safes)?;
        let bags = match kind.as_str() {
            DATA => content.take(der::OCTET_STRING)?.to_vec(),
            ENCRYPTED_DATA => {
                let mut content = content.sequence()?;
                let _version = content.integer()?;
                let mut info = content.sequence()?;
                let _inner_kind = info.oid()?;
                pbe::decrypt(info.sequence()?, info.take(der::IMPLICIT_0)?, password)?
            }
            _ => bail!("content of type {kind} is not supported"),
        };
        read_bags(Der(&bags).sequence()?, passwords.key, &mut store)?;
    }
    Ok(store)
}

fn read_bags(mut bags: Der<'_>, key_password: Option<&str>, store: &mut Store) -> Result<()> {
    while !bags.is_empty() {
        let (kind, mut value) = typed(&mut bags)?;
        match (kind.as_str(), key_password) {
            (CERTIFICATE_BAG, _) => {
                let certificate = typed(&mut value)?.1.take(der::OCTET_STRING)?;
                store.certificates.push(certificate.to_vec().into());
            }
            (KEY_BAG, Some(_)) => {
                store.keys.push(PrivatePkcs8KeyDer::from(value.0.to_vec()).into())
            }
            (SHROUDED_KEY_BAG, Some(password)) => {
                let key = pbe::decrypt_key(value.0, password)?;
                store.keys.push(PrivatePkcs8KeyDer::from(key).into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The shape that contents, bags and certificates share: a type, then a value in `[0]`.
fn typed<'a>(outer: &mut Der<'a>) -> Result<(String, Der<'a>)> {
    let mut pair = outer.sequence()?;
    Ok((pair.oid()?, pair.enter(der::EXPLICIT_0)?))
}

fn verify(mut mac: Der<'_>, content: &[u8], password: &str) -> Result<()> {
    let mut digest = mac.sequence()?;
    let algorithm = match digest.sequence()?.oid()?.as_str() {
        "1.3.14.3.2.26" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        "2.16.840.1.101.3.4.2.1" => hmac::HMAC_SHA256,
        "2.16.840.1.101.3.4.2.2" => hmac::HMAC_SHA384,
        "2.16.840.1.101.3.4.2.3" => hmac::HMAC_SHA512,
        oid => bail!("integrity check {oid} is not supported; use HMAC-SHA-256"),
    };
    let expected = digest.take(der::OCTET_STRING)?;
    let salt = mac.take(der::OCTET_STRING)?;
    let iterations = if mac.is_empty() { 1 } else { mac.integer()? };
    let hash = algorithm.digest_algorithm();
    let key = pbe::pkcs12_key(hash, password, salt, iterations, Purpose::Mac, hash.output_len());
    let intact = hmac::verify(&hmac::Key::new(algorithm, &key), content, expected).is_ok();
    ensure!(intact, "{}, or the file is damaged", pbe::WRONG_PASSWORD);
    Ok(())
}
