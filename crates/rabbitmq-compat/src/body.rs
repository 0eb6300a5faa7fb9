//! Request bodies, read as leniently as RabbitMQ reads them.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use wardmq_admin::hide_password;
use wardmq_admin::table::flag;
use wardmq_http_api::read_body;

use crate::failure::{Failure, Result};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A JSON body of any content type. An empty one is `{}`.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes: Bytes = read_body(request).await?;
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii();
        let parsed = serde_json::from_slice(if text.is_empty() { b"{}" } else { text });
        parsed.map(Self).map_err(|error| Failure::invalid(hide_password(&format!("the body cannot be used: {error}"))))
    }
}

/// For `deserialize_with`: `null` is the same as a field that is left out.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// For `deserialize_with`: a flag, which is off if it is `null` or empty.
pub(crate) fn flag_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(deserializer)?;
    if value.is_null() || value == "" { Ok(false) } else { flag(value).map_err(D::Error::custom) }
}

/// For `deserialize_with`: a number, or its digits as a string.
pub(crate) fn number<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let parsed = value.as_str().and_then(|digits| digits.parse::<i64>().ok());
    T::deserialize(parsed.map_or(value, Value::from)).map_err(D::Error::custom)
}
