//! `ldap`: finds the user's entry, binds as it, and reads its groups. Re-checks read the entry and the groups again.

mod account;
mod answer;
mod ber;
mod dn;
mod filter;
mod link;
mod mapping;
mod membership;
mod memory;
mod options;
mod users;
mod windows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::Semaphore;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Recheck, Secret, Verdict, Vouchee, async_trait};

use self::answer::Entry;
use self::link::Link;
use self::mapping::Mapping;
use self::membership::Membership;
use self::users::Users;
use crate::failover::{Member, Servers};

/// Firewalls forget a quiet connection without a word, and a request on it would hang.
const MAX_IDLE: Duration = Duration::from_secs(120);

pub(crate) struct Ldap {
    servers: Servers<Reach>,
    /// Who searches. Nobody means an anonymous bind.
    searcher: Option<(String, Secret)>,
    users: Users,
    membership: Membership,
    mapping: Mapping,
    /// How long re-checks rely on what has been read of a group.
    group_memory: Duration,
    logins: Semaphore,
    rechecks: Semaphore,
}

/// How to get to one server.
struct Reach {
    tls: Option<Arc<ClientConfig>>,
    /// For re-checks, with when each was last used. None has ever been bound as a user.
    kept: Mutex<Vec<(Link, Instant)>>,
}

impl Ldap {
    async fn open(&self, server: &Member<Reach>) -> Result<Link, Outage> {
        let mut link = Link::open(&server.address, server.own.tls.as_ref()).await?;
        self.bind_as_searcher(&mut link).await?;
        Ok(link)
    }

    async fn bind_as_searcher(&self, link: &mut Link) -> Result<(), Outage> {
        let (dn, password) = self.searcher.as_ref().map_or(("", &[][..]), |(dn, password)| (dn, password.expose()));
        let bound = link.bind(dn, password).await?.success();
        bound.map_err(|outage| outage.context(format_args!("the bind as bind_dn {dn:?}")))
    }

    async fn judge(&self, link: &mut Link, entries: &[Entry], typed: &str, password: &str) -> Result<Verdict, Outage> {
        let entry = match entries {
            [entry] => entry,
            [] => return Ok(Verdict::reject("no such user")),
            _ => return Ok(Verdict::reject("more than one entry matches the name")),
        };
        let name = match self.users.name(entry) {
            Ok(name) => name,
            Err(reason) => return Ok(Verdict::Reject(reason)),
        };
        if self.users.has_namesake(link, entry, typed).await? {
            return Ok(Verdict::reject("another entry has the same name, and so would be the same user here"));
        }
        let bound = link.bind(&entry.dn, password.as_bytes()).await?;
        if let Some(reason) = account::refusal(&bound, entry, password)? {
            return Ok(Verdict::Reject(reason));
        }
        let is_in_doubt = account::hindrance(entry).is_some();
        if is_in_doubt || !self.mapping.is_empty() {
            self.bind_as_searcher(link).await?;
        }
        // The bind has cleared a lock that had run out. Whatever is left would end the login at its first re-check.
        if is_in_doubt && let Some(reason) = account::hindrance(&link.read(&[&entry.dn], &account::STATE).await?[0]) {
            return Ok(Verdict::reject(reason));
        }
        let groups = self.groups(link, entry, name, Duration::ZERO).await?;
        Ok(Verdict::Accept(Claims::user(name).groups(groups).recheck(account::id(entry))))
    }

    async fn groups(
        &self,
        link: &mut Link,
        user: &Entry,
        name: &str,
        max_age: Duration,
    ) -> Result<Vec<String>, Outage> {
        if self.mapping.is_empty() {
            return Ok(Vec::new());
        }
        let groups = self.membership.of(link, user, name, max_age).await?;
        self.mapping.keys(link, &groups).await
    }

    async fn recheck_at(&self, server: &Member<Reach>, who: &Vouchee) -> Result<Recheck, Outage> {
        let kept = {
            let mut kept = server.own.kept.lock();
            kept.retain(|(_, used)| used.elapsed() < MAX_IDLE);
            kept.pop()
        };
        let ask = |mut link: Link| async move {
            link.reuse();
            let answer = self.standing(&mut link, who).await?;
            server.own.kept.lock().push((link, Instant::now()));
            Ok(answer)
        };
        // The server may have closed a kept connection, which is no outage.
        if let Some((link, _)) = kept
            && let Ok(answer) = ask(link).await
        {
            return Ok(answer);
        }
        ask(self.open(server).await?).await
    }

    async fn standing(&self, link: &mut Link, who: &Vouchee) -> Result<Recheck, Outage> {
        let is_logged_in = !who.note().is_empty();
        let (mut entries, is_admitted) = self.users.named(link, who.name()).await?;
        entries.retain(|entry| !is_logged_in || account::id(entry) == who.note());
        let entry = match &entries[..] {
            [] => return Ok(Recheck::Deleted),
            [entry] if is_admitted => entry,
            _ if is_logged_in => return Ok(Recheck::Ended("`user_filter` no longer finds the account".into())),
            _ => return Ok(Recheck::Deleted),
        };
        // The routes of a locked account go on, so they must still follow its groups.
        match account::hindrance(entry).filter(|_| is_logged_in) {
            Some(reason) => Ok(Recheck::Ended(reason.into())),
            None => Ok(Recheck::Groups(self.groups(link, entry, who.name(), self.group_memory).await?)),
        }
    }
}

#[async_trait]
impl LoginModule for Ldap {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        // It is never empty, which LDAP would take as an anonymous bind and let pass.
        let Some(password) = attempt.outside_password().and_then(Secret::expose_str) else {
            return Ok(attempt.missing("password"));
        };
        // Each login has a connection of its own, so that one user's bind is never another's.
        let name = attempt.name();
        let find = |server| async move {
            let mut link = self.open(server).await?;
            let entries = self.users.typed(&mut link, name).await?;
            Ok((link, entries))
        };
        let mut call = self.servers.call(&self.logins).await?;
        let (mut link, entries) = call.any(find).await?;
        // A password goes to one server only: each would count a wrong one towards locking the account.
        let judge = async {
            let verdict = self.judge(&mut link, &entries, name, password).await?;
            link.close().await;
            Ok(verdict)
        };
        call.same(judge).await
    }

    async fn recheck(&self, who: &Vouchee) -> Result<Recheck, Outage> {
        self.servers.call(&self.rechecks).await?.any(|server| self.recheck_at(server, who)).await
    }
}
