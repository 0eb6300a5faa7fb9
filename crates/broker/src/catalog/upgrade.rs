//! From format 1, in which a route has one author, to format 2.

use serde_json::{Map, Value};

use super::sorted::Entries;

pub(super) const ONE_AUTHOR_FORMAT: &str = "1";

/// Gives entries the fields of format 2. One that has them already stays as it is, since a repair writes such.
pub(super) fn rename_fields(entries: &mut Entries) {
    for entry in entries.values_mut() {
        // What is not JSON is left for the loader to report.
        let Ok(mut fields) = serde_json::from_slice::<Map<String, Value>>(entry) else { continue };
        for name in ["author", "dead_letter_author", "alternate_author"] {
            if let Some(author) = fields.remove(name) {
                fields.insert(format!("{name}s"), if author.is_null() { author } else { vec![author].into() });
            }
        }
        if let Some(policy) = fields.remove("route_policy") {
            fields.insert("policy".into(), policy);
        }
        *entry = Value::Object(fields).to_string().into_bytes();
    }
}
