//! `network`: judges by the client's address, as a gate or to name a user for a trusted range.

use serde::Deserialize;
use wardmq_sasl::{AddressRange, Attempt, Claims, LoginModule, Outage, Setup, SetupError, Verdict, async_trait};

#[derive(Deserialize)]
pub(crate) struct Network {
    /// Absent allows all that is not denied; empty allows nothing.
    allow: Option<Vec<AddressRange>>,
    #[serde(default)]
    deny: Vec<AddressRange>,
    user: Option<String>,
}

impl Network {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        match setup.options()? {
            Self { user: Some(user), .. } if user.is_empty() => Err(SetupError::option("user", "must not be empty")),
            Self { user: Some(_), allow: None, .. } => {
                Err(SetupError::option("user", "needs `allow`, the addresses that are trusted to be this user"))
            }
            Self { allow: None, deny, .. } if deny.is_empty() => Err(SetupError::new("set `allow`, `deny` or both")),
            this => Ok(this),
        }
    }
}

#[async_trait]
impl LoginModule for Network {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let Some(address) = attempt.peer().ip() else {
            return Ok(Verdict::reject("the client's address is unknown"));
        };
        let within = |ranges: &Vec<AddressRange>| ranges.iter().any(|range| range.contains(address));
        Ok(if within(&self.deny) {
            Verdict::reject(format!("{address} is denied"))
        } else if self.allow.as_ref().is_none_or(within) {
            Verdict::Accept(self.user.as_ref().map_or_else(Claims::nobody, Claims::user).ambient())
        } else {
            Verdict::reject(format!("{address} is not allowed"))
        })
    }
}
