//! Kafka's protocol below the level of single requests: frames, bounded decoding, and the
//! connection on which brokers and the command line call out.

mod connection;
mod decode;
mod encode;
mod envelope;

pub use connection::{Connection, Dial, Dialer, Handshake, Renewal};
pub use decode::{decode, decode_counting};
pub use encode::{encode_request, encode_response, finish_frame, start_response};
pub use envelope::Envelope;

/// Klamm's own request between quorum members, far above Kafka's keys. Its frame is the key, a
/// version and a correlation id, then an opaque body; the reply is the correlation id and a body.
pub const QUORUM_API_KEY: i16 = 20_000;

/// Klamm's own request that carries another on a user's behalf. See [`Envelope`].
pub const ENVELOPE_API_KEY: i16 = 20_001;

/// The key, version and correlation id that start every request.
pub const REQUEST_PREFIX_BYTES: usize = 8;
