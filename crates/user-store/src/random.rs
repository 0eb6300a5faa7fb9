//! Randomness from the operating system.

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies random bytes");
    bytes
}

/// Ids up to this one are kept for built-in groups.
const RESERVED_IDS: u64 = 1 << 16;

/// An id for a user or group. It is random, because a counter would go back with an older copy of the user file and
/// give a newcomer what a deleted user owned. It has 53 bits, so that JSON readers keep it exact.
pub(crate) fn id() -> u64 {
    loop {
        let id = u64::from_le_bytes(bytes()) >> 11;
        if id > RESERVED_IDS {
            return id;
        }
    }
}

/// A password of 128 random bits, in letters and digits only, so that it needs no quoting in a URL or a shell.
pub fn random_password() -> zeroize::Zeroizing<String> {
    hex::encode(bytes::<16>()).into()
}
