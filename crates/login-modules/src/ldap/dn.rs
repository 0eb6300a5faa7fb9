//! Distinguished names (RFC 4514), for comparing them.

use crate::text::folded;

/// Two spellings of one name are equal: case, escapes and spaces around separators do not count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Dn(Vec<Vec<(String, String)>>);

impl Dn {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let component = |text| {
            let mut pairs = split(text, '+').map(pair).collect::<Option<Vec<_>>>()?;
            pairs.sort();
            Some(pairs)
        };
        split(text, ',').map(component).collect::<Option<_>>().map(Self)
    }

    /// How many levels it lies below `base`, if it is in that subtree.
    pub(super) fn depth_below(&self, base: &Self) -> Option<usize> {
        self.0.ends_with(&base.0).then(|| self.0.len() - base.0.len())
    }

    /// Whether it begins with `attribute=value`.
    pub(super) fn is_named(&self, attribute: &str, value: &str) -> bool {
        self.0[0] == [(folded(attribute), folded(value))]
    }

    /// The values of its `dc` components, as a DNS name.
    pub(super) fn domain(&self) -> String {
        let labels = self.0.iter().flatten().filter(|(attribute, _)| attribute == "dc");
        labels.map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(".")
    }
}

pub(super) fn is_attribute(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// The name that servers answer with, for the standard attributes that have two.
pub(super) fn usual_name(attribute: &str) -> &str {
    match attribute.to_ascii_lowercase().as_str() {
        "commonname" | "2.5.4.3" => "cn",
        "domaincomponent" => "dc",
        "organizationname" => "o",
        "organizationalunitname" => "ou",
        "rfc822mailbox" => "mail",
        "userid" => "uid",
        _ => attribute,
    }
}

fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    text.split(move |c| {
        let splits = c == separator && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        splits
    })
}

fn pair(text: &str) -> Option<(String, String)> {
    let (attribute, value) = text.split_once('=').filter(|(attribute, _)| is_attribute(attribute.trim()))?;
    let (mut rest, mut bytes, mut significant) = (value.trim_start_matches(' ').as_bytes(), Vec::new(), 0);
    while let [first, after @ ..] = rest {
        let (byte, after) = match (first, after) {
            (b'\\', [high, low, tail @ ..]) if high.is_ascii_hexdigit() => (hex::decode([*high, *low]).ok()?[0], tail),
            (b'\\', [escaped, tail @ ..]) => (*escaped, tail),
            (b'\\', []) => return None,
            _ => (*first, after),
        };
        bytes.push(byte);
        if *first != b' ' {
            significant = bytes.len();
        }
        rest = after;
    }
    Some((folded(usual_name(attribute.trim())), folded(str::from_utf8(&bytes[..significant]).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::Dn;

    #[test]
    fn only_spellings_of_one_name_are_equal() {
        let same = |one, other| Dn::parse(one).unwrap() == Dn::parse(other).unwrap();
        assert!(same(r"CN=Ops\, Süd , OU=Groups", r"commonName=ops\2c S\C3\9Cd,ou=groups"));
        assert!(same("cn=a+ou=b,dc=x", "ou=b+cn=a,dc=x"));
        assert!(!same(r"cn=ops\,ou=groups,dc=x", "cn=ops,ou=groups,dc=x"));
        assert!(!same(r"cn=ops\ ,dc=x", "cn=ops,dc=x"));
        assert!(!same("cn=\u{212a}ey,dc=x", "cn=key,dc=x"));
        assert_eq!(["", "ops", "cn=a,", r"cn=a\"].map(Dn::parse), [None, None, None, None]);
    }
}
