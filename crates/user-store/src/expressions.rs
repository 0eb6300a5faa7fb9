//! The room for compiled regular expressions. Each namespace has its own, which no other can use up.

use std::collections::BTreeMap;

use wardmq_access::{DEFAULT_NAMESPACE, Scope};

use crate::record::Item;
use crate::{Directory, Error, Record, Token};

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
        let (stored, new) = self.weigh(record);
        for (namespace, weight) in new {
            let more = weight.saturating_sub(stored.get(&namespace).copied().unwrap_or(0));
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
        let (stored, new) = self.weigh(record);
        for (namespace, weight) in stored {
            if let Some(left @ 1..) = self.expressions.remove(&namespace).map(|total| total.saturating_sub(weight)) {
                self.expressions.insert(namespace, left);
            }
        }
        for (namespace, weight) in new.into_iter().filter(|_| stays) {
            *self.expressions.entry(namespace).or_default() += weight;
        }
    }

    /// What is stored under the record's key, and the record itself.
    fn weigh(&self, record: &Record) -> (Weights, Weights) {
        let (holder, scopes) = match &record.0 {
            Item::User(user) => (user.subject(), &user.scopes),
            Item::Group(group) => (group.subject(), &group.scopes),
            Item::Outsider(outsider) => (outsider.subject(), &outsider.scopes),
            Item::Reservation(new) => {
                let weights = sum([(new.namespace.as_str(), new.pattern.weight())]);
                let is_stored = self.reservation(&new.namespace, &new.pattern).is_some();
                return (if is_stored { weights.clone() } else { Weights::new() }, weights);
            }
            _ => return Default::default(),
        };
        let of = |scopes: &[Scope]| sum(scopes.iter().map(|scope| (scope.namespace(), scope.weight())));
        (of(self.scopes(&holder)), of(scopes))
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
        let heavy: Scope = format!("queues:get in {namespace} on re:a{{4096}}").parse().unwrap();
        Group { id, name: format!("g{id}"), scopes: vec![heavy; scopes], limits: Default::default() }.into()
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
