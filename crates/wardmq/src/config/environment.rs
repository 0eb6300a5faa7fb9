//! The variables that replace keys of the file, so that all nodes of a deployment can share one.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use super::Config;

/// By the key of `[cluster]` that each replaces.
const OF_CLUSTER: [(&str, &str); 4] = [
    ("name", "WARDMQ_NODE_NAME"),
    ("members", "WARDMQ_CLUSTER_MEMBERS"),
    ("secret_file", "WARDMQ_CLUSTER_SECRET_FILE"),
    ("bind", "WARDMQ_CLUSTER_BIND"),
];

impl Config {
    pub(super) fn apply_environment(&mut self) -> anyhow::Result<()> {
        let (folder, start) = (self.file.folder(), &mut self.start);
        for (name, file) in [
            ("WARDMQ_ADMIN_PASSWORD_FILE", &mut start.admin_password_file),
            ("WARDMQ_APPLY_FILE", &mut start.apply_file),
        ] {
            *file = variable(name)?.map(PathBuf::from).or(file.take().map(|file| folder.join(file)));
        }
        for (key, name) in OF_CLUSTER {
            let Some(value) = variable(name)? else { continue };
            let cluster = self.cluster.get_or_insert_default();
            match key {
                "name" => cluster.name = value,
                "members" => cluster.members = members(&value).context(name)?,
                "secret_file" => cluster.secret_file = std::path::absolute(value).context(name)?,
                _ => cluster.bind = Some(value.parse().map_err(anyhow::Error::msg).context(name)?),
            }
        }
        Ok(())
    }

    /// An error about the value at `keys` in `[cluster]`, which names the variable if the value came from one.
    pub(crate) fn cluster_fault(&self, keys: &[&str], why: impl std::fmt::Display) -> anyhow::Error {
        match variable_for(keys[0]).filter(|name| matches!(variable(name), Ok(Some(_)))) {
            Some(name) => anyhow::anyhow!("{name}: {why}"),
            None => self.file.fault(&[&["cluster"], keys].concat(), why),
        }
    }
}

pub(super) fn variable_for(cluster_key: &str) -> Option<&'static str> {
    OF_CLUSTER.into_iter().find_map(|(key, name)| (key == cluster_key).then_some(name))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> anyhow::Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8 text"),
    }
}

fn members(list: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let mut members = BTreeMap::new();
    for entry in list.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let (name, address) = entry
            .split_once('=')
            .with_context(|| format!("{entry:?} has no name; write n1=HOST:PORT,n2=HOST:PORT,n3=HOST:PORT"))?;
        let name = name.trim();
        ensure!(members.insert(name.into(), address.trim().into()).is_none(), "{name} is listed twice");
    }
    Ok(members)
}
