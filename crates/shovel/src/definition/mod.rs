//! Parameters as people write them and are shown them.

mod keys;
mod shovel;
mod upstream;

use serde_json::Value;
use wardmq_broker::ParameterSpec;

pub use self::keys::Invalid;
use self::keys::invalid;
pub(crate) use self::shovel::{DeleteAfter, End, Shovel};
pub use self::upstream::UPSTREAM;
use self::upstream::{UPSTREAM_SET, read_set};
pub(crate) use self::upstream::{Upstream, chosen_upstreams};
use crate::address::{MASK, hide_password, is_masked};

/// The component of shovels.
pub const SHOVEL: &str = "shovel";
/// The kinds of parameter that set links up.
pub const COMPONENTS: [&str; 3] = [SHOVEL, UPSTREAM, UPSTREAM_SET];
const URI_KEYS: [&str; 3] = ["src-uri", "dest-uri", "uri"];
const MAX_VALUE_BYTES: usize = 16 << 10;

fn uris_in(value: &mut Value) -> impl Iterator<Item = (&str, &mut String)> {
    let fields = value.as_object_mut().into_iter().flatten().filter(|(key, _)| URI_KEYS.contains(&key.as_str()));
    fields.flat_map(|(key, value)| {
        let all = match value {
            Value::Array(list) => list.iter_mut(),
            one => std::slice::from_mut(one).iter_mut(),
        };
        all.filter_map(move |uri| if let Value::String(uri) = uri { Some((key.as_str(), uri)) } else { None })
    })
}

/// Checks a definition. Where it has `****` for a password, it gets that of the same URI in the `current` one.
pub fn read_parameter(
    component: &str,
    name: &str,
    mut value: Value,
    current: Option<&ParameterSpec>,
) -> Result<ParameterSpec, Invalid> {
    let mut stored = current.and_then(|current| serde_json::from_str(&current.value).ok()).unwrap_or(Value::Null);
    for (key, uri) in uris_in(&mut value).filter(|(_, uri)| is_masked(uri)) {
        let known =
            uris_in(&mut stored).find(|(_, known)| hide_password(known) == *uri).map(|(_, known)| known.clone());
        *uri = known.ok_or_else(|| {
            invalid(key, format_args!("{MASK} stands for a password that was left out; give the real one"))
        })?;
    }
    let keeps_keys = value["dest-keep-keys"] == true;
    let (source, destination) = match component {
        SHOVEL => Shovel::read(&value).map(|shovel| (shovel.source.local(), shovel.destination.local()))?,
        UPSTREAM => Upstream::read(&value).map(|_| (None, None))?,
        UPSTREAM_SET if name == "all" => return Err(Invalid("the set \"all\" always has every upstream".into())),
        UPSTREAM_SET => read_set(&value).map(|_| (None, None))?,
        _ => return Err(Invalid(format!("there is no component {component:?}; they are {}", COMPONENTS.join(", ")))),
    };
    let (value, is_for_admins) = (value.to_string(), source.is_none() || destination.is_none() || keeps_keys);
    if value.len() > MAX_VALUE_BYTES {
        return Err(Invalid(format!("a definition has at most {MAX_VALUE_BYTES} bytes")));
    }
    Ok(ParameterSpec { component: component.into(), name: name.into(), value, source, destination, is_for_admins })
}

/// Its value without passwords.
pub fn shown_value(parameter: &ParameterSpec) -> Value {
    let mut value = serde_json::from_str(&parameter.value).unwrap_or(Value::Null);
    uris_in(&mut value).for_each(|(_, uri)| *uri = hide_password(uri));
    value
}
