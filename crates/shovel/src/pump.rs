//! Running one link: consuming, publishing, acking what is confirmed, and starting again after a failure.
//!
//! While the destination fails, the messages stay in hand. Giving them back would use up their delivery limit.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use wardmq_protocol::client::Request;
use wardmq_protocol::{ReplyCode, Table};

use crate::connection::Connection;
use crate::failure::Failure;
use crate::message::Message;
use crate::socket::Event;
use crate::status::{State, Status};
use crate::window::Window;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A destination that is full is asked more often, since that costs no connection.
const LONGEST_PAUSE_WHEN_FULL: Duration = Duration::from_secs(1);
/// How long a link that is told to end waits for its confirms, so that nothing is sent twice.
const LAST_CONFIRMS: Duration = Duration::from_secs(2);
const TRIAL_TAG: &str = "ctag-shovel-trial";
const CLEAN_UP: Duration = Duration::from_secs(3);
/// How often a link that waits for demand looks, at first and at last.
const DEMAND_POLL: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];

/// Why a link is to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It, or one like it, will go on later.
    Pause,
    /// One with another source takes its place. What it has made for itself goes, unless messages wait there.
    Replace,
    /// What it has made for itself is to go too.
    Retire,
}

/// A queue that is ready to be consumed from.
pub(crate) struct Source {
    pub(crate) connection: Connection,
    pub(crate) queue: String,
    pub(crate) tag: String,
    pub(crate) arguments: Table,
    pub(crate) prefetch: u16,
    /// Whether it takes one message only, until that has arrived. Each that goes back uses up its delivery limit.
    pub(crate) is_on_trial: bool,
    /// How many messages to move in all, if there is an end.
    pub(crate) limit: Option<u64>,
    /// Work that goes with it, and ends only by failing.
    pub(crate) companions: JoinSet<Failure>,
}

impl Source {
    fn current_tag(&self) -> String {
        if self.is_on_trial { TRIAL_TAG.into() } else { self.tag.clone() }
    }

    /// The new consumer comes first, or an auto-delete queue would go.
    fn end_trial(&mut self) {
        self.is_on_trial = false;
        self.connection.send(Request::Prefetch(self.prefetch));
        self.connection.send(Request::Consume { queue: &self.queue, tag: &self.tag, arguments: &self.arguments });
        self.connection.send(Request::Cancel(TRIAL_TAG));
    }
}

/// What is particular to one kind of link.
pub(crate) trait Plan: Send + Sync + 'static {
    /// Whether [`has_demand`](Self::has_demand) can change, and so has to be asked again and again.
    const FOLLOWS_DEMAND: bool = false;

    /// The first pause after a failure, if its definition gives one.
    fn reconnect_delay(&self) -> Option<Duration>;

    fn open_source(&mut self) -> impl Future<Output = Result<Source, Failure>> + Send;

    fn open_destination(&mut self) -> impl Future<Output = Result<Connection, Failure>> + Send;

    /// Appends the message's publish. Or nothing, for one that is to be dropped.
    fn forward(&mut self, message: &Message, from: &Connection, to: &Connection, out: &mut Vec<u8>);

    /// Whether to consume now.
    fn has_demand(&self) -> bool {
        true
    }

    /// After a right was lacking. Returns whether it goes on as another author, at both ends.
    fn try_next_author(&mut self) -> bool {
        false
    }

    /// All up to this message have arrived.
    fn note_arrival(&mut self, _last: &Message, _is_last_for_now: bool) {}

    /// It has moved as many messages as it was to.
    fn finish(&mut self) {}

    /// Removes what it has made for itself.
    fn clean_up(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;
}

enum Fault {
    Source(Failure),
    Destination(Failure),
}

/// What a link knows apart from its connections.
struct Flow<P> {
    plan: P,
    label: String,
    status: Arc<Mutex<Status>>,
    window: Window,
    /// How many more are to arrive, if there is an end.
    remaining: Option<u64>,
    is_consuming: bool,
    /// Whether the destination's last word was not a confirm.
    is_refused: bool,
    pause: Duration,
    /// Nothing is sent before this.
    resume_at: Option<Instant>,
}

pub(crate) struct Pump<P> {
    flow: Flow<P>,
    source: Option<Source>,
    destination: Option<Connection>,
}

async fn ended(ending: &mut watch::Receiver<Option<Ending>>) -> Ending {
    ending.wait_for(Option::is_some).await.ok().and_then(|ending| *ending).unwrap_or(Ending::Pause)
}

impl<P: Plan> Pump<P> {
    pub(crate) fn new(plan: P, label: String, status: Arc<Mutex<Status>>) -> Self {
        let (window, remaining, is_consuming, is_refused, pause, resume_at) = Default::default();
        let flow = Flow { plan, label, status, window, remaining, is_consuming, is_refused, pause, resume_at };
        Self { flow, source: None, destination: None }
    }

