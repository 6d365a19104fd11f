//! The encoding of Kafka's coordinator records, which the protocol crate has no schemas for.
//!
//! A key opens with its record type and a value with its version, both 16 bits. The rest is in the
//! wire protocol's encoding, where flexible versions have compact lengths and tagged fields.

use uuid::Uuid;

use crate::record::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record does not fit its schema")]
pub struct Malformed;

pub struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

pub struct Reader<'a> {
    bytes: &'a [u8],
    flexible: bool,
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Writer {
            pub fn $type(&mut self, value: $type) -> &mut Self {
                self.raw(&value.to_be_bytes())
            }
        }

        impl Reader<'_> {
            pub fn $type(&mut self) -> Result<$type, Malformed> {
                self.fixed().map($type::from_be_bytes)
            }
        }
    )*};
}

integers!(i8 i16 i32 i64);

impl Writer {
    /// Starts a key with its record type, or a value with its version.
    pub fn new(prefix: i16, flexible: bool) -> Self {
        let mut writer = Self { bytes: Vec::with_capacity(96), flexible };
        writer.i16(prefix);
        writer
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn unsigned(&mut self, value: usize) -> &mut Self {
        varint::put_unsigned(&mut self.bytes, value as u64);
        self
    }

    pub fn uuid(&mut self, value: Uuid) -> &mut Self {
        self.raw(value.as_bytes())
    }

    /// Outside flexible versions the caller must have refused strings of over 32,767 bytes.
    pub fn string(&mut self, value: &str) -> &mut Self {
        self.nullable_string(Some(value))
    }

    pub fn nullable_string(&mut self, value: Option<&str>) -> &mut Self {
        if self.flexible {
            self.len(value.map(str::len));
        } else {
            self.i16(value.map_or(-1, |value| value.len() as i16));
        }
        self.raw(value.unwrap_or_default().as_bytes())
    }

    pub fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.len(Some(value.len())).raw(value)
    }

    /// The length that opens an array; `None` for a null one.
    pub fn len(&mut self, len: Option<usize>) -> &mut Self {
        if self.flexible {
            self.unsigned(len.map_or(0, |len| len + 1))
        } else {
            self.i32(len.map_or(-1, |len| len as i32))
        }
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.len(Some(items.len()));
        items.fold(self, write)
    }

    /// Ends a struct that sets no tagged field. Writes nothing outside flexible versions.
    pub fn no_tags(&mut self) -> &mut Self {
        self.tags(&[])
    }

    /// Ends a struct with these tagged fields, in ascending order. `None` leaves a field out.
    pub fn tags(&mut self, fields: &[(usize, Option<&[u8]>)]) -> &mut Self {
        if self.flexible {
            let present = fields.iter().filter_map(|&(tag, value)| Some((tag, value?)));
            self.unsigned(present.clone().count());
            for (tag, value) in present {
                self.unsigned(tag).unsigned(value.len()).raw(value);
            }
        }
        self
    }

    /// Starts the value of a tagged field, for [`Self::tags`].
    pub fn tagged() -> Self {
        Self { bytes: Vec::new(), flexible: true }
    }
}

impl<'a> Reader<'a> {
    /// Returns a key's record type or a value's version, and a reader of the rest, which is
    /// flexible if that number is at least `first_flexible`.
    pub fn new(bytes: &'a [u8], first_flexible: Option<i16>) -> Result<(i16, Self), Malformed> {
        let mut reader = Self { bytes, flexible: false };
        let prefix = reader.i16()?;
        reader.flexible = first_flexible.is_some_and(|first| prefix >= first);
        Ok((prefix, reader))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.bytes.split_off(..len).ok_or(Malformed)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    fn unsigned(&mut self) -> Result<usize, Malformed> {
        let value = varint::take_unsigned(&mut self.bytes).ok_or(Malformed)?;
        usize::try_from(value).map_err(|_| Malformed)
    }

    fn len(&mut self) -> Result<Option<usize>, Malformed> {
        Ok(if self.flexible {
            self.unsigned()?.checked_sub(1)
        } else {
            self.i32()?.try_into().ok()
        })
    }

    pub fn bool(&mut self) -> Result<bool, Malformed> {
        Ok(self.i8()? != 0)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Malformed> {
        self.fixed().map(Uuid::from_bytes)
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_string()?.ok_or(Malformed)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        let len = if self.flexible { self.len()? } else { self.i16()?.try_into().ok() };
        len.map(|len| str::from_utf8(self.take(len)?).map_err(|_| Malformed)).transpose()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.len()?.ok_or(Malformed)?;
        self.take(len)
    }

    /// Collects an array's items. A null array has none.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        (0..self.len()?.unwrap_or(0)).map(|_| read(self)).collect()
    }

    /// Ends a struct whose tagged fields are of no interest.
    pub fn skip_tags(&mut self) -> Result<(), Malformed> {
        self.tags(|_, _| Ok(()))
    }

    /// Ends a struct, giving `read` each tag and its value. Outside flexible versions there are none.
    pub fn tags(
        &mut self,
        mut read: impl FnMut(usize, &mut Reader<'a>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        for _ in 0..if self.flexible { self.unsigned()? } else { 0 } {
            let (tag, len) = (self.unsigned()?, self.unsigned()?);
            read(tag, &mut Reader { bytes: self.take(len)?, flexible: true })?;
        }
        Ok(())
    }
}
