//! `broker.toml`. Every key is optional, and an unknown one is an error.

mod chains;
mod cluster;
mod file;
mod listener;
pub(crate) mod proxy;
mod sections;
mod settings;
mod units;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use serde::Deserialize;
use wardmq_sasl::{Chains, Logins, LoginsBuilder, ScramHash, ThrottleSettings, UserDirectory};

use self::cluster::ClusterSection;
use self::file::ConfigFile;
pub(crate) use self::listener::{Listener, Protocol};
use self::sections::{
    AccessSection, AmqpSection, LogSection, MemorySection, MetricsSection, StorageSection, TopologySection,
    UserStoreSection,
};
pub(crate) use self::units::Address;
use crate::registry::{Options, Registry};

const DEFAULT_FILE: &str = "broker.toml";
const DEFAULT_DATA_DIR: &str = "data";

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) data_dir: PathBuf,
    #[serde(rename = "listener")]
    pub(crate) listeners: Vec<Listener>,
    pub(crate) user_store: UserStoreSection,
    throttle: ThrottleSettings,
    pub(crate) login: Chains,
    pub(crate) access: AccessSection,
    pub(crate) amqp: AmqpSection,
    topology: TopologySection,
    memory: MemorySection,
    metrics: MetricsSection,
    storage: StorageSection,
    pub(crate) log: LogSection,
    pub(crate) audit: wardmq_audit::Settings,
    pub(crate) cluster: Option<ClusterSection>,
    #[serde(skip)]
    pub(crate) file: ConfigFile,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: DEFAULT_DATA_DIR.into(),
            listeners: [Protocol::Amqp, Protocol::Http].map(Listener::new).into(),
            user_store: UserStoreSection::default(),
            throttle: ThrottleSettings::default(),
            login: Chains::new(),
            access: AccessSection::default(),
            amqp: AmqpSection::default(),
            topology: TopologySection::default(),
            memory: MemorySection::default(),
            metrics: MetricsSection::default(),
            storage: StorageSection::default(),
            log: LogSection::default(),
            audit: wardmq_audit::Settings::default(),
            cluster: None,
            file: ConfigFile::default(),
        }
    }
}

impl Config {
    /// Reads `file`, or else `./broker.toml` if there is one. `data_dir` replaces the file's.
    pub(crate) fn load(file: Option<&Path>, data_dir: Option<&Path>) -> anyhow::Result<Self> {
        // A dangling link is an error, and no reason to run on the defaults.
        let nearby = || Some(Path::new(DEFAULT_FILE)).filter(|path| path.symlink_metadata().is_ok());
        let source = file.or_else(nearby).map(ConfigFile::read).transpose()?.unwrap_or_default();
        let mut config: Self = source.parse()?;
        config.file = source;
        config.check_values()?;
        config.check_cluster()?;
        config.data_dir = data_dir.map_or_else(|| config.file.folder().join(&config.data_dir), Path::to_path_buf);
        ensure!(!config.data_dir.as_os_str().is_empty(), "the data folder's path is empty");
        Ok(config)
    }

    pub(crate) fn apply_flags(&mut self, amqp: &Option<Address>, http: &Option<Address>) -> anyhow::Result<()> {
        amqp.iter().try_for_each(|address| self.listen_at(Protocol::Amqp, address.clone()))?;
        http.iter().try_for_each(|address| self.listen_at(Protocol::Http, address.clone()))
    }

    /// Applies `--amqp` or `--http` to the first listener of `protocol`. A file that lists listeners says where the
    /// process can be reached, so the flag then adds none and opens none to a further address.
    fn listen_at(&mut self, protocol: Protocol, address: Address) -> anyhow::Result<()> {
        let is_listed = self.file.parse::<toml::Table>()?.contains_key("listener");
        let Some(position) = self.listeners.iter().position(|listener| listener.protocol == protocol) else {
            if is_listed {
                let why =
                    format!("--{protocol} would add a listener that this file leaves out; add a [[listener]] for it");
                return Err(self.file.fault(&["listener", "0"], why));
            }
            self.listeners.push(Listener { bind: Some(address), ..Listener::new(protocol) });
            return Ok(());
        };
        let listed = self.listeners[position].address();
        if is_listed && address.reaches_beyond(&listed)? {
            let why =
                format!("--{protocol} {address} would open this listener beyond {listed}; change its `bind` instead");
            return Err(self.file.fault(&["listener", &position.to_string(), "bind"], why));
        }
        self.listeners[position].bind = Some(address);
        Ok(())
    }

