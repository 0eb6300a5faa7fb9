//! What the module asks of the machine. Every call may block for ever.

use std::net::IpAddr;

use wardmq_sasl::{Outage, Secret};

pub(crate) trait System: Send + Sync + 'static {
    /// An error unless the service has a file of its own. PAM would use `other`, which can let in every account.
    fn find_service(&self, service: &str) -> Result<(), Outage>;

    /// Runs authentication if there is a password, and then account management. It gives the name that PAM ends with,
    /// or PAM's reason to refuse.
    fn judge(&self, request: Request<'_>) -> Result<Result<String, String>, Outage>;

    fn account(&self, name: &str) -> Result<Option<Account>, Outage>;

    /// Those of the groups `among` that the account is in. One that cannot be looked up is an error.
    fn groups(&self, account: &Account, among: &[String]) -> Result<Vec<String>, Outage>;
}

pub(crate) struct Request<'a> {
    pub(crate) service: &'a str,
    pub(crate) name: &'a str,
    pub(crate) password: Option<&'a Secret>,
    pub(crate) from: Option<IpAddr>,
}

pub(crate) struct Account {
    /// As the system spells it.
    pub(crate) name: String,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}
