//! Rights that a repair cannot vouch for. Any lost change may have been a revocation, so it withholds them all, and the
//! operator gives back those that still stand.
//!
//! Two files beside the damaged ones describe them. `rights.txt` has a line for each catalog entry: its key, a tab and a
//! sentence. `rights.json` has, under each of those lines, the key and the entry as it was.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wardmq_access::{Acl, SubjectId};
use wardmq_message_store::Store;
use wardmq_sasl::text_file;
use wardmq_user_store::{Directory, replace_file};

pub(super) const LIST: &str = "rights.txt";
const ORIGINALS: &str = "rights.json";
const HEADING: &str = "\
# A repair withheld these rights, because a change that ended one of them may have been lost.
# Delete each line that is out of date, and then run `wardmq repair --give-back` with this file.
";

type Catalog = BTreeMap<Vec<u8>, Vec<u8>>;
type Entry = Map<String, Value>;

/// Whether a field of a catalog entry says whose rights a route acts with.
fn names_authors(field: &str) -> bool {
    field.ends_with("author") || field.ends_with("authors")
}

/// The same entry with no rights: a resource belongs to `admins` alone, and each route is suspended.
fn without_rights(entry: &Entry) -> Entry {
    let admins = SubjectId::ADMINS;
    let nobody = json!({"version": 1, "who": {"subject": admins}, "name": "(withheld by repair)", "narrowing": []});
    let mut entry = entry.clone();
    for (field, value) in &mut entry {
        match (field.as_str(), value) {
            ("acl", Value::Object(acl)) => {
                acl.retain(|part, _| part.ends_with("replies_ended"));
                acl.insert("owner".into(), json!(admins));
            }
            (field, author @ Value::Object(_)) if names_authors(field) => *author = nobody.clone(),
            (field, Value::Array(authors)) if names_authors(field) && !authors.is_empty() => {
                *authors = vec![nobody.clone()];
            }
            _ => {}
        }
    }
    entry
}

fn is_intent(key: &[u8]) -> bool {
    key.starts_with(b"intent/")
}

