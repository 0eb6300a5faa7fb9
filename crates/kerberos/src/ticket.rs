//! Opening and checking a ticket (RFC 4120, sections 3.2.3 and 5.3).

use std::time::{Duration, SystemTime};

use wardmq_sasl::MechanismError;

use crate::der::{Der, Result, ensure};
use crate::key::Key;
use crate::keytab::{Keytabs, ServiceKey};
use crate::principal::Principal;

/// How far clocks may differ, as everywhere in Kerberos. A ticket's end has no such leeway.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(300);

const USAGE_TICKET: i32 = 2;
const FLAG_INVALID: usize = 7;
const FLAG_TRANSIT_CHECKED: usize = 12;
const AD_IF_RELEVANT: i64 = 1;

/// What a KDC has vouched for.
pub(crate) struct Ticket {
    pub(crate) client: Principal,
    pub(crate) ends: SystemTime,
    pub(crate) opened_with: ServiceKey,
}

impl Ticket {
    /// Returns it with its session key.
    pub(crate) fn open(ticket: &Der, keytabs: &Keytabs, now: SystemTime) -> Result<(Self, Key)> {
        let ticket = ticket.application(1)?;
        let (service, sealed) = (Principal::read(&ticket, 1)?, ticket.field(3)?);
        let (keytabs, kind) = (keytabs.all(), sealed.field(0)?.integer()?);
        // The ticket's service is not sealed, and Active Directory spells it as the client did.
        let is_named = |it: &Principal| it.to_string().eq_ignore_ascii_case(&service.to_string());
        let mut keys =
            keytabs.iter().flat_map(|it| it.iter()).filter(|it| it.key.kind == kind && is_named(&it.service));
        let opened = keys.find_map(|it| Some((it.clone(), it.key.open(USAGE_TICKET, &sealed).ok()?)));
        let Some((opened_with, plain)) = opened else {
            let version = sealed.optional(1)?.map_or(Ok(0), |version| version.integer())?;
            let reason = format!("no keytab opens this ticket for {service:.200} (key version {version}, type {kind})");
            return Err(MechanismError::new(reason));
        };

        let plain = plain.application(3)?;
        let (flags, client, ends) = (plain.field(0)?, Principal::read(&plain, 2)?, plain.field(7)?.time()?);
        let starts = plain.optional(6)?.map_or_else(|| plain.field(5), Ok)?.time()?;
        ensure(!flags.has_flag(FLAG_INVALID)? && starts <= now + CLOCK_SKEW, "the ticket is not valid yet")?;
        ensure(now < ends, "the ticket has expired")?;
        let is_direct = plain.field(4)?.field(1)?.bytes()?.is_empty();
        ensure(is_direct || flags.has_flag(FLAG_TRANSIT_CHECKED)?, "the KDC has not checked the realms on the way")?;
        for restriction in plain.optional(10)?.map_or(Ok(Vec::new()), |data| data.items())? {
            ensure(restriction.field(0)?.integer()? == AD_IF_RELEVANT, "the ticket has an unknown restriction")?;
        }
        Ok((Self { client, ends, opened_with }, Key::read(&plain.field(1)?)?))
    }
}
