//! Keeps people's comments when the user file is rewritten.

use toml_edit::{Array, Decor, DocumentMut, Item, RawString, Table, Value};

/// `new`, with the comments of `old` on the tables, keys and list entries that are still there.
pub(super) fn carry_over(old: Option<&[u8]>, new: String) -> String {
    let old = old.and_then(|bytes| crate::toml_text::decode(bytes).ok()).unwrap_or_default();
    let (Ok(old), Ok(mut document)) = (old.parse::<DocumentMut>(), new.parse::<DocumentMut>()) else { return new };
    copy_table(old.as_table(), document.as_table_mut());
    if has_comment(Some(old.trailing())) {
        document.set_trailing(old.trailing().clone());
    }
    document.to_string()
}

fn has_comment(text: Option<&RawString>) -> bool {
    text.and_then(RawString::as_str).is_some_and(|text| text.contains('#'))
}

fn is_commented(decor: &Decor) -> bool {
    has_comment(decor.prefix()) || has_comment(decor.suffix())
}

fn copy_decor(old: &Decor, new: &mut Decor) {
    if is_commented(old) {
        new.clone_from(old);
    }
}

fn copy_table(old: &Table, new: &mut Table) {
    if is_commented(old.decor()) {
        new.set_implicit(false);
        new.decor_mut().clone_from(old.decor());
    }
    for (name, old_item) in old {
        let (Some(old_key), Some((mut key, item))) = (old.key(name), new.get_key_value_mut(name)) else { continue };
        match (old_item, item) {
            (Item::Table(old), Item::Table(new)) => copy_table(old, new),
            (Item::ArrayOfTables(old), Item::ArrayOfTables(new)) => {
                for new in new.iter_mut() {
                    if let Some(old) = old.iter().find(|old| identity(old) == identity(new)) {
                        copy_table(old, new);
                    }
                }
            }
            (Item::Value(old), Item::Value(new)) => {
                copy_decor(old_key.leaf_decor(), key.leaf_decor_mut());
                copy_decor(old.decor(), new.decor_mut());
                if let (Value::Array(old), Value::Array(new)) = (old, new) {
                    copy_array(old, new);
                }
            }
            // It was written inline, and is now a table of its own.
            (Item::Value(old), Item::Table(new)) => {
                let comment = |text: Option<&RawString>| text.filter(|_| has_comment(text)).cloned();
                let above = comment(old_key.leaf_decor().prefix()).unwrap_or("\n".into());
                *new.decor_mut() = Decor::new(above, comment(old.decor().suffix()).unwrap_or_default());
            }
            _ => {}
        }
    }
}

/// What tells a token, a permission or a reservation from its neighbours.
fn identity(table: &Table) -> [Option<&str>; 4] {
    let text = |key| table.get(key).and_then(Item::as_str);
    [text("id"), text("namespace").filter(|name| *name != "/"), text("exchange"), text("pattern")]
}

fn copy_array(old: &Array, new: &mut Array) {
    // Scopes are written back with their namespace.
    let same = |a: &Value, b: &Value| match (a.as_str(), b.as_str()) {
        (Some(a), Some(b)) => a == b || a.parse::<wardmq_access::Scope>().is_ok_and(|scope| scope.to_string() == b),
        _ => false,
    };
    for old in old.iter().filter(|old| is_commented(old.decor())) {
        if let Some(new) = new.iter_mut().find(|new| same(old, new)) {
            new.decor_mut().clone_from(old.decor());
        }
    }
    if has_comment(Some(old.trailing())) {
        new.set_trailing(old.trailing().clone());
        new.set_trailing_comma(!new.is_empty());
    }
}