    pub(crate) async fn run(mut self, mut ending: watch::Receiver<Option<Ending>>) {
        // Each step of the work is whole between two waits, so it can be cut off at any of them.
        let why = tokio::select! {
            why = ended(&mut ending) => why,
            () = self.keep_going() => Ending::Retire,
        };
        let Self { mut flow, mut source, mut destination } = self;
        if let Some((source, destination)) = source.as_mut().zip(destination.as_mut()) {
            _ = timeout(LAST_CONFIRMS, flow.take_last_confirms(source, destination)).await;
            flow.acknowledge(source);
            flow.window.confirmed_tags().for_each(|tag| source.connection.send(Request::Ack { tag, multiple: false }));
        }
        let mut cleans_up = why == Ending::Retire;
        if let Some(Source { connection, queue, .. }) = source.as_mut().filter(|_| why == Ending::Replace) {
            let found = timeout(CLEAN_UP, connection.find(Request::FindQueue(queue))).await;
            cleans_up = flow.window.len() == 0 && matches!(found, Ok(Ok(Some(reply))) if reply.messages == 0);
        }
        drop((destination, std::mem::take(&mut flow.window)));
        if let Some(Source { connection, .. }) = source {
            connection.close().await;
        }
        if cleans_up {
            let cleaned =
                timeout(CLEAN_UP, flow.plan.clean_up()).await.unwrap_or_else(|_| Err(Failure::new("no answer")));
            if let Err(failure) = cleaned {
                tracing::warn!(link = ?flow.label, why = ?failure.to_string(), "a link's queue is left behind at its source");
            }
        }
        if flow.remaining == Some(0) {
            flow.plan.finish();
        }
    }

    /// Returns once it has moved as many messages as it was to.
    async fn keep_going(&mut self) {
        loop {
            let began = Instant::now();
            let Err(fault) = self.attempt().await else { return };
            let flow = &mut self.flow;
            self.destination = None;
            let (Fault::Source(failure) | Fault::Destination(failure)) = &fault;
            let lacks_a_right = failure.is(ReplyCode::AccessRefused);
            if (lacks_a_right && flow.plan.try_next_author()) | matches!(fault, Fault::Source(_)) {
                // This broker takes messages back from a link without counting that.
                let is_remote = self.source.take().is_none_or(|source| source.connection.address.remote.is_some());
                flow.window.lose_source(is_remote && flow.is_refused);
                flow.is_consuming = false;
            } else {
                flow.window.lose_destination();
                flow.is_refused = true;
            }
            let side = if matches!(fault, Fault::Source(_)) { "source" } else { "destination" };
            flow.status.lock().failures += 1;
            flow.set_state(State::Failed(format!("{side}: {failure}")));
            if began.elapsed() > LONGEST_PAUSE {
                flow.pause = Duration::ZERO;
            }
            let first = flow.plan.reconnect_delay().unwrap_or(FIRST_PAUSE);
            sleep_until(flow.after_pause(first, first.max(LONGEST_PAUSE))).await;
        }
    }

    async fn attempt(&mut self) -> Result<(), Fault> {
        let flow = &mut self.flow;
        let source = match &mut self.source {
            Some(source) => source,
            None => {
                let mut source = flow.plan.open_source().await.map_err(Fault::Source)?;
                flow.remaining = flow.remaining.or(source.limit);
                source.prefetch =
                    flow.remaining.map_or(source.prefetch, |most| most.clamp(1, source.prefetch.into()) as u16);
                let prefetch = if source.is_on_trial { 1 } else { source.prefetch };
                source.connection.call(Request::Prefetch(prefetch)).await.map_err(Fault::Source)?;
                self.source.insert(source)
            }
        };
        let mut destination = flow.plan.open_destination().await.map_err(Fault::Destination)?;
        destination.call(Request::SelectConfirms).await.map_err(Fault::Destination)?;
        flow.carry(source, self.destination.insert(destination)).await
    }
}

impl<P: Plan> Flow<P> {
    async fn carry(&mut self, source: &mut Source, destination: &mut Connection) -> Result<(), Fault> {
        let (mut poll, mut was_consuming) = (DEMAND_POLL[0], self.is_consuming);
        // A link that is about to consume runs once the source has agreed.
        if (!self.is_refused || self.window.len() == 0) && (self.is_consuming || !self.wants_messages()) {
            self.set_state(State::Running);
        }
        loop {
            while let Some(event) = source.connection.next_if_there() {
                self.hear_source(event)?;
            }
            while let Some(event) = destination.next_if_there() {
                self.hear_destination(event)?;
            }
            self.send(source, destination);
            self.start_or_stop_consuming(source);
            self.acknowledge(source);
            if self.remaining == Some(0) {
                return Ok(());
            }
            let has_changed = std::mem::replace(&mut was_consuming, self.is_consuming) != self.is_consuming;
            poll = if has_changed { DEMAND_POLL[0] } else { (2 * poll).min(DEMAND_POLL[1]) };
            let look_again =
                self.resume_at.or((P::FOLLOWS_DEMAND || !self.is_consuming).then(|| Instant::now() + poll));
            tokio::select! {
                event = source.connection.next() => self.hear_source(event)?,
                event = destination.next() => self.hear_destination(event)?,
                Some(ended) = source.companions.join_next() => return Err(Fault::Source(ended.unwrap_or_else(Failure::new))),
                () = async { sleep_until(look_again.unwrap_or_else(Instant::now)).await }, if look_again.is_some() => {
                    self.resume_at = None;
                }
            }
        }
    }

