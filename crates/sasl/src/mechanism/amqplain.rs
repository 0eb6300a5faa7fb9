//! AMQPLAIN: a field table, without its length, that holds `LOGIN` and `PASSWORD`.

use super::text;
use crate::{Credentials, MechanismError};

pub(super) fn decode(mut table: &[u8]) -> Result<Credentials, MechanismError> {
    let (mut name, mut password) = (None, None);
    while !table.is_empty() {
        let (key, value) = field(&mut table).ok_or_else(|| MechanismError::new("the table is not one of strings"))?;
        let slot = match key {
            b"LOGIN" => &mut name,
            b"PASSWORD" => &mut password,
            _ => continue,
        };
        if slot.replace(value).is_some() {
            return Err(MechanismError::new("the table repeats a key"));
        }
    }
    match name.zip(password) {
        Some((name, password)) => Ok(Credentials::password(text(name)?, password)),
        None => Err(MechanismError::new("the table lacks LOGIN or PASSWORD")),
    }
}

fn field<'a>(table: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let key = counted(table, 1)?;
    let value = match table.split_off_first()? {
        b'S' | b'x' => counted(table, 4)?,
        b's' => counted(table, 1)?,
        _ => return None,
    };
    Some((key, value))
}

/// Takes a big-endian length of `width` bytes, and then that many bytes.
fn counted<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = input.split_off(..width)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    input.split_off(..length)
}
