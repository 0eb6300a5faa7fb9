//! `[[listener]]`

use serde::Deserialize;
use wardmq_sasl::{AddressRange, DEFAULT_CHAIN, DEFAULT_MECHANISMS};
use wardmq_transport::TlsSettings;
use wardmq_user_store::toml_text::{any_case, list};

use super::units::Address;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub(crate) enum Protocol {
    #[default]
    Amqp,
    Http,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Listener {
    #[serde(deserialize_with = "any_case")]
    pub(crate) protocol: Protocol,
    pub(super) bind: Option<Address>,
    pub(super) chain: Option<String>,
    pub(super) mechanisms: Option<Vec<String>>,
    pub(crate) tls: Option<TlsSettings>,
    #[serde(deserialize_with = "list")]
    pub(crate) proxy_protocol_from: Vec<AddressRange>,
}

impl Listener {
    pub(super) fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    pub(crate) fn address(&self) -> Address {
        let usual_port = match (self.protocol, &self.tls) {
            (Protocol::Amqp, None) => 5672,
            (Protocol::Amqp, Some(_)) => 5671,
            (Protocol::Http, None) => 15672,
            (Protocol::Http, Some(_)) => 15671,
        };
        self.bind.clone().unwrap_or_else(|| Address::loopback(usual_port))
    }

    pub(crate) fn chain(&self) -> &str {
        self.chain.as_deref().unwrap_or(DEFAULT_CHAIN)
    }

    /// HTTP has no SASL, and so no mechanisms.
    pub(crate) fn mechanisms(&self) -> Vec<String> {
        match (self.protocol, &self.mechanisms) {
            (Protocol::Http, _) => Vec::new(),
            (Protocol::Amqp, Some(names)) => names.iter().map(|name| name.to_ascii_uppercase()).collect(),
            (Protocol::Amqp, None) => DEFAULT_MECHANISMS.iter().map(|&name| name.into()).collect(),
        }
    }
}
