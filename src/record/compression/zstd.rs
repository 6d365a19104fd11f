//! Zstandard, with one context of each kind per thread.

use std::cell::RefCell;
use std::io;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{self, DCtx};

use super::{Fault, Output};

/// `ZSTD_error_dstSize_tooSmall`, as the library returns it. The number is part of its stable API.
const OUTPUT_TOO_SMALL: usize = 70_usize.wrapping_neg();

/// A block takes at least three bytes and gives at most 128 KiB.
const MAX_EXPANSION: usize = (128 << 10) / 3 + 1;

thread_local! {
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
}

/// Decodes in one call, with the output as the window. Streaming would copy every byte once more,
/// and let a frame's header size a buffer.
pub fn decompress(input: &[u8], output: &mut Output) -> Result<(), Fault> {
    let mut wanted = 1;
    loop {
        let room = output.room(wanted)?;
        match DECOMPRESSOR.with_borrow_mut(|context| context.decompress(room, input)) {
            Ok(written) => return output.advance(written),
            // Some damaged frames get this answer however much room they are given.
            Err(OUTPUT_TOO_SMALL) if room.len() / MAX_EXPANSION < input.len() => {
                wanted = room.len() + 1;
            }
            Err(_) => return Err(Fault::Malformed),
        }
    }
}

pub fn compress(plain: &[u8], level: Option<i32>, output: Vec<u8>) -> io::Result<Vec<u8>> {
    let mut cursor = io::Cursor::new(output);
    cursor.set_position(cursor.get_ref().len() as u64);
    cursor.get_mut().reserve(zstd_safe::compress_bound(plain.len()));
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))?;
        compressor.compress_to_buffer(plain, &mut cursor)
    })?;
    Ok(cursor.into_inner())
}
