//! Field tables and arrays, kept as validated raw bytes without their length prefix.
//!
//! Order, repeated keys and keys that are not UTF-8 all survive, so a consumer gets what was published.

use std::fmt;

use crate::limits::MAX_TABLE_DEPTH;
use crate::reader::{Reader, put_short};
use crate::types::{AMQPValue, FieldTable};
use crate::{Refusal, ReplyCode, Value};

/// An owned field table. `==` compares the encoding; see [`TableRef::equivalent`] for the meaning.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Debug)]
#[debug("{:?}", self.view())]
pub struct Table(Vec<u8>);

/// A borrowed field table.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct TableRef<'a>(pub(crate) &'a [u8]);

/// An owned field array.
#[derive(Clone, Default, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{:?}", self.view())]
pub struct Array(Vec<u8>);

/// A borrowed field array.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{:?}", self.iter().collect::<Vec<_>>())]
pub struct ArrayRef<'a>(pub(crate) &'a [u8]);

impl Table {
    /// Encodes the arguments of a decoded method. Keys come out sorted.
    pub fn from_fields(fields: &FieldTable) -> Self {
        let mut table = Self::default();
        for (key, value) in fields.inner() {
            put_short(&mut table.0, key.as_str().as_bytes());
            write_decoded(value, &mut table.0);
        }
        table
    }

    /// Validates what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Refusal> {
        validate(&bytes)?;
        Ok(Self(bytes))
    }

    /// The encoded fields.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Borrows the table.
    pub fn view(&self) -> TableRef<'_> {
        TableRef(&self.0)
    }

    /// The first value under `key`.
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.view().get(key)
    }

    /// Appends a field, even if the key is there already. The key is cut at 255 bytes.
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: Value<'_>) {
        put_short(&mut self.0, key.as_ref());
        value.write(&mut self.0);
    }

    /// Removes all fields and keeps the allocation.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<'a> TableRef<'a> {
    /// Validates encoded fields.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        validate(bytes).map(|_| Self(bytes))
    }

    /// The encoded fields.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys and values, in their order on the wire.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone + use<'a> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(
            #[inline(always)]
            move || Some((reader.short()?, Value::read(&mut reader)?)),
        )
    }

    /// The first value under `key`.
    #[inline]
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.iter().find_map(|(name, value)| (name == key.as_bytes()).then_some(value))
    }

    /// Copies the table.
    pub fn to_table(&self) -> Table {
        Table(self.0.to_vec())
    }

    /// Whether both tables have the same keys, in any order, with [equivalent](Value::equivalent) values.
    pub fn equivalent(&self, other: TableRef<'_>) -> bool {
        let (ours, theirs) = (self.sorted(), other.sorted());
        ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| a.0 == b.0 && a.1.equivalent(&b.1))
    }

    fn sorted(&self) -> Vec<(&'a [u8], Value<'a>)> {
        let mut fields: Vec<_> = self.iter().collect();
        fields.sort_by_key(|(key, _)| *key);
        fields
    }
}

impl Array {
    /// Appends a value.
    pub fn push(&mut self, value: Value<'_>) {
        value.write(&mut self.0);
    }

    /// Borrows the array.
    pub fn view(&self) -> ArrayRef<'_> {
        ArrayRef(&self.0)
    }
}

impl<'a> ArrayRef<'a> {
    /// The values in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> + Clone + use<'a> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || Value::read(&mut reader))
    }
}

fn write_decoded(value: &AMQPValue, out: &mut Vec<u8>) {
    let (table, mut array);
    let value = match value {
        AMQPValue::Boolean(b) => Value::Bool(*b),
        AMQPValue::ShortShortInt(n) => Value::I8(*n),
        AMQPValue::ShortShortUInt(n) => Value::U8(*n),
        AMQPValue::ShortInt(n) => Value::I16(*n),
        AMQPValue::ShortUInt(n) => Value::U16(*n),
        AMQPValue::LongInt(n) => Value::I32(*n),
        AMQPValue::LongUInt(n) => Value::U32(*n),
        AMQPValue::LongLongInt(n) => Value::I64(*n),
        AMQPValue::Float(n) => Value::F32(*n),
        AMQPValue::Double(n) => Value::F64(*n),
        AMQPValue::DecimalValue(decimal) => Value::Decimal(decimal.scale, decimal.value),
        AMQPValue::ShortString(text) => Value::Str(text.as_str().as_bytes()),
        AMQPValue::LongString(text) => Value::Str(text.as_bytes()),
        AMQPValue::ByteArray(bytes) => Value::Bytes(bytes.as_slice()),
        AMQPValue::Timestamp(n) => Value::Timestamp(*n),
        AMQPValue::Void => Value::Void,
        AMQPValue::FieldTable(fields) => {
            table = Table::from_fields(fields);
            Value::Table(table.view())
        }
        AMQPValue::FieldArray(values) => {
            array = Array::default();
            values.as_slice().iter().for_each(|value| write_decoded(value, &mut array.0));
            Value::Array(array.view())
        }
    };
    value.write(out);
}

/// Checks a whole table and counts its values, nested ones included.
#[inline]
pub(crate) fn validate(bytes: &[u8]) -> Result<usize, Refusal> {
    count_values(bytes, true, MAX_TABLE_DEPTH).map_err(|flaw| match flaw {
        Flaw::Malformed => {
            Refusal::new(ReplyCode::SyntaxError, "a field table is cut short or holds a value of an unknown type")
        }
        Flaw::TooDeep => {
            Refusal::new(ReplyCode::SyntaxError, format_args!("a field table nests more than {MAX_TABLE_DEPTH} deep"))
        }
    })
}

enum Flaw {
    Malformed,
    TooDeep,
}

fn count_values(bytes: &[u8], keyed: bool, depth_left: usize) -> Result<usize, Flaw> {
    let depth_left = depth_left.checked_sub(1).ok_or(Flaw::TooDeep)?;
    let (mut reader, mut count) = (Reader(bytes), 0);
    while !reader.is_empty() {
        if keyed {
            reader.short().ok_or(Flaw::Malformed)?;
        }
        count += 1 + match Value::read(&mut reader).ok_or(Flaw::Malformed)? {
            Value::Table(table) => count_values(table.0, true, depth_left)?,
            Value::Array(array) => count_values(array.0, false, depth_left)?,
            _ => 0,
        };
    }
    Ok(count)
}

impl fmt::Debug for TableRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value))).finish()
    }
}
