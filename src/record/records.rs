//! The records inside a batch, read in place.

use std::ops::ControlFlow;

use super::{Error, Header, varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// `None` makes the record a tombstone.
    pub value: Option<&'a [u8]>,
    /// The header count and the headers, checked but still encoded: the broker only copies them.
    pub(super) headers: &'a [u8],
}

/// Visits the records in `plain`, the uncompressed body of the batch that `header` opens.
#[inline]
pub(super) fn scan<T>(
    header: &Header<'_>,
    mut plain: &[u8],
    mut visit: impl FnMut(Record<'_>) -> ControlFlow<T>,
) -> Result<Option<T>, Error> {
    let (base_offset, base_timestamp) = (header.base_offset(), header.base_timestamp());
    let log_append_time = header.is_log_append_time().then(|| header.max_timestamp());
    for index in 0..header.record_count() {
        let Some(mut record) = take_record(&mut plain, base_offset, base_timestamp) else {
            return Err(Error::Record(index));
        };
        record.timestamp = log_append_time.unwrap_or(record.timestamp);
        if let ControlFlow::Break(found) = visit(record) {
            return Ok(Some(found));
        }
    }
    if plain.is_empty() { Ok(None) } else { Err(Error::Trailing(header.record_count())) }
}

#[inline(always)]
fn take_record<'a>(
    input: &mut &'a [u8],
    base_offset: i64,
    base_timestamp: i64,
) -> Option<Record<'a>> {
    let (_attributes, mut body) = take_nullable(input)??.split_first()?;
    let timestamp = base_timestamp.wrapping_add(varint::take_i64(&mut body)?);
    let offset = base_offset.wrapping_add(varint::take_i32(&mut body)?.into());
    let key = take_nullable(&mut body)?;
    let value = take_nullable(&mut body)?;
    if !matches!(body, [0]) {
        check_headers(body)?;
    }
    Some(Record { offset, timestamp, key, value, headers: body })
}

/// Succeeds if `input` is a count and exactly that many headers.
#[inline]
fn check_headers(mut input: &[u8]) -> Option<()> {
    for _ in 0..u32::try_from(varint::take_i32(&mut input)?).ok()? {
        let _key = take_nullable(&mut input)??;
        let _value = take_nullable(&mut input)?;
    }
    input.is_empty().then_some(())
}

/// A length and that many bytes. The outer `None` is a fault, the inner one a null.
#[inline(always)]
pub(super) fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(len) = usize::try_from(varint::take_i32(input)?) else {
        return Some(None);
    };
    let (bytes, rest) = input.split_at_checked(len)?;
    *input = rest;
    Some(Some(bytes))
}