    fn hear_source(&mut self, event: Event) -> Result<(), Fault> {
        match event {
            // One beyond the limit goes back when the connection closes.
            Event::Delivery(message) if self.remaining.is_none_or(|most| self.window.len() < most) => {
                self.window.push(message)
            }
            Event::Reply(_) if !self.is_refused || self.window.len() == 0 => self.set_state(State::Running),
            Event::Failed(failure) => return Err(Fault::Source(failure)),
            _ => {}
        }
        Ok(())
    }

    fn hear_destination(&mut self, event: Event) -> Result<(), Fault> {
        match event {
            Event::Confirm { tag, multiple, is_ack: true } => {
                let count = self.window.confirm(tag, multiple, true);
                self.status.lock().forwarded += count;
                if self.resume_at.is_none() {
                    self.pause = Duration::ZERO;
                    if std::mem::take(&mut self.is_refused) {
                        self.set_state(State::Running);
                    }
                }
            }
            Event::Confirm { tag, multiple, is_ack: false } => {
                self.window.confirm(tag, multiple, false);
                self.is_refused = true;
                self.resume_at =
                    self.resume_at.or_else(|| Some(self.after_pause(FIRST_PAUSE / 10, LONGEST_PAUSE_WHEN_FULL)));
                self.set_state(State::Blocked(
                    "the destination refuses messages: a queue is full, or a quota is reached".into(),
                ));
            }
            Event::Blocked(reason) => {
                self.is_refused = reason.is_some();
                self.set_state(
                    reason.map_or(State::Running, |why| {
                        State::Blocked(format!("the destination blocks publishers: {why}"))
                    }),
                );
            }
            Event::Failed(failure) => return Err(Fault::Destination(failure)),
            _ => {}
        }
        Ok(())
    }

    fn send(&mut self, source: &Source, destination: &Connection) {
        let mut out = Vec::new();
        if self.resume_at.is_none() {
            self.window.send(|message| {
                let before = out.len();
                self.plan.forward(message, &source.connection, destination, &mut out);
                out.len() - before
            });
        }
        if !out.is_empty() {
            destination.send_bytes(out);
        }
    }

    fn wants_messages(&self) -> bool {
        !self.window.holds_probe()
            && self.remaining.is_none_or(|most| self.window.len() < most)
            && self.plan.has_demand()
    }

    fn start_or_stop_consuming(&mut self, source: &mut Source) {
        let wanted = self.wants_messages();
        if std::mem::replace(&mut self.is_consuming, wanted) != wanted {
            let (Source { connection, queue, arguments, .. }, tag) = (&*source, &source.current_tag());
            connection.send(if wanted { Request::Consume { queue, tag, arguments } } else { Request::Cancel(tag) });
        } else if wanted && source.is_on_trial && self.window.has_confirmed() {
            source.end_trial();
        }
    }

    fn acknowledge(&mut self, source: &Source) {
        // A probe is a copy: its original comes again.
        if let Some((count, last)) = self.window.take_confirmed().filter(|(_, last)| last.tag != 0) {
            source.connection.send(Request::Ack { tag: last.tag, multiple: true });
            self.remaining = self.remaining.map(|most| most.saturating_sub(count));
            self.plan.note_arrival(&last, self.window.len() == 0);
        }
        let mut status = self.status.lock();
        (status.pending, status.remaining) = (self.window.len(), self.remaining);
    }

    async fn take_last_confirms(&mut self, source: &Source, destination: &mut Connection) {
        // After a cancel, RabbitMQ's quorum queues put what was still on its way back ahead of what had arrived.
        if std::mem::take(&mut self.is_consuming) && source.connection.address.remote.is_none() {
            source.connection.send(Request::Cancel(&source.current_tag()));
        }
        while self.window.awaits_confirms() && self.hear_destination(destination.next().await).is_ok() {}
    }

    /// When a pause that begins now ends. Each is twice the last.
    fn after_pause(&mut self, first: Duration, longest: Duration) -> Instant {
        self.pause = (2 * self.pause).clamp(first, longest);
        Instant::now() + self.pause
    }

    fn set_state(&self, state: State) {
        let mut status = self.status.lock();
        if status.state != state {
            match (&status.state, &state) {
                (_, State::Failed(why)) => {
                    tracing::warn!(link = ?self.label, ?why, "a link has failed, and will try again")
                }
                (State::Failed(_), State::Running) => tracing::info!(link = ?self.label, "a link runs again"),
                _ => {}
            }
            (status.state, status.since) = (state, SystemTime::now());
        }
    }
}
