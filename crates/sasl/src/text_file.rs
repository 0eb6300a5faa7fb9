//! Files as people save them. Any of them may hold a secret, so what is read is wiped when it is dropped.

use std::path::Path;
use std::{fs, io};

use zeroize::Zeroizing;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The bytes are not UTF-8, or hold a NUL, as UTF-16 does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not UTF-8 text; save the file as UTF-8")]
pub struct NotText {
    /// Of the byte at fault.
    pub offset: usize,
}

/// The text of a file, as [`decode`] gives it.
pub fn read(path: &Path) -> io::Result<Zeroizing<String>> {
    decode(&read_bytes(path)?).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// The text, without its byte order mark and with Unix line ends.
pub fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, NotText> {
    let text = str::from_utf8(bytes).map_err(|error| NotText { offset: error.valid_up_to() })?;
    if let Some(offset) = text.find('\0') {
        return Err(NotText { offset });
    }
    // With room from the start, since growing would leave copies behind.
    let mut plain = Zeroizing::new(String::with_capacity(text.len()));
    for line in text.trim_start_matches(BYTE_ORDER_MARK).split_inclusive('\n') {
        plain.extend(line.strip_suffix("\r\n").map_or([line, ""], |line| [line, "\n"]));
    }
    Ok(plain)
}

/// A file without its byte order mark, for what need not be text: a key, or PEM with remarks in any encoding.
pub fn read_bytes(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let bytes = Zeroizing::new(fs::read(path)?);
    Ok(bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&bytes).to_vec().into())
}
