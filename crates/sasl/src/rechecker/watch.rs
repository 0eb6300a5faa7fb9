//! One task for each user of a source, however many logins they have.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::Timing;
use crate::contain::contain;
use crate::resolve::Naming;
use crate::{Finding, LoginModule, LoginObserver, Outage, Recheck, UserDirectory, Vouchee};

/// How many questions one source is asked at a time.
const AT_ONCE: usize = 16;
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// How the re-checks of one module are doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceFigures {
    /// The module's chain.
    pub chain: String,
    /// Its place there, from 1.
    pub place: usize,
    /// Its realm.
    pub realm: String,
    /// The users whose logins it watches.
    pub users: u64,
    /// Those of them whose last re-check failed, and whose grace is running.
    pub in_grace: u64,
    /// The questions that it has answered.
    pub answered: u64,
    /// Those that it has not.
    pub failed: u64,
    /// The logins at which it was unavailable.
    pub outages: u64,
}

#[derive(Clone, Default)]
struct News {
    groups: Option<Vec<String>>,
    has_ended: bool,
}

struct Watch {
    news: watch::Sender<News>,
    /// Whether a login has joined with other groups than were last announced.
    is_unsettled: AtomicBool,
    is_in_grace: AtomicBool,
    /// When the source last vouched for the user, at a login or a re-check.
    vouched: Mutex<Instant>,
}

/// A login's interest in one source.
pub(crate) struct Subscription(watch::Receiver<News>);

impl Subscription {
    pub(crate) fn has_news(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }

    pub(crate) fn next_news(&self) -> impl Future<Output = ()> + use<> {
        let mut news = self.0.clone();
        async move { _ = news.changed().await }
    }

    /// Updates `groups`, and returns whether the login still stands.
    pub(crate) fn follow(&mut self, groups: &mut Vec<String>) -> bool {
        let is_watched = self.0.has_changed().is_ok();
        let news = self.0.borrow_and_update();
        if let Some(now) = news.groups.as_ref().filter(|_| news.has_changed()) {
            groups.clone_from(now);
        }
        is_watched && !news.has_ended
    }
}

pub(crate) struct Rechecker {
    name: String,
    module: Arc<dyn LoginModule>,
    pub(super) naming: Naming,
    timeout: Duration,
    pub(super) timing: Timing,
    observers: Vec<Arc<dyn LoginObserver>>,
    directory: Option<Arc<dyn UserDirectory>>,
    watches: Mutex<HashMap<Vouchee, Arc<Watch>>>,
    turns: Semaphore,
    answered: AtomicU64,
    failed: AtomicU64,
    /// Counted by the chain.
    pub(crate) outages: AtomicU64,
    complained: Mutex<Option<Instant>>,
}

impl Rechecker {
    pub(crate) fn new(
        (name, module, naming): (&str, Arc<dyn LoginModule>, Naming),
        (timeout, timing): (Duration, Timing),
        observers: &[Arc<dyn LoginObserver>],
        directory: Option<Arc<dyn UserDirectory>>,
    ) -> Arc<Self> {
        let (name, observers, turns) = (name.into(), observers.into(), Semaphore::new(AT_ONCE));
        let (watches, answered, failed, outages, complained) = Default::default();
        Arc::new(Self {
            name,
            module,
            naming,
            timeout,
            timing,
            observers,
            directory,
            watches,
            turns,
            answered,
            failed,
            outages,
            complained,
        })
    }

    /// `user` is the whole name, and `groups` are those that this module has just given.
    pub(crate) fn subscribe(self: &Arc<Self>, user: &str, note: String, groups: &[String]) -> Option<Subscription> {
        let (interval, vouchee) = (self.timing.interval?, Vouchee::new(own_name(user), note));
        let mut watches = self.watches.lock();
        if let Some(watch) = watches.get(&vouchee) {
            *watch.vouched.lock() = Instant::now();
            watch.is_unsettled.fetch_or(watch.news.borrow().groups.as_deref() != Some(groups), Relaxed);
            return Some(Subscription(watch.news.subscribe()));
        }
        let (news, first) = watch::channel(News { groups: Some(groups.into()), has_ended: false });
        let vouched = Mutex::new(Instant::now());
        let watch = Arc::new(Watch { news, is_unsettled: false.into(), is_in_grace: false.into(), vouched });
        watches.insert(vouchee.clone(), Arc::clone(&watch));
        tokio::spawn(Arc::clone(self).keep_asking(user.into(), vouchee, watch, interval));
        Some(Subscription(first))
    }

