//! A record's headers. The broker only copies them; its command line reads and writes them.

use super::records::take_nullable;
use super::{BatchBuilder, Record, varint};

impl<'a> Record<'a> {
    /// Each header's name and value, in order. Names may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        let count = varint::take_i32(&mut rest).unwrap_or(0);
        (0..count).map_while(move |_| Some((take_nullable(&mut rest)??, take_nullable(&mut rest)?)))
    }
}

impl BatchBuilder {
    /// Adds a record with headers at the next offset.
    pub fn push_with_headers(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(String, Option<Vec<u8>>)],
    ) {
        let mut encoded = Vec::new();
        varint::put(&mut encoded, headers.len() as i64);
        for (name, value) in headers {
            for field in [Some(name.as_bytes()), value.as_deref()] {
                varint::put(&mut encoded, field.map_or(-1, |bytes| bytes.len() as i64));
                encoded.extend_from_slice(field.unwrap_or_default());
            }
        }
        self.push_record(&Record { offset: 0, timestamp, key, value, headers: &encoded });
    }
}
