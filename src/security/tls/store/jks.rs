//! Java's own store format, JKS.

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use bytes::Buf;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::pbe::{WRONG_PASSWORD, utf16};
use super::{Passwords, Store};
use crate::security::tls::der::{self, Der};

pub const MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
/// The format mixes these words into its checksum.
const CHECKSUM_SALT: &[u8] = b"Mighty Aphrodite";
const SHORT: &str = "it is cut short";

type Sha1 = [u8; 20];

pub fn read(bytes: &[u8], passwords: Passwords<'_>) -> Result<Store> {
    let (body, checksum): (_, &Sha1) = bytes.split_last_chunk().context(SHORT)?;
    // As in Java, a trust store opens without its password.
    if let Some(password) = passwords.store {
        let intact = sha1(&[&utf16(password), CHECKSUM_SALT, body]) == *checksum;
        ensure!(intact, "{WRONG_PASSWORD}, or the file is damaged");
    }
    let rest = &mut body.strip_prefix(MAGIC).context(SHORT)?;
    ensure!(rest.try_get_u32()? == 2, "only version 2 of JKS is supported");

    let mut store = Store::default();
    for _ in 0..rest.try_get_u32()? {
        let (tag, _alias, _created) = (rest.try_get_u32()?, text(rest)?, rest.try_get_i64()?);
        let certificates = match tag {
            1 => {
                let protected = blob(rest)?;
                if let Some(password) = passwords.key {
                    store.keys.push(PrivatePkcs8KeyDer::from(recover(protected, password)?).into());
                }
                rest.try_get_u32()?
            }
            2 => 1,
            _ => bail!("it has an entry of unknown type {tag}"),
        };
        for _ in 0..certificates {
            let _format = text(rest)?;
            store.certificates.push(blob(rest)?.to_vec().into());
        }
    }
    Ok(store)
}

/// A key is XORed with a chain of hashes that starts from a salt, and followed by its own hash.
fn recover(protected: &[u8], password: &str) -> Result<Vec<u8>> {
    let mut info = Der(protected).sequence()?;
    let _algorithm = info.sequence()?;
    let (salt, rest): (&Sha1, _) =
        info.take(der::OCTET_STRING)?.split_first_chunk().context(SHORT)?;
    let (masked, check): (_, &Sha1) = rest.split_last_chunk().context(SHORT)?;
    let password = utf16(password);
    let hashes = std::iter::successors(Some(*salt), |last| Some(sha1(&[&password, last])));
    let mask = hashes.skip(1).flatten();
    let key: Vec<u8> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    let intact = sha1(&[&password, &key]) == *check;
    ensure!(intact, "cannot decrypt the private key; check ssl.key.password");
    Ok(key)
}

fn sha1(parts: &[&[u8]]) -> Sha1 {
    let mut hash = Sha1::default();
    hash.copy_from_slice(
        digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &parts.concat()).as_ref(),
    );
    hash
}

fn text<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::from(rest.try_get_u16()?);
    rest.split_off(..length).context(SHORT)
}

fn blob<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::try_from(rest.try_get_u32()?)?;
    rest.split_off(..length).context(SHORT)
}