    async fn keep_asking(self: Arc<Self>, user: String, vouchee: Vouchee, watch: Arc<Watch>, interval: Duration) {
        // Users who log in together must not be asked about together ever after.
        let mut pause = interval.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0);
        let mut recorded = watch.news.borrow().groups.clone();
        loop {
            sleep(std::mem::replace(&mut pause, interval)).await;
            if self.remove_if(&vouchee, || watch.news.is_closed()) {
                return;
            }
            let is_unsettled = watch.is_unsettled.swap(false, Relaxed);
            let answer = self.ask(&vouchee).await;
            watch.is_in_grace.store(answer.is_err(), Relaxed);
            let (ended, groups) = match answer {
                Ok(answer) => self.read(answer),
                Err(outage) if watch.vouched.lock().elapsed() >= self.timing.grace => {
                    (Some(format!("its source has failed for longer than `recheck_grace`: {outage}")), None)
                }
                Err(_) => {
                    watch.is_unsettled.fetch_or(is_unsettled, Relaxed);
                    continue;
                }
            };
            *watch.vouched.lock() = Instant::now();
            // Connections first: a revocation must not wait for a disk.
            let has_ended = self.remove_if(&vouchee, || ended.is_some());
            if has_ended || (groups.is_some() && (is_unsettled || groups != watch.news.borrow().groups)) {
                watch.news.send_replace(News { groups: groups.clone(), has_ended });
            }
            let changed = groups.filter(|now| is_unsettled || Some(now) != recorded.as_ref());
            if has_ended || changed.is_some() {
                let among = if has_ended { self.groups_lost_with_the_account() } else { self.naming.all_groups() };
                let is_told = self.tell(&user, ended.as_deref(), changed.as_deref(), &among).await;
                recorded = changed.filter(|_| is_told);
            }
            if has_ended {
                return;
            }
        }
    }

    /// Under the lock, so that no login joins a watch that is over.
    fn remove_if(&self, vouchee: &Vouchee, is_over: impl FnOnce() -> bool) -> bool {
        let mut watches = self.watches.lock();
        is_over() && watches.remove(vouchee).is_some()
    }

    pub(crate) async fn ask(&self, vouchee: &Vouchee) -> Result<Recheck, Outage> {
        let _turn = self.turns.acquire().await;
        let answer = contain(self.timeout, async { self.module.recheck(vouchee).await }).await.flatten();
        // A module that cannot look up an absent user says this without asking its source.
        if vouchee.note().is_empty() && answer == Ok(Recheck::Unchanged) {
            return answer;
        }
        (if answer.is_ok() { &self.answered } else { &self.failed }).fetch_add(1, Relaxed);
        let (module, realm) = (&self.name, &self.naming.realm);
        if let Err(outage) = &answer
            && let mut complained = self.complained.lock()
            && complained.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY)
        {
            *complained = Some(Instant::now());
            tracing::error!(%module, %realm, cause = ?outage.to_string(), "a login module cannot re-check its users");
        }
        answer
    }

    /// Why logins end, and the user's groups under this broker's names.
    pub(super) fn read(&self, answer: Recheck) -> (Option<String>, Option<Vec<String>>) {
        match answer {
            Recheck::Unchanged => (None, None),
            Recheck::Groups(groups) => (None, Some(self.naming.local_groups(&groups))),
            Recheck::Ended(reason) => (Some(reason), None),
            Recheck::Deleted => (Some("the user no longer exists".into()), Some(Vec::new())),
        }
    }

    /// Of the groups that this source gives. Being deleted lifts no deny, so a group that carries one is kept.
    pub(super) fn groups_lost_with_the_account(&self) -> Vec<String> {
        let mut groups = self.naming.all_groups();
        groups.retain(|group| !self.directory.as_ref().is_some_and(|directory| directory.has_a_deny(group)));
        groups
    }

    /// Returns whether all observers have taken it.
    pub(super) async fn tell(
        &self,
        user: &str,
        ended: Option<&str>,
        groups: Option<&[String]>,
        among: &[String],
    ) -> bool {
        let (finding, module) = (Finding { user, module: &self.name, ended, groups, among }, &self.name);
        tracing::info!(?user, %module, ended, groups = groups.map(|all| all.join(",")), "a re-check has found a change");
        for observer in &self.observers {
            if let Err(outage) = contain(self.timeout, async { observer.rechecked(&finding).await }).await.flatten() {
                tracing::warn!(?user, cause = ?outage.to_string(), "a change of groups cannot be recorded yet");
                return false;
            }
        }
        true
    }

    pub(super) fn watched_names(&self) -> impl Iterator<Item = String> + use<> {
        self.watches.lock().keys().map(|vouchee| vouchee.name().to_owned()).collect::<Vec<_>>().into_iter()
    }

    /// `None` until it has had anything to do.
    pub(crate) fn figures(&self, chain: &str, place: usize) -> Option<SourceFigures> {
        let (watches, [answered, failed, outages]) =
            (self.watches.lock(), [&self.answered, &self.failed, &self.outages].map(|it| it.load(Relaxed)));
        let (users, in_grace) =
            (watches.len() as u64, watches.values().filter(|it| it.is_in_grace.load(Relaxed)).count() as u64);
        let (chain, realm) = (chain.into(), self.naming.realm.clone());
        (users + answered + failed + outages > 0).then_some(SourceFigures {
            chain,
            place,
            realm,
            users,
            in_grace,
            answered,
            failed,
            outages,
        })
    }
}

pub(super) fn own_name(user: &str) -> &str {
    user.split_once('/').map_or(user, |(_, own)| own)
}
