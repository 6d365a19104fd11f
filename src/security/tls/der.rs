//! Just enough DER to open key stores and to read a certificate's subject.

use anyhow::{Context, Result, ensure};

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
/// `[0]`, constructed.
pub const EXPLICIT_0: u8 = 0xa0;
/// `[3]`, constructed.
pub const EXPLICIT_3: u8 = 0xa3;
/// `[0]`, primitive.
pub const IMPLICIT_0: u8 = 0x80;

/// A cursor over consecutive elements.
#[derive(Clone, Copy)]
pub struct Der<'a>(pub &'a [u8]);

pub struct Element<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// Tag, length and content.
    pub encoded: &'a [u8],
}

impl<'a> Der<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn next_is(&self, tag: u8) -> bool {
        self.0.first() == Some(&tag)
    }

    pub fn element(&mut self) -> Result<Element<'a>> {
        const SHORT: &str = "its DER encoding is cut short";
        let (&[tag, first], rest) = self.0.split_first_chunk().context(SHORT)?;
        let (length, rest) = if first < 0x80 {
            (usize::from(first), rest)
        } else {
            ensure!(matches!(first, 0x81..=0x84), "it is not encoded in DER");
            let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f)).context(SHORT)?;
            (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
        };
        let (content, rest) = rest.split_at_checked(length).context(SHORT)?;
        let encoded = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Ok(Element { tag, content, encoded })
    }

    pub fn take(&mut self, tag: u8) -> Result<&'a [u8]> {
        let element = self.element()?;
        ensure!(element.tag == tag, "it has DER tag {:#04x} in place of {tag:#04x}", element.tag);
        Ok(element.content)
    }

    pub fn enter(&mut self, tag: u8) -> Result<Der<'a>> {
        self.take(tag).map(Der)
    }

    pub fn sequence(&mut self) -> Result<Der<'a>> {
        self.enter(SEQUENCE)
    }

    /// One that is left out when false.
    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.next_is(BOOLEAN) && self.take(BOOLEAN)?.iter().any(|&byte| byte != 0))
    }

    pub fn integer(&mut self) -> Result<u32> {
        let push = |value: u32, &digit: &u8| Some(value.checked_mul(256)? | u32::from(digit));
        self.take(INTEGER)?.iter().try_fold(0, push).context("an integer in it is too large")
    }

    /// An object identifier in dotted form.
    pub fn oid(&mut self) -> Result<String> {
        let mut text = String::new();
        let mut arc = 0_u128;
        for &byte in self.take(OID)? {
            arc = arc.checked_mul(128).context("an OID in it is too large")?;
            arc |= u128::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                text += &if text.is_empty() {
                    // The first number packs two arcs.
                    let first = (arc / 40).min(2);
                    format!("{first}.{}", arc - first * 40)
                } else {
                    format!(".{arc}")
                };
                arc = 0;
            }
        }
        Ok(text)
    }
}
