//! What `apply` does to one namespace's topology once the users have changed. All of it can be repeated without harm.

use serde::{Deserialize, Serialize};
use wardmq_access::{Access, Acl, ActionSet, Actor, Kind, Pattern, SubjectId};
use wardmq_broker::{Broker, Client, Declaration, DeleteIf, KeptRoutes};
use wardmq_protocol::Refusal;

use crate::error::{Error, Result};
use crate::table;
use crate::topology::Topology;

/// Its serde form is part of the stored format of intents. The parts are carried out in their order.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopologyEdit {
    /// New exchanges and queues.
    pub(crate) resources: Topology,
    pub(crate) acls: Vec<AclEdit>,
    /// Whom the routes in the arguments of the new ones act for, if not for the edit's author.
    pub(crate) authors: Vec<(Kind, String, RouteAuthor)>,
    /// Bindings and policies, by whom they act for. With `None` that is the edit's author.
    pub(crate) routes: Vec<(Option<RouteAuthor>, Topology)>,
    pub(crate) removals: Topology,
    pub(crate) deletes_messages: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RouteAuthor {
    pub(crate) subject: SubjectId,
    /// Whether a group counts only while it owns where the route leads.
    pub(crate) as_owner: bool,
}

impl RouteAuthor {
    pub(crate) fn actor(&self, access: &Access) -> Actor {
        if self.as_owner {
            access.owner_as_author(&self.subject)
        } else {
            Actor::of(&access.policy(), self.subject.clone())
        }
    }
}

/// A new owner or other grants for one resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AclEdit {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    /// Whose it was when the edit was judged.
    pub(crate) was: SubjectId,
    pub(crate) owner: SubjectId,
    pub(crate) grants: Vec<Grant>,
}

/// The actions that a subject is to have, for some routing keys or for all.
pub(crate) type Grant = (SubjectId, Option<Pattern>, ActionSet);

pub(crate) fn set_grant(acl: &mut Acl, (subject, keys, actions): &Grant, giver: Option<&SubjectId>) {
    acl.revoke_for(subject, acl.granted_for(subject, keys.as_ref()).without(*actions), keys.as_ref());
    acl.grant_for(giver, subject, *actions, keys.as_ref());
}

impl AclEdit {
    fn applied_to(&self, acl: &Acl, giver: Option<&SubjectId>) -> Acl {
        let mut acl = acl.clone();
        acl.transfer(self.owner.clone());
        self.grants.iter().for_each(|grant| set_grant(&mut acl, grant, giver));
        acl
    }
}

impl TopologyEdit {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.acls.is_empty() && self.routes.is_empty() && self.removals.is_empty()
    }

    pub(crate) fn routes_of(&mut self, owner: Option<RouteAuthor>) -> &mut Topology {
        let place = self.routes.iter().position(|(known, _)| *known == owner).unwrap_or(self.routes.len());
        if place == self.routes.len() {
            self.routes.push((owner, Topology::default()));
        }
        &mut self.routes[place].1
    }

    /// Returns what the broker refused, and why.
    pub(crate) async fn carry_out(
        &self,
        broker: &Broker,
        author: &Actor,
        namespace: &str,
    ) -> Result<Vec<(String, String)>> {
        let mut refused = self.resources.declare(broker, author, namespace).await?;
        refused.extend(self.edit_acls(broker, author, namespace).await?);
        let authors = self.authors.iter().map(|(kind, name, author)| (*kind, &**name, author.actor(broker.access())));
        broker.leave_routes_to(namespace, authors.collect());
        for (owner, routes) in &self.routes {
            let owner = owner.as_ref().map(|owner| owner.actor(broker.access()));
            refused.extend(routes.declare(broker, owner.as_ref().unwrap_or(author), namespace).await?);
        }
        let failed = |what: &str, refusal| (format!("{what} in {namespace:?}"), Error::from(refusal).reason);
        match broker.client(author, namespace) {
            Ok(mut client) => {
                let (declarations, labels) = self.removals.declarations()?;
                for (declaration, label) in declarations.iter().zip(&labels).rev() {
                    refused.extend(self.remove(broker, &mut client, declaration).err().map(|why| failed(label, why)));
                }
                client.finish().await?;
            }
            Err(refusal) => refused.extend((!self.removals.is_empty()).then(|| failed("what is pruned", refusal))),
        }
        Ok(refused)
    }

    async fn edit_acls(&self, broker: &Broker, author: &Actor, namespace: &str) -> Result<Vec<(String, String)>> {
        let names: Vec<_> = self.acls.iter().map(|edit| (edit.kind, &*edit.name)).collect();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let (mut is_made, policy) = (vec![false; names.len()], broker.access().policy());
        let changing = broker.change_acls(namespace, &names, KeptRoutes::None, |place, _, acl| {
            let edit = &self.acls[place];
            let was = if policy.contains(&edit.was) { &edit.was } else { &SubjectId::ADMINS };
            // A client may have declared the name in between, and the edit was not judged for that resource.
            is_made[place] = [was, &edit.owner].contains(&acl.owner());
            Ok::<_, Error>(if is_made[place] { edit.applied_to(acl, author.subject()) } else { acl.clone() })
        });
        let failure = changing.await.err().map(|failure| failure.to_string());
        let left = names.iter().zip(is_made).filter(|(_, is_made)| !is_made || failure.is_some());
        let why = failure.clone().unwrap_or_else(|| "it is missing, or has another owner".into());
        let label =
            |kind: &Kind, name| format!("the owner and grants of {} {name:?} in {namespace:?}", kind.singular());
        Ok(left.map(|((kind, name), _)| (label(kind, name), why.clone())).collect())
    }

    fn remove(&self, broker: &Broker, client: &mut Client, declaration: &Declaration) -> Result<(), Refusal> {
        let only = DeleteIf { lossless: !self.deletes_messages, ..DeleteIf::default() };
        client.renew()?;
        match declaration {
            Declaration::Queue(name, _) => client.delete_queue(name, only).map(drop),
            Declaration::Exchange(name, _) => client.delete_exchange(name, only).map(drop),
            Declaration::Policy(policy) => client.delete_policy(&policy.name).map(drop),
            Declaration::Binding(binding) => {
                // JSON does not say which of AMQP's types a number had.
                let (kind, wanted) = (binding.destination_kind(), table::to_json(binding.arguments.view()));
                let routes = broker.bindings_to(kind, client.namespace(), &binding.destination).into_iter();
                let mut tables = routes.map(|route| route.arguments).filter(|it| table::to_json(it.view()) == wanted);
                tables.try_for_each(|arguments| {
                    client.unbind(&wardmq_broker::BindingSpec { arguments, ..binding.clone() })
                })
            }
            _ => Ok(()),
        }
    }
}
