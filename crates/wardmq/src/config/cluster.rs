//! The `[cluster]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use sha2::{Digest, Sha256};
use wardmq_cluster::{MAX_MEMBERS, Secret, Settings, check_address, check_name};

use super::environment::variable_for;
use super::{Address, Config};
use crate::data_dir::MESSAGES;

/// The tables whose effect would change at a failover if members had them differently.
const SHARED_TABLES: [&str; 4] = ["amqp", "login", "throttle", "topology"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClusterSection {
    pub(crate) name: String,
    pub(super) secret_file: PathBuf,
    #[serde(deserialize_with = "addresses")]
    pub(crate) members: BTreeMap<String, String>,
    /// Where to listen, if not at this node's address in `members`.
    pub(super) bind: Option<Address>,
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let form = r#"write `members = { n1 = "HOST:PORT", ... }`, with quotes around a name that has a dot"#;
    toml::Value::deserialize(deserializer)?.try_into().map_err(|_| D::Error::custom(form))
}

impl Config {
    pub(super) fn check_cluster(&self) -> anyhow::Result<()> {
        let Some(ClusterSection { name, members, secret_file, .. }) = &self.cluster else { return Ok(()) };
        let missing = [("name", name.is_empty()), ("secret_file", secret_file.as_os_str().is_empty())];
        if let Some((key, _)) = missing.into_iter().find(|(_, is_missing)| *is_missing) {
            let variable = variable_for(key).unwrap_or_default();
            let why = format!("a member of a cluster needs `{key}`; give it in [cluster], or set {variable}");
            return Err(self.file.fault(&["cluster"], why));
        }
        check_name(name).map_err(|why| self.cluster_fault(&["name"], why))?;
        let mut owners = BTreeMap::new();
        for (member, address) in members {
            let fault = |why| self.cluster_fault(&["members", member], why);
            check_name(member).and_then(|()| check_address(address)).map_err(fault)?;
            if let Some(other) = owners.insert(address.to_lowercase(), member) {
                return Err(fault(format!("{other} and {member} have the same address, {address}")));
            }
        }
        let (key, why) = match members.len() {
            0 => (
                "members",
                "`members` is empty; list three or five, this node among them, there or in WARDMQ_CLUSTER_MEMBERS"
                    .into(),
            ),
            _ if !members.contains_key(name) => {
                let names = members.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                ("name", format!("this node's name, {name}, is not among the `members`, which are {names}"))
            }
            2 => ("members", "two `members` stop when either fails; list three or five".into()),
            count if count > MAX_MEMBERS => ("members", format!("a cluster has at most {MAX_MEMBERS} `members`")),
            _ => return Ok(()),
        };
        Err(self.cluster_fault(&[key], why))
    }

    /// Reads the secret, and looks up the address to listen on.
    pub(crate) fn cluster_settings(&self) -> anyhow::Result<Option<Settings>> {
        let Some(ClusterSection { name, secret_file, members, bind }) = self.cluster.clone() else { return Ok(None) };
        let path = self.file.folder().join(secret_file);
        let secret = Secret::read(&path).map_err(|why| {
            self.cluster_fault(&["secret_file"], format_args!("cannot use the secret in {}: {why}", path.display()))
        })?;
        let bind = bind.map_or_else(|| members[&name].parse().map_err(anyhow::Error::msg), Ok)?.resolve()?;
        let (store_dir, store_options) = (self.data_dir.join(MESSAGES), self.store_options());
        Ok(Some(Settings { name, bind, members, secret, store_dir, store_options, has_standalone_data: false }))
    }

    /// A digest of each table that members should agree on, by its heading.
    pub(crate) fn digests(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let tables: BTreeMap<String, toml::Value> = self.file.parse()?;
        let digest = |name| {
            let json = serde_json::to_value(tables.get(name)?).ok()?.to_string();
            Some((format!("[{name}]"), hex::encode(Sha256::digest(json))))
        };
        let controllers =
            [&self.access.mac, &self.access.dac].map(|it| it.as_ref().map(|it| (&it.controller, &it.options)));
        let access =
            ("[access]".into(), hex::encode(Sha256::digest(format!("{:?}", (self.access.modes(), controllers)))));
        Ok(SHARED_TABLES.into_iter().filter_map(digest).chain([access]).collect())
    }
}
