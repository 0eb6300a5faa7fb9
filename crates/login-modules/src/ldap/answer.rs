//! What a directory answers.

use std::fmt;

use wardmq_sasl::Outage;

use super::ber::{BOOLEAN, ENUMERATED, Fields, INTEGER, OCTETS, SEQUENCE, SET, number};
use crate::text::quoted;

/// Result codes of RFC 4511.
pub(super) const SUCCESS: usize = 0;
const SIZE_LIMIT_EXCEEDED: usize = 4;
pub(super) const UNDEFINED_ATTRIBUTE: usize = 17;
pub(super) const INVALID_CREDENTIALS: usize = 49;
pub(super) const INSUFFICIENT_ACCESS: usize = 50;

pub(super) struct Message<'a> {
    pub(super) id: usize,
    pub(super) operation: u8,
    pub(super) content: &'a [u8],
    controls: Fields<'a>,
}

/// How a request ended.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) code: usize,
    pub(super) text: String,
    controls: Vec<(String, Vec<u8>)>,
}

/// What a search brought.
#[derive(Default)]
pub(super) struct Found {
    pub(super) entries: Vec<Entry>,
    /// The URLs of parts of the tree that other servers hold.
    pub(super) references: Vec<String>,
    pub(super) outcome: Outcome,
}

pub(super) struct Entry {
    pub(super) dn: String,
    pub(super) attributes: Vec<(String, Vec<Vec<u8>>)>,
}

impl<'a> Message<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Outage> {
        let mut fields = Fields(Fields(bytes).take(SEQUENCE)?);
        let (id, (operation, content)) = (number(fields.take(INTEGER)?), fields.any()?);
        let message = Self { id, operation, content, controls: Fields(fields.optional(0xa0).unwrap_or_default()) };
        match id {
            0 => Err(Outage::new(format_args!("it ends the connection: {}", message.outcome()?))),
            _ => Ok(message),
        }
    }

    pub(super) fn outcome(&self) -> Result<Outcome, Outage> {
        let mut fields = Fields(self.content);
        let (code, _matched, text) = (number(fields.take(ENUMERATED)?), fields.take(OCTETS)?, fields.take(OCTETS)?);
        let controls = self.controls.all(SEQUENCE).map(|control| {
            let mut fields = Fields(control?);
            let (name, _critical) = (fields.text()?, fields.optional(BOOLEAN));
            Ok((name.into(), fields.optional(OCTETS).unwrap_or_default().into()))
        });
        let controls = controls.collect::<Result<_, Outage>>()?;
        Ok(Outcome { code, text: String::from_utf8_lossy(text).into(), controls })
    }

    pub(super) fn entry(&self) -> Result<Entry, Outage> {
        let mut fields = Fields(self.content);
        let dn = fields.text()?.into();
        let attributes = Fields(fields.take(SEQUENCE)?).all(SEQUENCE).map(|attribute| {
            let mut fields = Fields(attribute?);
            let (name, values) = (fields.text()?, Fields(fields.take(SET)?).all(OCTETS));
            Ok((name.into(), values.map(|value| value.map(Vec::from)).collect::<Result<_, _>>()?))
        });
        Ok(Entry { dn, attributes: attributes.collect::<Result<_, Outage>>()? })
    }
}

impl Outcome {
    pub(super) fn success(&self) -> Result<(), Outage> {
        match self.code {
            SUCCESS => Ok(()),
            SIZE_LIMIT_EXCEEDED => {
                Err(Outage::new(format_args!("{self}; raise the limit for bind_dn (in OpenLDAP, size.prtotal)")))
            }
            _ => Err(Outage::new(self)),
        }
    }

    pub(super) fn control(&self, wanted: &str) -> Option<&[u8]> {
        self.controls.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_slice())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.code {
            SIZE_LIMIT_EXCEEDED => " (sizeLimitExceeded)",
            8 => " (strongerAuthRequired)",
            10 => " (referral)",
            11 => " (adminLimitExceeded)",
            13 => " (confidentialityRequired)",
            UNDEFINED_ATTRIBUTE => " (undefinedAttributeType)",
            32 => " (noSuchObject)",
            34 => " (invalidDNSyntax)",
            INVALID_CREDENTIALS => " (invalidCredentials)",
            INSUFFICIENT_ACCESS => " (insufficientAccessRights)",
            51 => " (busy)",
            52 => " (unavailable)",
            53 => " (unwillingToPerform)",
            _ => "",
        };
        let text = quoted(&self.text, &[]);
        write!(f, "result code {}{name}{}{text}", self.code, if text.is_empty() { "" } else { ": " })
    }
}

impl Entry {
    pub(super) fn values(&self, attribute: &str) -> &[Vec<u8>] {
        self.attributes.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute)).map_or(&[], |(_, values)| values)
    }

    pub(super) fn text(&self, attribute: &str) -> Option<&str> {
        str::from_utf8(self.values(attribute).first()?).ok()
    }

    pub(super) fn number(&self, attribute: &str) -> Option<i64> {
        self.text(attribute)?.parse().ok()
    }

    /// A server answers with its own name for an attribute, whichever alias it was asked for.
    pub(super) fn unasked<'a>(&'a self, asked: &[&str]) -> Option<&'a str> {
        let mut names = self.attributes.iter().map(|(name, _)| name.split(';').next().unwrap_or(name));
        names.find(|name| !asked.iter().any(|asked| asked.eq_ignore_ascii_case(name)))
    }
}

/// All of `values` as text, or an outage.
pub(super) fn texts(values: &[Vec<u8>], attribute: &str) -> Result<Vec<String>, Outage> {
    let texts = values.iter().map(|value| String::from_utf8(value.clone())).collect::<Result<_, _>>();
    texts.map_err(|_| Outage::new(format_args!("a value of {attribute} is not UTF-8 text")))
}
