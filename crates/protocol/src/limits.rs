//! The fixed limits of the protocol layer, each with what happens on reaching it.

/// The smallest `frame_max` that a client may choose. A lower one closes the connection with 530.
pub const MIN_FRAME_MAX: u32 = 4096;

/// The largest frame payload before `connection.open`, which leaves room for a big JWT. More is 501.
pub const MAX_HANDSHAKE_FRAME: u32 = 32 * 1024;

/// How many `connection.secure-ok` one login may send. More closes the connection with 530.
pub const MAX_SASL_ROUNDS: u8 = 16;

/// How deeply tables and arrays may nest, the outermost table included. Deeper closes the connection with 502.
pub const MAX_TABLE_DEPTH: usize = 32;

/// The size of the arguments table of a method, in bytes. More closes the channel with 406.
pub const MAX_ARGUMENT_BYTES: usize = 128 * 1024;

/// The values in the arguments table of a method, nested ones included. More closes the channel with 406.
///
/// A decoded value takes about a hundred times the one byte that it can take on the wire.
pub const MAX_ARGUMENT_VALUES: usize = 4096;

/// The bytes of half-sent messages that one connection may hold, on top of one message of the largest size.
/// More closes the connection with 506.
pub const MAX_HALF_SENT_BYTES: usize = 64 * 1024 * 1024;
