//! `proxy.toml`. The tables that it shares with `broker.toml` are read and checked by the same code.

use std::path::Path;

use serde::Deserialize;
use wardmq_proxy::{Limits, Proxy, UpstreamSettings, pass_tokens_on};
use wardmq_sasl::{Chains, Logins, LoginsBuilder, ThrottleSettings};

use super::file::ConfigFile;
use super::sections::{AmqpSection, LogSection};
use super::{Config, Listener, Protocol};
use crate::registry::Registry;

const DEFAULT_FILE: &str = "proxy.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProxyConfig {
    upstream: Option<UpstreamSettings>,
    listener: Option<Vec<Listener>>,
    throttle: ThrottleSettings,
    login: Chains,
    limits: Limits,
    amqp: AmqpSection,
    log: LogSection,
}

/// Reads `file`, or else `./proxy.toml`, and all the files that it names.
pub(crate) fn load(file: Option<&Path>, registry: &Registry) -> anyhow::Result<(Config, Logins, Proxy)> {
    let source = ConfigFile::read(file.unwrap_or(Path::new(DEFAULT_FILE)))?;
    let ProxyConfig { upstream, listener, throttle, mut login, limits, amqp, log } = source.parse()?;
    let needed = "a proxy needs an [upstream] table with `url`, `user` and `password_file`";
    let upstream = upstream.ok_or_else(|| source.fault(&[], needed))?;
    if let Some(key) = amqp.key_of_the_broker() {
        return Err(source.fault(&["amqp", key], format_args!("`{key}` is for the broker to enforce; set it there")));
    }
    let proxy = Proxy::new(&upstream, limits, source.folder())
        .map_err(|error| source.fault(&["upstream", error.key()], &error))?;

    let mut registry = registry.logins.clone();
    pass_tokens_on(&mut registry, &mut login);
    let (base_dir, observers) = (source.folder().into(), vec![proxy.observer()]);
    let logins = LoginsBuilder { registry, base_dir, throttle, observers, ..LoginsBuilder::default() };
    let listeners = listener.unwrap_or_else(|| vec![Listener::new(Protocol::Amqp)]);
    let config = Config { listeners, login, amqp, log, file: source, ..Config::default() };
    config.check_values()?;
    let logins = config.build_logins(logins)?;
    Ok((config, logins, proxy))
}