    /// All that logins need but for observers, `--dev` and `--root-tokens`. Finish it with [`Self::build_logins`].
    pub(crate) fn logins(&self, registry: &Registry, directory: Arc<dyn UserDirectory>) -> LoginsBuilder {
        let (registry, base_dir, throttle) =
            (registry.logins.clone(), self.file.folder().into(), self.throttle.clone());
        LoginsBuilder { registry, base_dir, throttle, directory: Some(directory), ..LoginsBuilder::default() }
    }

    pub(crate) fn build_logins(&self, builder: LoginsBuilder) -> anyhow::Result<Logins> {
        builder.build(&self.login).map_err(|error| self.file.login_fault(&error))
    }

    /// The realms of the outside users whom any of the chains could let in.
    pub(crate) fn realms(&self) -> BTreeSet<String> {
        wardmq_sasl::outside_realms(&self.login)
    }

    /// The hashes of the SCRAM mechanisms that any listener offers.
    pub(crate) fn scram_hashes(&self) -> Vec<ScramHash> {
        let mechanisms = self.listeners.iter().flat_map(Listener::mechanisms);
        mechanisms.filter_map(|name| ScramHash::of_mechanism(&name)).collect()
    }

    pub(crate) fn options<'a>(&'a self, table: &'a toml::Table) -> Options<'a> {
        Options { table, base_dir: self.file.folder(), data_dir: &self.data_dir }
    }
}

#[cfg(test)]
mod tests {
    use wardmq_sasl::testing;
    use wardmq_transport::Greeting;

    use super::*;

    fn load(text: &str) -> anyhow::Result<Config> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join(DEFAULT_FILE), text)?;
        Config::load(Some(&folder.path().join(DEFAULT_FILE)), None)
    }

    /// The shipped file shows each default as `# key = value`, with nothing after it.
    #[test]
    fn the_shipped_file_shows_the_real_defaults() {
        let shipped = include_str!("../../../../broker.toml");
        let is_default = |line: &&str| {
            line.split_once(" = ").is_some_and(|(key, value)| !key.contains(' ') && !value.contains(" # "))
        };
        let uncommented: Vec<_> =
            shipped.lines().map(|line| line.strip_prefix("# ").filter(is_default).unwrap_or(line)).collect();
        assert!(uncommented.contains(&"heartbeat = \"60s\""));

        let effect = |config: Config| {
            let listeners: Vec<_> = config
                .listeners
                .iter()
                .map(|each| (each.protocol, each.address(), each.chain(), each.mechanisms()))
                .collect();
            let mode = config.access.modes().of(wardmq_access::Kind::Queues, wardmq_access::Action::Consume);
            let mut greeting = Greeting::new(testing::authenticator(testing::MemoryDirectory::new()));
            config.amqp.apply_to(&mut greeting);
            let amqp = (config.broker_settings(), greeting.offer, greeting.timeout, greeting.max_pending);
            format!(
                "{:?}",
                (listeners, amqp, config.store_options(), mode, &config.throttle, config.audit, &config.log)
            )
        };
        assert_eq!(effect(load(shipped).unwrap()), effect(Config::default()));
        assert_eq!(effect(load(&uncommented.join("\n")).unwrap()), effect(Config::default()));
    }

    #[test]
    fn a_flag_replaces_the_first_listener_of_its_protocol() {
        let mut config = load("[[listener]]\nbind = '[::1]:1'\n[[listener]]\nbind = '[::1]:2'").unwrap();
        config.listen_at(Protocol::Amqp, Address::loopback(3)).unwrap();
        let addresses: Vec<_> = config.listeners.iter().map(|listener| listener.address().to_string()).collect();
        assert_eq!(addresses, ["127.0.0.1:3", "[::1]:2"]);
    }
}
