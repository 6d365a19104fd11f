//! Variable-length integers: seven bits a byte, low bits first. Signed ones are zigzag-coded.

/// Takes an unsigned varint of up to 64 bits from the front of `input`.
#[inline(always)]
pub fn take_unsigned(input: &mut &[u8]) -> Option<u64> {
    // Nearly every length and delta in a record fits in two bytes.
    let (value, rest) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => split_long(input)?,
    };
    *input = rest;
    Some(value)
}

fn split_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take_unsigned(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Refuses more than five bytes even when the value fits, because Java's consumer would.
#[inline(always)]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    let zigzag = match **input {
        [low @ ..0x80, ref rest @ ..] => {
            *input = rest;
            u32::from(low)
        }
        [low, high @ ..0x80, ref rest @ ..] => {
            *input = rest;
            u32::from(low & 0x7f) | u32::from(high) << 7
        }
        _ => {
            let (value, rest) = split_long(input)?;
            if input.len() - rest.len() > 5 {
                return None;
            }
            *input = rest;
            u32::try_from(value).ok()?
        }
    };
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

pub fn put_unsigned(output: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

pub fn put(output: &mut Vec<u8>, value: i64) {
    put_unsigned(output, zigzag(value));
}

/// The number of bytes that [`put`] writes.
pub fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
