//! JSON objects as AMQP field tables, and back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value as Json};
use wardmq_protocol::{Table, TableRef, Value};

use crate::error::Result;

pub type Object = Map<String, Json>;

/// For `deserialize_with`: an object, where `null` and `[]` (Erlang's empty table) are an empty one.
pub fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
    match Json::deserialize(deserializer)? {
        Json::Object(fields) => Ok(fields),
        Json::Null => Ok(Object::new()),
        Json::Array(items) if items.is_empty() => Ok(Object::new()),
        _ => Err(serde::de::Error::custom("expected an object")),
    }
}

/// For `deserialize_with`: a boolean, or its name as a string in any letter case.
pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match Json::deserialize(deserializer)? {
        Json::Bool(flag) => Ok(flag),
        Json::String(word) if word.eq_ignore_ascii_case("true") => Ok(true),
        Json::String(word) if word.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(serde::de::Error::custom("expected true or false")),
    }
}

pub fn from_json(fields: &Object) -> Result<Table> {
    Ok(wardmq_broker::table_from_json(fields)?)
}

/// Of a repeated key the first value counts, as it does in the broker.
pub fn to_json(table: TableRef<'_>) -> Object {
    let mut fields = Object::new();
    for (key, value) in table.iter() {
        fields.entry(text(key)).or_insert_with(|| decode(value));
    }
    fields
}

fn decode(value: Value<'_>) -> Json {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::F32(float) => float.into(),
        Value::F64(float) => float.into(),
        Value::Decimal(places, digits) => (f64::from(digits) / 10f64.powi(places.into())).into(),
        Value::Str(bytes) | Value::Bytes(bytes) => text(bytes).into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Array(items) => items.iter().map(decode).collect(),
        Value::Table(table) => to_json(table).into(),
        other => other.as_i64().into(),
    }
}

/// Bytes as a JSON string. What is not UTF-8 is marked as RabbitMQ marks it.
pub fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("Not UTF-8, base64 is: {}", STANDARD.encode(bytes)), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use wardmq_protocol::limits::{MAX_ARGUMENT_BYTES, MAX_TABLE_DEPTH};

    use super::*;

    fn encoded(value: &Json) -> Result<Table> {
        from_json(value.as_object().unwrap())
    }

    #[test]
    fn every_json_value_comes_back_unchanged() {
        let value = json!({"a": null, "b": true, "c": -7, "d": 0.5, "é": "ü", "f": [1, [], {"g": i64::MAX}], "": {}});
        assert_eq!(Json::from(to_json(encoded(&value).unwrap().view())), value);
    }

    #[test]
    fn what_amqp_cannot_carry_is_refused() {
        let nested = |depth| (1..depth).fold(json!({}), |inner, _| json!({"a": inner}));
        let deepest = encoded(&nested(MAX_TABLE_DEPTH)).unwrap();
        assert!(TableRef::parse(deepest.as_bytes()).is_ok());
        let long = "x".repeat(MAX_ARGUMENT_BYTES);
        for value in [nested(MAX_TABLE_DEPTH + 1), json!({"a": u64::MAX}), json!({&long[..256]: 1}), json!({"a": long})]
        {
            assert!(encoded(&value).is_err());
        }
    }
}
