//! JSON objects as AMQP field tables.

use serde_json::{Map, Value as Json};
use wardmq_protocol::limits::{MAX_ARGUMENT_BYTES, MAX_TABLE_DEPTH};
use wardmq_protocol::{Array, Refusal, Table, Value};

use crate::refuse::precondition;

/// Refuses what an AMQP client could not have sent, or could not be sent.
pub fn table_from_json(fields: &Map<String, Json>) -> Result<Table, Refusal> {
    let table = encode_table(fields, MAX_TABLE_DEPTH)?;
    if table.as_bytes().len() > MAX_ARGUMENT_BYTES {
        return Err(precondition(format_args!("a table may take at most {MAX_ARGUMENT_BYTES} bytes")));
    }
    Ok(table)
}

fn encode_table(fields: &Map<String, Json>, depth_left: usize) -> Result<Table, Refusal> {
    let (mut table, depth_left) = (Table::default(), descend(depth_left)?);
    for (key, value) in fields {
        if key.len() > u8::MAX.into() {
            return Err(precondition("a key in a table may be at most 255 bytes long"));
        }
        encode(value, depth_left, &mut |value| table.push(key, value))?;
    }
    Ok(table)
}

fn encode(value: &Json, depth_left: usize, put: &mut dyn FnMut(Value<'_>)) -> Result<(), Refusal> {
    match value {
        Json::Null => put(Value::Void),
        Json::Bool(flag) => put(Value::Bool(*flag)),
        Json::String(text) => put(Value::Str(text.as_bytes())),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => put(Value::I64(integer)),
            (None, Some(float)) if number.is_f64() => put(Value::F64(float)),
            _ => return Err(precondition(format_args!("{number} is too large for a table"))),
        },
        Json::Object(fields) => put(Value::Table(encode_table(fields, depth_left)?.view())),
        Json::Array(items) => {
            let (mut array, depth_left) = (Array::default(), descend(depth_left)?);
            for item in items {
                encode(item, depth_left, &mut |value| array.push(value))?;
            }
            put(Value::Array(array.view()));
        }
    }
    Ok(())
}

fn descend(depth_left: usize) -> Result<usize, Refusal> {
    let too_deep = || precondition(format_args!("a table may nest at most {MAX_TABLE_DEPTH} deep"));
    depth_left.checked_sub(1).ok_or_else(too_deep)
}
