//! The module: whose tickets count, and what their holders are called.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Proof, Secret, Setup, SetupError, Verdict, async_trait};

use crate::key::KNOWN_TYPES;
use crate::keytab::{self, Keytabs, ServiceKey};
use crate::principal::Principal;
use crate::ticket::Ticket;

#[derive(Deserialize)]
struct Options {
    keytab: PathBuf,
    service: Option<String>,
    #[serde(default)]
    trusted_realms: Vec<String>,
    #[serde(default)]
    lower_case: bool,
}

pub(crate) struct Kerberos {
    keys: Arc<[ServiceKey]>,
    own_realm: String,
    trusted_realms: Vec<String>,
    lower_case: bool,
}

impl Kerberos {
    pub(crate) fn new(setup: &Setup, keytabs: &Keytabs) -> Result<Self, SetupError> {
        let Options { keytab, service, trusted_realms, lower_case } = setup.options()?;
        let (path, service) = (setup.path(keytab), service.as_deref().unwrap_or("amqp"));
        let fault = |why: &str| SetupError::option("keytab", format_args!("{}: {why}", path.display()));
        // Not `read_secret`: a keytab's last byte can look like a line ending.
        let file = Secret::new(std::fs::read(&path).map_err(|error| fault(&error.to_string()))?);
        let mut keys = keytab::parse(file.expose()).ok_or_else(|| fault("this is not a keytab"))?;
        // A machine's keytab also has the keys of its other services.
        keys.retain(|key| key.service.parts.first().is_some_and(|first| first == service));
        let Some(own_realm) = keys.first().map(|key| key.service.realm.clone()) else {
            return Err(fault(&format!("it has no key for the service {service:?} of the type {KNOWN_TYPES}")));
        };
        if keys.iter().any(|key| key.service.realm != own_realm) {
            return Err(fault("its keys are of several realms; give each realm a keytab and a module"));
        }
        if let Some(key) = setup.mapped_groups().iter().find(|it| **it != own_realm && !trusted_realms.contains(it)) {
            let advice = format!("{key:?} is neither the keytab's realm, {own_realm:?}, nor in `trusted_realms`");
            return Err(SetupError::option("groups", advice));
        }
        let keys = keys.into();
        keytabs.add(&keys);
        Ok(Self { keys, own_realm, trusted_realms, lower_case })
    }

    fn name_of(&self, client: &Principal) -> Result<String, String> {
        if !client.is_unambiguous() {
            return Err("a part of the principal is empty, or has '/', '@' or '\\'".into());
        }
        if client.parts[0] == "WELLKNOWN" {
            return Err("the ticket is anonymous".into());
        }
        let name = client.parts.join("/");
        let name = if self.lower_case { name.to_ascii_lowercase() } else { name };
        match &client.realm {
            realm if *realm == self.own_realm => Ok(name),
            realm if self.trusted_realms.contains(realm) => Ok(format!("{name}@{realm}")),
            realm => Err(format!("the realm {realm:?} is not in `trusted_realms`")),
        }
    }
}

#[async_trait]
impl LoginModule for Kerberos {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let ticket = match attempt.proof() {
            Proof::Custom(proof) => proof.downcast_ref::<Ticket>(),
            _ => None,
        };
        let Some(Ticket { client, ends, opened_with }) = ticket else { return Ok(attempt.missing("Kerberos ticket")) };
        if !self.keys.contains(opened_with) {
            return Ok(Verdict::reject(format!("the ticket is for {}, in another keytab", opened_with.service)));
        }
        Ok(match self.name_of(client) {
            Ok(name) => Verdict::Accept(Claims::user(name).groups([&client.realm]).expires(*ends)),
            Err(reason) => Verdict::Reject(reason),
        })
    }
}
