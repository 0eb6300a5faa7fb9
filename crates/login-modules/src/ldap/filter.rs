//! Search filters, and the templates that the options give for them.

use bytes::BytesMut;
use ldap3::asn1::{ASNTag, write};
use ldap3::ldap_escape;
use wardmq_sasl::{Outage, SetupError};

use super::ber::{Fields, encode, encode_text};

const AND: u8 = 0xa0;
const OR: u8 = 0xa1;
const NOT: u8 = 0xa2;
const EQUAL: u8 = 0xa3;
const PRESENT: u8 = 0x87;

/// As it is sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Filter(Vec<u8>);

impl Filter {
    fn parse(text: &str) -> Option<Self> {
        let mut bytes = BytesMut::new();
        write::encode_into(&mut bytes, ldap3::parse_filter(text).ok()?.into_structure()).ok()?;
        Some(Self(bytes.into()))
    }

    pub(super) fn present(attribute: &str) -> Self {
        Self(encode(PRESENT, &[attribute.as_bytes()]))
    }

    pub(super) fn equal(attribute: &str, value: &str) -> Self {
        Self(encode(EQUAL, &[&encode_text(attribute), &encode_text(value)]))
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        Self(encode(AND, &[&self.0, &other.0]))
    }

    pub(super) fn any_of(filters: &[Self]) -> Self {
        match filters {
            [only] => only.clone(),
            _ => Self(encode(OR, &filters.iter().map(Self::bytes).collect::<Vec<_>>())),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// A filter with `{user}` or `{dn}` in it.
pub(super) struct Template {
    text: String,
    unfilled: Filter,
}

impl Template {
    pub(super) fn new(option: &str, text: String, placeholders: &[&str]) -> Result<Self, SetupError> {
        if !placeholders.iter().any(|placeholder| text.contains(placeholder)) {
            return Err(SetupError::option(option, format!("must hold {}", placeholders.join(" or "))));
        }
        match Filter::parse(&text) {
            Some(unfilled) => Ok(Self { text, unfilled }),
            None => Err(SetupError::option(option, "is not an LDAP filter, such as (uid={user})")),
        }
    }

    pub(super) fn has_dn(&self) -> bool {
        self.text.contains("{dn}")
    }

    /// Fills in the placeholders, escaped. One inside a value stays as it is.
    pub(super) fn fill(&self, user: &str, dn: &str) -> Result<Filter, Outage> {
        let pieces: Vec<_> = self.text.split("{user}").map(|piece| piece.replace("{dn}", &ldap_escape(dn))).collect();
        Filter::parse(&pieces.join(&ldap_escape(user))).ok_or_else(|| Outage::new("the name does not fit the filter"))
    }

    /// What it demands of an entry, whatever name the client has typed. Each term with `{user}` gives way to `always`.
    pub(super) fn conditions(&self, always: &Filter) -> Filter {
        fn without_user(mut terms: Fields, always: &[u8], is_negated: bool) -> Vec<u8> {
            let terms = std::iter::from_fn(|| terms.any().ok()).map(|(tag, content)| match tag {
                AND | OR | NOT => encode(tag, &[&without_user(Fields(content), always, is_negated ^ (tag == NOT))]),
                _ if !content.windows(6).any(|bytes| bytes == b"{user}") => encode(tag, &[content]),
                _ if is_negated => encode(NOT, &[always]),
                _ => always.into(),
            });
            terms.flatten().collect()
        }
        Filter(without_user(Fields(&self.unfilled.0), &always.0, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(text: &str) -> Template {
        Template::new("filter", text.into(), &["{user}"]).unwrap()
    }

    #[test]
    fn values_stay_text_in_a_filter() {
        assert_eq!(template("(uid={user})").fill("*)(uid=\\\0", ""), Ok(Filter::equal("uid", "*)(uid=\\\0")));
        let both = Filter::any_of(&[Filter::equal("a", "{dn}"), Filter::equal("b", "cn={user}(x)")]);
        assert_eq!(template("(|(a={user})(b={dn}))").fill("{dn}", "cn={user}(x)"), Ok(both));
    }

    #[test]
    fn conditions_are_what_does_not_depend_on_the_name() {
        let conditions = template("(&(mail={user}@x)(!(a={user}))(!(b=1)))").conditions(&Filter::present("uid"));
        assert_eq!(Some(conditions), Filter::parse("(&(uid=*)(!(!(uid=*)))(!(b=1)))"));
    }
}
