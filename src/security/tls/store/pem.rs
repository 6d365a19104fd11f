//! PEM, from a file or from a setting (KIP-651).

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

use super::{Passwords, Store, pbe};

pub const BEGIN: &str = "-----BEGIN ";

/// Line breaks do not matter, because a properties file folds a block into one line.
pub fn read(text: &str, passwords: Passwords<'_>) -> Result<Store> {
    let mut store = Store::default();
    for block in text.split(BEGIN).skip(1) {
        let (label, rest) = block.split_once("-----").context("a BEGIN line is malformed")?;
        let (body, _) = rest.split_once("-----END ").context("a block has no END line")?;
        let decode = || {
            ensure!(
                !body.contains("Proc-Type"),
                "the key is in OpenSSL's old encrypted form; convert it with `openssl pkcs8 -topk8`"
            );
            let body: String = body.split_whitespace().collect();
            BASE64_STANDARD.decode(body).ok().context("a block is not valid base64")
        };
        match (label, passwords.key) {
            ("CERTIFICATE", _) => store.certificates.push(decode()?.into()),
            ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                let key = pbe::decrypt_key(&decode()?, password)?;
                store.keys.push(PrivatePkcs8KeyDer::from(key).into());
            }
            ("PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY", Some(_)) => {
                store.keys.push(PrivateKeyDer::try_from(decode()?).map_err(anyhow::Error::msg)?);
            }
            _ => {}
        }
    }
    Ok(store)
}
