//! Finding the other nodes, and what each last reported.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::Settings;
use crate::link::{Link, unexpected, within};
use crate::raft_log::RaftLog;
use crate::types::NodeId;
use crate::wire::{Hello, Lead, Purpose, Reply, Report, Request, VERSIONS, Welcome};

/// For a connection with its handshake, and for a report.
const PATIENCE: Duration = Duration::from_secs(1);

/// By name, a node's report or why there is none.
pub(crate) type Reports = BTreeMap<String, Result<Report, String>>;

pub(crate) struct Peers {
    settings: Arc<Settings>,
    log: RaftLog,
    /// The addresses in the configuration, as it was last read.
    pub configured: Mutex<BTreeMap<String, String>>,
    /// The addresses in the roster, once there is one.
    enrolled: Mutex<BTreeMap<String, String>>,
    /// A link for enquiries to each, while it is not in use.
    idle: Mutex<BTreeMap<String, Link>>,
    last: Mutex<Arc<Reports>>,
}

impl Peers {
    pub(crate) fn new(settings: Arc<Settings>, log: RaftLog) -> Arc<Self> {
        let configured = settings.members.clone().into();
        Arc::new(Self {
            settings,
            log,
            configured,
            enrolled: Mutex::default(),
            idle: Mutex::default(),
            last: Mutex::default(),
        })
    }

    pub(crate) fn enrol(&self, members: BTreeMap<String, String>) {
        *self.enrolled.lock() = members;
    }

    /// The configuration comes first, so that a member can move.
    pub(crate) fn address(&self, name: &str) -> Option<String> {
        let configured = self.configured.lock().get(name).cloned();
        configured.or_else(|| self.enrolled.lock().get(name).cloned())
    }

    /// The members but for this node: those of the roster, or of the configuration until there is one.
    fn others(&self) -> Vec<String> {
        let enrolled = self.enrolled.lock();
        let all = if enrolled.is_empty() { &self.settings.members } else { &enrolled };
        all.keys().filter(|name| **name != self.settings.name).cloned().collect()
    }

    pub(crate) async fn dial(&self, name: &str, purpose: Purpose) -> io::Result<Link> {
        let address = self.address(name).ok_or_else(|| io::Error::other("its address is unknown"))?;
        self.dial_at(&address, name, purpose).await
    }

    async fn dial_at(&self, address: &str, name: &str, purpose: Purpose) -> io::Result<Link> {
        let hello = Hello { versions: VERSIONS, cluster: self.log.state().cluster, to: name.into(), purpose };
        let greet = async {
            let mut link = Link::connect(address, &self.settings.secret).await?;
            link.send(&hello, &[]).await?;
            link.receive::<Welcome>(PATIENCE).await?.map_err(io::Error::other)?;
            Ok(link)
        };
        within(PATIENCE, greet).await.map_err(explain)
    }

    async fn ask(&self, name: &str, request: Request) -> io::Result<Reply> {
        let idle = self.idle.lock().remove(name);
        // A link that has lain idle may be to a process that is gone.
        let reused = match idle {
            Some(link) => Some(exchange(link, &request).await),
            None => None,
        };
        let (link, reply) = match reused {
            Some(Err(error)) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
            Some(Ok(answered)) => answered,
            _ => exchange(self.dial(name, Purpose::Enquiry).await?, &request).await?,
        };
        self.idle.lock().insert(name.into(), link);
        Ok(reply)
    }

    pub(crate) async fn report_of(&self, name: &str) -> io::Result<Report> {
        as_report(self.ask(name, Request::Report).await?)
    }

    /// Asks a node that is no member yet.
    pub(crate) async fn report_at(&self, address: &str, name: &str) -> io::Result<Report> {
        as_report(exchange(self.dial_at(address, name, Purpose::Enquiry).await?, &Request::Report).await?.1)
    }

    pub(crate) async fn invite(&self, name: &str, node: NodeId) -> io::Result<()> {
        let cluster = self.log.state().cluster.unwrap_or_default();
        match self.ask(name, Request::Invite { cluster, node }).await? {
            Reply::Done => Ok(()),
            Reply::Refused(reason) => Err(io::Error::other(reason)),
            _ => Err(unexpected()),
        }
    }

    /// Asks all the others now.
    pub(crate) async fn poll(&self) -> Arc<Reports> {
        let ask = async |name: String| {
            let report = self.report_of(&name).await.map_err(|error| error.to_string());
            (name, report)
        };
        let reports = Arc::new(Reports::from_iter(join_all(self.others().into_iter().map(ask)).await));
        self.idle.lock().retain(|name, _| reports.contains_key(name));
        let before = std::mem::replace(&mut *self.last.lock(), reports.clone());
        for (member, report) in reports.iter() {
            match (before.get(member), report) {
                (Some(Err(_)), Ok(_)) => tracing::info!(member, "a member can be reached"),
                (Some(Err(old)), Err(why)) if old == why => {}
                (_, Err(why)) => {
                    tracing::warn!(member, address = self.address(member), why, "a member cannot be reached");
                }
                _ => {}
            }
        }
        reports
    }

    /// What they said when they were last asked.
    pub(crate) fn last(&self) -> Arc<Reports> {
        self.last.lock().clone()
    }
}

/// The newest leader of `cluster` among `reports`, with its name.
pub(crate) fn leader_among(reports: &Reports, cluster: Option<u64>) -> Option<(&String, &Report, &Lead)> {
    let leaders = reports.iter().filter_map(|(name, report)| {
        let report = report.as_ref().ok().filter(|report| report.cluster == cluster)?;
        Some((name, report, report.lead.as_ref()?))
    });
    leaders.max_by_key(|(_, report, _)| report.term)
}

async fn exchange(mut link: Link, request: &Request) -> io::Result<(Link, Reply)> {
    link.send(request, &[]).await?;
    link.receive(PATIENCE).await.map(|reply| (link, reply))
}

fn as_report(reply: Reply) -> io::Result<Report> {
    if let Reply::Report(report) = reply { Ok(*report) } else { Err(unexpected()) }
}

fn explain(error: io::Error) -> io::Error {
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(InvalidCertificate(_) | AlertReceived(rustls::AlertDescription::UnknownCA)) => {
            io::Error::other("it has another secret; all members need the same `secret_file`")
        }
        Some(_) => io::Error::other("what listens there is not the cluster port of a WardMQ node"),
        None if error.kind() == io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
        None => error,
    }
}