/// Takes every right out of the catalog, once they are written down in `aside`. Returns the list's path, if there were any.
pub(super) fn withhold(
    store: &Store,
    catalog: &Catalog,
    users: Option<&Directory>,
    aside: &Path,
) -> anyhow::Result<Option<PathBuf>> {
    let mut originals = BTreeMap::new();
    for (key, value) in catalog.iter().filter(|(key, _)| !is_intent(key)) {
        if let Value::Object(entry) = serde_json::from_slice(value)?
            && without_rights(&entry) != entry
        {
            originals.insert(std::str::from_utf8(key)?, entry);
        }
    }
    let list = aside.join(LIST);
    // An interrupted repair may have withheld them already, and then its list is the only record.
    if !originals.is_empty() && !list.try_exists()? {
        let mut text = HEADING.to_owned();
        let mut lines = BTreeMap::new();
        for (&key, entry) in &originals {
            let line = format!("{}\t{}", key.escape_debug(), describe(key, entry, users)?);
            text += &format!("{line}\n");
            lines.insert(line, (key, entry));
        }
        crate::data_dir::create(aside)?;
        for (path, content) in [(&aside.join(ORIGINALS), serde_json::to_vec(&lines)?), (&list, text.into_bytes())] {
            replace_file(path, &content).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    let mut txn = store.begin();
    for (key, entry) in &originals {
        txn.put(key.as_bytes(), Value::Object(without_rights(entry)).to_string().as_bytes());
    }
    txn.commit();
    Ok(list.try_exists()?.then_some(list))
}

/// An intent whose end was lost would be carried out again, and undo what came after it.
pub(super) fn drop_intents(store: &Store, catalog: &Catalog) -> Option<String> {
    let intents: Vec<_> = catalog.keys().filter(|key| is_intent(key)).collect();
    let mut txn = store.begin();
    intents.iter().for_each(|key| txn.delete(key));
    txn.commit();
    let note = "Dropped an import, an apply or a deletion that may not have finished. The audit log names the last \
        one; repeat it if its result is incomplete.";
    (!intents.is_empty()).then(|| note.into())
}

fn describe(key: &str, entry: &Entry, users: Option<&Directory>) -> anyhow::Result<String> {
    let field = |name| entry.get(name).unwrap_or(&Value::Null);
    let named = |subject: &SubjectId| {
        let name = users.and_then(|users| users.subject_name(subject));
        json!(name.map_or_else(|| subject.to_string(), |name| name.as_target()))
    };
    let (kind, namespace) = (key.split('/').next().unwrap_or_default(), field("namespace"));
    let authors = entry.iter().filter(|(field, _)| names_authors(field));
    let authors = authors.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let authors = authors.filter_map(|author| author.get("name")).map(Value::to_string).collect::<Vec<_>>().join(", ");
    if let Some(acl) = entry.get("acl") {
        let acl = Acl::deserialize(acl)?;
        let mut text = format!("{kind} {} in {namespace}: owned by {}", field("name"), named(acl.owner()));
        for (subject, actions) in acl.grants() {
            text += &format!("; {} may {actions}", named(subject));
        }
        for subject in acl.reply_rights() {
            text += &format!("; {} may reply", named(subject));
        }
        if !authors.is_empty() {
            text += &format!("; its dead-letter or alternate exchange was set by {authors}");
        }
        return Ok(text);
    }
    let what = match field("destination").as_object().and_then(|destination| destination.iter().next()) {
        Some((kind, name)) => format!("from {} to {kind} {name} with key {}", field("source"), field("key")),
        None if kind == "parameter" => format!("{} {}", field("spec")["component"], field("spec")["name"]),
        None => format!("{} on {}", field("name"), field("pattern")),
    };
    Ok(format!("{kind} {what} in {namespace}: set by {authors}"))
}

/// What giving back the lines of a list would do.
pub(super) struct GiveBack {
    entries: BTreeMap<String, Entry>,
    /// Each line whose entry has changed or gone since the repair.
    pub(super) skipped: Vec<String>,
}

impl GiveBack {
    pub(super) fn plan(list: &Path, catalog: &Catalog) -> anyhow::Result<Self> {
        let text = text_file::read(list).with_context(|| format!("cannot read {}", list.display()))?;
        let path = list.with_file_name(ORIGINALS);
        let unusable = || format!("cannot read {}, which must be beside the list", path.display());
        let originals: BTreeMap<String, (String, Entry)> =
            serde_json::from_str(&text_file::read(&path).with_context(unusable)?).with_context(unusable)?;

        let mut plan = Self { entries: BTreeMap::new(), skipped: Vec::new() };
        let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            // Someone who cuts a grant out of a line must not get it back unawares.
            let Some((key, original)) = originals.get(line) else {
                bail!(
                    "{}, line {number}: the repair did not write this, so nothing was given back; keep or delete whole \
                     lines, and use `wardmq revoke` afterwards",
                    list.display()
                );
            };
            let current =
                catalog.get(key.as_bytes()).map(|value| serde_json::from_slice::<Entry>(value)).transpose()?;
            match current.and_then(|current| with_rights(current, original)) {
                Some(entry) => _ = plan.entries.insert(key.clone(), entry),
                None => plan.skipped.push(line.into()),
            }
        }
        Ok(plan)
    }

    pub(super) fn count(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn carry_out(&self, store: &Store) {
        let mut txn = store.begin();
        for (key, entry) in &self.entries {
            txn.put(key.as_bytes(), json!(entry).to_string().as_bytes());
        }
        txn.commit();
    }
}

/// A command that ran since the repair may have upgraded the catalog, from one author for a route to a list of them.
fn in_format_of(current: &Entry, original: &Entry) -> Entry {
    let upgrade = |(field, value): (&String, &Value)| match format!("{field}s") {
        plural if value.is_object() && current.contains_key(&plural) => (plural, json!([value])),
        _ => (field.clone(), value.clone()),
    };
    original.iter().map(upgrade).collect()
}

/// `None` unless `current` is the same thing as `original`, with its rights still withheld.
fn with_rights(mut current: Entry, original: &Entry) -> Option<Entry> {
    let original = &in_format_of(&current, original);
    let withheld = without_rights(original);
    let rights = || original.iter().filter(|&(field, value)| *field == "acl" || withheld.get(field) != Some(value));
    let mut fields = rights().map(|(field, _)| field.as_str()).chain(["namespace", "name", "spec"]);
    fields.all(|field| current.get(field) == withheld.get(field)).then_some(())?;
    current.extend(rights().map(|(field, value)| (field.clone(), value.clone())));
    Some(current)
}
