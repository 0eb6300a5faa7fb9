//! The room for compiled regular expressions. Each namespace has its own, which no other can use up.

use std::collections::BTreeMap;

use wardmq_access::{DEFAULT_NAMESPACE, Scope};

use crate::record::Item;
use crate::{Directory, Error, Record, Scopes, Token};

/// Of the scopes and reservations of one namespace. Those for all namespaces have as much again.
const MAX_NAMESPACE_MIB: usize = 512;
/// Of one token's narrowing, which is compiled while the token is in use.
const MAX_TOKEN_MIB: usize = 1;

/// The weight of some expressions, by namespace.
type Weights = BTreeMap<String, usize>;

impl Directory {
    /// Refuses a record that adds to the expressions of a namespace, and leaves them past the limit.
    pub(crate) fn check_expression_room(&self, record: &Record) -> Result<(), Error> {
        if let Item::User(user) = &record.0 {
            user.tokens.iter().filter(|token| !self.has_token(token)).try_for_each(check_token)?;
        }
        let (lost, gained) = self.weigh(record, true);
        for (namespace, weight) in gained {
            let more = weight.saturating_sub(lost.get(&namespace).copied().unwrap_or(0));
            if more > 0 && more + self.expressions.get(&namespace).unwrap_or(&0) > MAX_NAMESPACE_MIB << 20 {
                return Err(Error::Invalid(format!(
                    "the regular expressions in the scopes and reservations of namespace {namespace:?} can take \
                     {MAX_NAMESPACE_MIB} MiB when compiled; remove some, or use globs"
                )));
            }
        }
        Ok(())
    }

    /// Call it before `record` replaces the one under its key or, unless it `stays`, before that is removed.
    pub(crate) fn count_expressions(&mut self, record: &Record, stays: bool) {
        let (lost, gained) = self.weigh(record, stays);
        for (namespace, weight) in lost {
            if let Some(left @ 1..) = self.expressions.remove(&namespace).map(|total| total.saturating_sub(weight)) {
                self.expressions.insert(namespace, left);
            }
        }
        for (namespace, weight) in gained {
            *self.expressions.entry(namespace).or_default() += weight;
        }
    }

    /// What goes and what comes when `record` is put or, unless it `stays`, removed.
    fn weigh(&self, record: &Record, stays: bool) -> (Weights, Weights) {
        if let Item::Reservation(new) = &record.0 {
            let weights = |counts: bool| sum(counts.then(|| (new.namespace.as_str(), new.pattern.weight())));
            return (weights(self.reservation(&new.namespace, &new.pattern).is_some()), weights(stays));
        }
        let Some((holder, new)) = record.holder() else { return Default::default() };
        let none = Scopes::default();
        let (old, new) = (self.scopes(&holder), if stays { new } else { &none });
        let only_in =
            |these: &Scopes, those: &Scopes| sum(these.without(those).map(|scope| (scope.namespace(), scope.weight())));
        (only_in(old, new), only_in(new, old))
    }
}

fn sum<'a>(patterns: impl IntoIterator<Item = (&'a str, usize)>) -> Weights {
    let mut weights = Weights::new();
    for (namespace, weight) in patterns.into_iter().filter(|(_, weight)| *weight > 0) {
        *weights.entry(namespace.into()).or_default() += weight;
    }
    weights
}

fn check_token(token: &Token) -> Result<(), Error> {
    let scopes = token.only.iter().flatten().flat_map(|text| Scope::parse(text, DEFAULT_NAMESPACE)).flatten();
    if scopes.map(|scope| scope.weight()).sum::<usize>() > MAX_TOKEN_MIB << 20 {
        return Err(Error::Invalid(format!(
            "the regular expressions of a token can take {MAX_TOKEN_MIB} MiB when compiled; use smaller ones, or globs"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Group, Namespace};

    /// Each scope weighs a little over 2 MiB.
    fn group(id: u64, namespace: &str, scopes: usize) -> Record {
        let heavy: Scope = format!("exchanges:bind in {namespace} on re:a{{4096}}").parse().unwrap();
        let scopes = (0..scopes).map(|key| heavy.clone().key(key.to_string().parse().unwrap()).unwrap()).collect();
        Group { id, name: format!("g{id}"), scopes, limits: Default::default() }.into()
    }

    #[test]
    fn a_namespace_past_the_limit_loads_and_shrinks_and_leaves_the_others_their_room() {
        let records = [Namespace::new("full").into(), group(7, "full", 200), group(8, "full", 200)];
        let mut directory = Directory::from_records(&records).unwrap();
        assert!(directory.check_room(&group(9, "full", 1)).unwrap_err().to_string().contains("512 MiB"));
        directory.check_room(&group(8, "full", 199)).unwrap();
        directory.check_room(&group(9, "other", 200)).unwrap();
        directory.remove(&group(8, "full", 0));
        directory.check_room(&group(9, "full", 50)).unwrap();
        directory.put(group(7, "full", 0));
        assert!(directory.expressions.is_empty());
    }
}
