//! Password-based encryption in key stores and PEM keys: PBES2 (RFC 8018), and the older
//! PKCS#12 schemes (RFC 7292) that Java 8 and OpenSSL 1 wrote.

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::cipher::{self, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use aws_lc_rs::{digest, pbkdf2};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipher, BlockDecryptMut, InnerIvInit, KeyInit};

use crate::security::tls::der::{self, Der};

pub const WRONG_PASSWORD: &str = "the password is wrong";

/// Opens an EncryptedPrivateKeyInfo and returns the PKCS#8 key in it.
pub fn decrypt_key(encrypted: &[u8], password: &str) -> Result<Vec<u8>> {
    let mut info = Der(encrypted).sequence()?;
    let key = decrypt(info.sequence()?, info.take(der::OCTET_STRING)?, password);
    // One wrong password in 256 leaves valid padding.
    let key = key.and_then(|key| {
        let whole = Der(&key).element().is_ok_and(|element| element.encoded.len() == key.len());
        ensure!(whole, WRONG_PASSWORD);
        Ok(key)
    });
    key.context("cannot decrypt the private key; check ssl.key.password")
}

/// `scheme` is the content of an AlgorithmIdentifier.
pub fn decrypt(mut scheme: Der<'_>, ciphertext: &[u8], password: &str) -> Result<Vec<u8>> {
    let (oid, mut parameters) = (scheme.oid()?, scheme.sequence()?);
    if oid == "1.2.840.113549.1.5.13" {
        return pbes2(parameters, ciphertext, password);
    }
    let (salt, iterations) = (parameters.take(der::OCTET_STRING)?, parameters.integer()?);
    let derive = |purpose, length| {
        pkcs12_key(&digest::SHA1_FOR_LEGACY_USE_ONLY, password, salt, iterations, purpose, length)
    };
    let iv = derive(Purpose::Iv, 8);
    let rc2 = |length| rc2::Rc2::new_with_eff_key_len(&derive(Purpose::Key, length), length * 8);
    match oid.as_str() {
        "1.2.840.113549.1.12.1.3" => triple_des(&derive(Purpose::Key, 24), &iv, ciphertext),
        "1.2.840.113549.1.12.1.5" => legacy_cbc(rc2(16), &iv, ciphertext),
        "1.2.840.113549.1.12.1.6" => legacy_cbc(rc2(5), &iv, ciphertext),
        _ => bail!("encryption scheme {oid} is not supported; encrypt it with AES-256-CBC"),
    }
}

fn pbes2(mut parameters: Der<'_>, ciphertext: &[u8], password: &str) -> Result<Vec<u8>> {
    let (mut derivation, mut encryption) = (parameters.sequence()?, parameters.sequence()?);
    ensure!(derivation.oid()? == "1.2.840.113549.1.5.12", "only PBKDF2 is supported for keys");
    let mut derivation = derivation.sequence()?;
    let salt = derivation.take(der::OCTET_STRING)?;
    let iterations = NonZeroU32::new(derivation.integer()?).context("it has no iterations")?;
    if derivation.next_is(der::INTEGER) {
        let _key_length = derivation.integer()?;
    }
    let function = if derivation.is_empty() { None } else { Some(derivation.sequence()?.oid()?) };
    let function = match function.as_deref() {
        None | Some("1.2.840.113549.2.7") => pbkdf2::PBKDF2_HMAC_SHA1,
        Some("1.2.840.113549.2.9") => pbkdf2::PBKDF2_HMAC_SHA256,
        Some("1.2.840.113549.2.10") => pbkdf2::PBKDF2_HMAC_SHA384,
        Some("1.2.840.113549.2.11") => pbkdf2::PBKDF2_HMAC_SHA512,
        Some(oid) => bail!("key derivation {oid} is not supported; use HMAC-SHA-256"),
    };
    let derive = |length| {
        let mut key = vec![0; length];
        pbkdf2::derive(function, iterations, salt, password.as_bytes(), &mut key);
        key
    };

    let (oid, iv) = (encryption.oid()?, encryption.take(der::OCTET_STRING)?);
    let (algorithm, length) = match oid.as_str() {
        "2.16.840.1.101.3.4.1.2" => (&cipher::AES_128, 16),
        "2.16.840.1.101.3.4.1.22" => (&cipher::AES_192, 24),
        "2.16.840.1.101.3.4.1.42" => (&cipher::AES_256, 32),
        "1.2.840.113549.3.7" => return triple_des(&derive(24), iv, ciphertext),
        _ => bail!("cipher {oid} is not supported; encrypt it with AES-256-CBC"),
    };
    let key = UnboundCipherKey::new(algorithm, &derive(length))?;
    let mut buffer = ciphertext.to_vec();
    let plain = PaddedBlockDecryptingKey::cbc_pkcs7(key)?
        .decrypt(&mut buffer, DecryptionContext::Iv128(iv.try_into()?));
    Ok(plain.map_err(|_| anyhow!(WRONG_PASSWORD))?.to_vec())
}

fn triple_des(key: &[u8], iv: &[u8], ciphertext: &[u8]) -> Result<Vec<u8>> {
    let cipher = des::TdesEde3::new_from_slice(key).ok().context("bad key length")?;
    legacy_cbc(cipher, iv, ciphertext)
}

fn legacy_cbc<C>(cipher: C, iv: &[u8], ciphertext: &[u8]) -> Result<Vec<u8>>
where
    C: BlockCipher + BlockDecryptMut,
{
    let mode = cbc::Decryptor::inner_iv_slice_init(cipher, iv).ok().context("bad IV length")?;
    let mut buffer = ciphertext.to_vec();
    Ok(mode.decrypt_padded_mut::<Pkcs7>(&mut buffer).ok().context(WRONG_PASSWORD)?.to_vec())
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

/// The key derivation of RFC 7292, appendix B.
pub fn pkcs12_key(
    hash: &'static digest::Algorithm,
    password: &str,
    salt: &[u8],
    iterations: u32,
    purpose: Purpose,
    length: usize,
) -> Vec<u8> {
    let block = hash.block_len();
    let whole_blocks = |bytes: &[u8]| -> Vec<u8> {
        bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(block)).collect()
    };
    let password = [utf16(password), vec![0, 0]].concat();
    let mut input = [whole_blocks(salt), whole_blocks(&password)].concat();
    let mut key = Vec::new();
    while key.len() < length {
        let first = digest::digest(hash, &[&vec![purpose as u8; block], &input[..]].concat());
        let last = (1..iterations).fold(first, |last, _| digest::digest(hash, last.as_ref()));
        key.extend_from_slice(last.as_ref());
        let addend = whole_blocks(last.as_ref());
        for number in input.chunks_mut(block) {
            let mut carry = true;
            for (digit, &added) in number.iter_mut().zip(&addend).rev() {
                (*digit, carry) = digit.carrying_add(added, carry);
            }
        }
    }
    key.truncate(length);
    key
}

/// A password as Java's `char`s, big-endian.
pub fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
