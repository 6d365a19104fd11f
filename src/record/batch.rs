//! A borrowed view of one whole batch, and of a run of them.

use std::ops::{ControlFlow, Deref};

use super::{Error, HEADER_LEN, Header, Record, compression, header, records};

/// Stored batches passed the produce path's tighter bound, and may since have been compressed
/// better, so only the format limits them.
const STORED_LIMIT: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: Header<'a>,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The first batch in `bytes`. Looks at neither its checksum nor its records.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let header = Header::parse(bytes)?;
        let bytes = bytes.get(..header.len()).ok_or(Error::Truncated)?;
        Ok(Self { header, bytes })
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn check_crc(&self) -> Result<(), Error> {
        let (stored, computed) = (self.crc(), header::checksum(self.bytes));
        if stored == computed { Ok(()) } else { Err(Error::Crc { stored, computed }) }
    }

    pub fn for_each_record(&self, visit: impl FnMut(Record<'_>)) -> Result<(), Error> {
        self.for_each_record_within(STORED_LIMIT, visit)
    }

    /// The first value that `find` gives for a record.
    pub fn find_record<T>(
        &self,
        mut find: impl FnMut(Record<'_>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        self.scan(STORED_LIMIT, |record| {
            find(record).map_or(ControlFlow::Continue(()), ControlFlow::Break)
        })
    }

    /// Fails if the records decompress to more than `limit` bytes.
    #[inline]
    pub(super) fn for_each_record_within(
        &self,
        limit: usize,
        mut visit: impl FnMut(Record<'_>),
    ) -> Result<(), Error> {
        let visit_all = |record: Record<'_>| {
            visit(record);
            ControlFlow::<()>::Continue(())
        };
        self.scan(limit, visit_all).map(drop)
    }

    #[inline]
    fn scan<T>(
        &self,
        limit: usize,
        visit: impl FnMut(Record<'_>) -> ControlFlow<T>,
    ) -> Result<Option<T>, Error> {
        let plain = compression::decompress(self.compression(), &self.bytes[HEADER_LEN..], limit)?;
        records::scan(&self.header, &plain, visit)
    }
}

impl<'a> Deref for Batch<'a> {
    type Target = Header<'a>;

    fn deref(&self) -> &Header<'a> {
        &self.header
    }
}

/// The whole batches in `bytes`. A partial one at the end, which a fetch's byte limit may leave,
/// ends the run quietly; any other fault ends it with an error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, Error>> {
    std::iter::from_fn(move || match Batch::parse(bytes) {
        Ok(batch) => {
            bytes = &bytes[batch.len()..];
            Some(Ok(batch))
        }
        Err(Error::Truncated) => None,
        Err(error) => {
            bytes = &[];
            Some(Err(error))
        }
    })
}
