//! Whether an account may be used, by its entry or by the answer to its bind.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use wardmq_sasl::Outage;

use super::answer::{Entry, INVALID_CREDENTIALS, Outcome, SUCCESS};
use super::ber::{Fields, SEQUENCE, number};
use super::link::PASSWORD_POLICY;
use crate::text::quoted;

/// What servers give an entry for life: RFC 4530, Active Directory and 389 Directory Server.
pub(super) const IDS: [&str; 3] = ["entryUUID", "objectGUID", "nsUniqueId"];
/// What [`hindrance`] reads. A server leaves out those that it does not know.
pub(super) const STATE: [&str; 10] = [
    "userAccountControl",
    "msDS-User-Account-Control-Computed",
    "accountExpires",
    "pwdAccountLockedTime",
    "pwdReset",
    "pwdStartTime",
    "pwdEndTime",
    "shadowExpire",
    "nsAccountLock",
    "krbPrincipalExpiration",
];

/// How servers refuse a locked, expired or passwordless account: constraintViolation, inappropriateAuthentication,
/// insufficientAccessRights and unwillingToPerform.
const ACCOUNT_REFUSED: [usize; 4] = [19, 48, 50, 53];

const DISABLED: &str = "the account is disabled";
const LOCKED: &str = "the account is locked";
const EXPIRED: &str = "the account has expired";
const PASSWORD_EXPIRED: &str = "the password has expired";
const MUST_RESET: &str = "the password must be changed first";

/// Tells the account from a later one of the same name.
pub(super) fn id(entry: &Entry) -> String {
    IDS.iter().find_map(|id| entry.values(id).first()).map_or_else(|| entry.dn.to_lowercase(), hex::encode)
}

/// Why the account may not be used, if its entry says so.
pub(super) fn hindrance(entry: &Entry) -> Option<&'static str> {
    /// Active Directory counts tenths of a microsecond from 1601.
    const SECONDS_BEFORE_1970: i64 = 11_644_473_600;
    let now = SystemTime::now();
    let seconds = now.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_secs() as i64;
    let has_flag = |attribute, flag: i64| entry.number(attribute).is_some_and(|flags| flags & flag != 0);
    let is_true = |attribute| entry.text(attribute).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    // Zero and -1 stand for never.
    let is_due = |attribute, now| entry.number(attribute).is_some_and(|end| (1..=now).contains(&end));
    let has_come = |attribute| entry.text(attribute).map(|text| time(text).is_none_or(|time| time <= now));
    let hindrances = [
        (has_flag("userAccountControl", 0x2) || is_true("nsAccountLock"), DISABLED),
        (has_flag("msDS-User-Account-Control-Computed", 0x10), LOCKED),
        (entry.text("pwdAccountLockedTime").is_some(), LOCKED),
        (is_due("accountExpires", (seconds + SECONDS_BEFORE_1970).saturating_mul(10_000_000)), EXPIRED),
        (is_due("shadowExpire", seconds / 86_400), EXPIRED),
        (has_come("pwdEndTime") == Some(true) || has_come("krbPrincipalExpiration") == Some(true), EXPIRED),
        (has_come("pwdStartTime") == Some(false), "the account is not valid yet"),
        (has_flag("msDS-User-Account-Control-Computed", 0x80_0000), "the password has expired or must be changed"),
        (is_true("pwdReset"), MUST_RESET),
    ];
    hindrances.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
}

/// Why the user's bind lets nobody in, if it does not.
pub(super) fn refusal(bound: &Outcome, entry: &Entry, password: &str) -> Result<Option<String>, Outage> {
    let reason = match (bound.code, policy_error(bound)?) {
        // Such a bind succeeds, so that the password can be changed.
        (SUCCESS, error) => return Ok(error.map(Into::into)),
        (_, Some(error)) => error,
        // Unless it is told to, OpenLDAP does not admit that an account is locked.
        (INVALID_CREDENTIALS, None) => {
            windows_error(&bound.text).or_else(|| hindrance(entry)).unwrap_or("wrong password")
        }
        (code, None) if ACCOUNT_REFUSED.contains(&code) => hindrance(entry).unwrap_or("the server refuses the account"),
        (code, None) => {
            let words = quoted(&bound.text, &[password]);
            return Err(Outage::new(format_args!("the user's bind ended with result code {code} {words}")));
        }
    };
    Ok(Some(match quoted(&bound.text, &[password]) {
        words if words.is_empty() => reason.into(),
        words => format!("{reason} ({words})"),
    }))
}

fn policy_error(bound: &Outcome) -> Result<Option<&'static str>, Outage> {
    let Some(control) = bound.control(PASSWORD_POLICY).filter(|value| !value.is_empty()) else { return Ok(None) };
    let mut fields = Fields(Fields(control).take(SEQUENCE)?);
    let (_warning, error) = (fields.optional(0xa0), fields.optional(0x81));
    Ok(error.map(|error| match number(error) {
        0 => PASSWORD_EXPIRED,
        1 => LOCKED,
        2 => MUST_RESET,
        _ => "the password policy refuses the account",
    }))
}

/// Active Directory has one result code for all refusals, and the cause in its text: `..., data 775, ...`.
fn windows_error(text: &str) -> Option<&'static str> {
    Some(match text.split_once(", data ")?.1.split(',').next()? {
        "52e" => "wrong password",
        "530" => "the account may not log in at this hour",
        "531" => "the account may not log in from this computer",
        "532" => PASSWORD_EXPIRED,
        "533" => DISABLED,
        "701" => EXPIRED,
        "773" => MUST_RESET,
        "775" => LOCKED,
        _ => return None,
    })
}

/// A generalized time of RFC 4517, to the second.
fn time(text: &str) -> Option<SystemTime> {
    let (local, zone) = text.split_at(text.find(['Z', '+', '-'])?);
    let digits = format!("{:0<14}", local.split(['.', ',']).next()?);
    let part = |from: usize, to| digits.get(from..to);
    let (date, clock) = ([part(0, 4)?, part(4, 6)?, part(6, 8)?], [part(8, 10)?, part(10, 12)?, part(12, 14)?]);
    let time = humantime::parse_rfc3339(&format!("{}T{}Z", date.join("-"), clock.join(":"))).ok()?;
    let offset: u64 = format!("{:0<4}", &zone[1..]).parse::<u16>().ok()?.into();
    let offset = Duration::from_secs(offset / 100 * 3600 + offset % 100 * 60);
    if zone.starts_with('+') { time.checked_sub(offset) } else { time.checked_add(offset) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_time_is_read() {
        for text in ["19700102000000Z", "1970010200Z", "19700102000000.5Z", "197001020130+0130", "1970010123-01"] {
            assert_eq!(time(text), Some(UNIX_EPOCH + Duration::from_secs(86_400)), "{text}");
        }
        assert_eq!(time("soon"), None);
    }
}
