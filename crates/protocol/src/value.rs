//! The values of field tables. Type octets follow RabbitMQ's clients, which differ from the 0-9-1 grammar.

use crate::reader::{Reader, put_long};
use crate::table::{ArrayRef, TableRef};

/// One value of a table or an array, borrowed from its encoding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// `t`
    Bool(bool),
    /// `b`
    I8(i8),
    /// `B`
    U8(u8),
    /// `s`
    I16(i16),
    /// `u`
    U16(u16),
    /// `I`
    I32(i32),
    /// `i`
    U32(u32),
    /// `l`
    I64(i64),
    /// `f`
    F32(f32),
    /// `d`
    F64(f64),
    /// `D`: the number of decimal places, and the digits.
    Decimal(u8, u32),
    /// `S`: usually text, but any bytes are allowed.
    Str(&'a [u8]),
    /// `x`
    Bytes(&'a [u8]),
    /// `T`: seconds since 1970.
    Timestamp(u64),
    /// `A`
    Array(ArrayRef<'a>),
    /// `F`
    Table(TableRef<'a>),
    /// `V`
    Void,
}

impl<'a> Value<'a> {
    /// The value of an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    /// The content of a string or a byte array.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Str(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The content of a string or a byte array, if it is UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(n) => Some(n.into()),
            Self::F64(n) => Some(n),
            _ => None,
        }
    }

    /// Whether two values mean the same: numbers whatever their width, and tables whatever their order.
    pub fn equivalent(&self, other: &Value<'_>) -> bool {
        if let Some(bytes) = self.as_bytes() {
            return other.as_bytes() == Some(bytes);
        }
        if let Some(integer) = self.as_i64() {
            return other.as_i64() == Some(integer);
        }
        if let (Some(ours), Some(theirs)) = (self.as_f64(), other.as_f64()) {
            return ours == theirs || (ours.is_nan() && theirs.is_nan());
        }
        match (self, other) {
            (Self::Table(ours), Value::Table(theirs)) => ours.equivalent(*theirs),
            (Self::Array(ours), Value::Array(theirs)) => {
                let mut theirs = theirs.iter();
                ours.iter().all(|a| theirs.next().is_some_and(|b| a.equivalent(&b))) && theirs.next().is_none()
            }
            _ => self == other,
        }
    }

    /// Reads one value, without looking inside a nested table or array. Inlined, a caller that skips it builds nothing.
    #[inline(always)]
    pub(crate) fn read(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.u8()? {
            b't' => Self::Bool(reader.u8()? != 0),
            b'b' => Self::I8(i8::from_be_bytes(reader.array()?)),
            b'B' => Self::U8(reader.u8()?),
            b's' | b'U' => Self::I16(i16::from_be_bytes(reader.array()?)),
            b'u' => Self::U16(reader.u16()?),
            b'I' => Self::I32(i32::from_be_bytes(reader.array()?)),
            b'i' => Self::U32(reader.u32()?),
            b'l' | b'L' => Self::I64(i64::from_be_bytes(reader.array()?)),
            b'f' => Self::F32(f32::from_be_bytes(reader.array()?)),
            b'd' => Self::F64(f64::from_be_bytes(reader.array()?)),
            b'D' => Self::Decimal(reader.u8()?, reader.u32()?),
            b'S' => Self::Str(reader.long()?),
            b'x' => Self::Bytes(reader.long()?),
            b'T' => Self::Timestamp(reader.u64()?),
            b'A' => Self::Array(ArrayRef(reader.long()?)),
            b'F' => Self::Table(TableRef(reader.long()?)),
            b'V' => Self::Void,
            _ => return None,
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        fn fixed(out: &mut Vec<u8>, kind: u8, bytes: &[u8]) {
            out.push(kind);
            out.extend_from_slice(bytes);
        }
        fn sized(out: &mut Vec<u8>, kind: u8, bytes: &[u8]) {
            out.push(kind);
            put_long(out, bytes);
        }
        match *self {
            Self::Bool(b) => fixed(out, b't', &[b.into()]),
            Self::I8(n) => fixed(out, b'b', &n.to_be_bytes()),
            Self::U8(n) => fixed(out, b'B', &[n]),
            Self::I16(n) => fixed(out, b's', &n.to_be_bytes()),
            Self::U16(n) => fixed(out, b'u', &n.to_be_bytes()),
            Self::I32(n) => fixed(out, b'I', &n.to_be_bytes()),
            Self::U32(n) => fixed(out, b'i', &n.to_be_bytes()),
            Self::I64(n) => fixed(out, b'l', &n.to_be_bytes()),
            Self::F32(n) => fixed(out, b'f', &n.to_be_bytes()),
            Self::F64(n) => fixed(out, b'd', &n.to_be_bytes()),
            Self::Decimal(scale, digits) => {
                fixed(out, b'D', &[scale]);
                out.extend_from_slice(&digits.to_be_bytes());
            }
            Self::Str(bytes) => sized(out, b'S', bytes),
            Self::Bytes(bytes) => sized(out, b'x', bytes),
            Self::Timestamp(n) => fixed(out, b'T', &n.to_be_bytes()),
            Self::Array(array) => sized(out, b'A', array.0),
            Self::Table(table) => sized(out, b'F', table.0),
            Self::Void => out.push(b'V'),
        }
    }
}
