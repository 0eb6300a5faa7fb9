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
/// UTF-16 is refused, since it would pass for a key.
pub fn read_bytes(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let bytes = Zeroizing::new(fs::read(path)?);
    let units = bytes.as_chunks::<2>().0;
    if 2 * units.iter().filter(|[first, second]| (*first == 0) != (*second == 0)).count() > units.len() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is UTF-16 text; save the file as UTF-8"));
    }
    Ok(bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&bytes).to_vec().into())
}

/// Text without its last line ending, and without the blank lines after that.
pub fn without_blank_end(text: &str) -> &str {
    let last = text.trim_end().len();
    &text[..text[last..].find(['\r', '\n']).map_or(text.len(), |spaces| last + spaces)]
}

/// The secret in what [`read_bytes`] gave. An error is a reason. Bytes that are no text lose only one line ending.
pub fn secret(bytes: &[u8]) -> Result<&[u8], &'static str> {
    let Ok(text) = str::from_utf8(bytes) else {
        return Ok(bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n")).unwrap_or(bytes));
    };
    match without_blank_end(text) {
        "" => Err("the file is empty"),
        line if line.ends_with(char::is_whitespace) && !line.contains('\n') => {
            Err("the secret ends with a space; remove it")
        }
        text => Ok(text.as_bytes()),
    }
}
