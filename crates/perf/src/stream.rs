//! Driving publishers and consumers to a steady state.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, ScopedJoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::batch::Batch;
use crate::client::Client;
use crate::confirms::Confirms;
use crate::latency::Latencies;
use crate::options::Flow;
use crate::receiver::Receiver;
use crate::{Error, Figures};

/// How far a publisher may run ahead, so that the rate is one that the broker could keep up.
const LEAD_BYTES: u64 = 16 << 20;
const LEAD_MESSAGES: std::ops::RangeInclusive<u64> = 16..=20_000;
/// A paused publisher looks up this often, to see the end of the run or a wake-up that it just missed.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Publisher {
    pub(crate) client: Client,
    pub(crate) batch: Batch,
    confirms: Confirms,
    /// How many confirms may be outstanding. 0 is no confirms.
    window: u64,
}

impl Publisher {
    pub(crate) fn new(client: Client, batch: Batch, window: u32) -> Self {
        Self { client, batch, confirms: Confirms::default(), window: window.into() }
    }

    /// Sends one batch, and waits until the window has room for the next.
    pub(crate) fn step(&mut self, epoch: Instant) -> Result<(), Error> {
        self.batch.write(&mut self.client, epoch)?;
        self.wait_for_confirms((self.batch.sent + self.batch.count()).saturating_sub(self.window))
    }

    pub(crate) fn wait_for_confirms(&mut self, through: u64) -> Result<(), Error> {
        if self.window == 0 { Ok(()) } else { self.confirms.wait_for(&mut self.client, through) }
    }
}

pub(crate) struct Load {
    pub(crate) pairs: Vec<(Publisher, Receiver)>,
    pub(crate) run: Flow,
    /// How many deliveries each publish makes.
    pub(crate) copies: u64,
    pub(crate) backlog: u64,
    pub(crate) epoch: Instant,
}

/// On a cache line of its own, since its consumer writes it for every message.
#[repr(align(128))]
struct Progress {
    received: AtomicU64,
    /// How many publishes there will be in all, once that is known.
    total: AtomicU64,
    /// The publisher is too far ahead, and sleeps until this many have been received.
    resume_at: AtomicU64,
}

/// What all threads of a run share.
struct Drive {
    /// How many publishes a publisher may be ahead of its consumer.
    lead: u64,
    copies: u64,
    epoch: Instant,
    measuring: AtomicBool,
    stop: AtomicBool,
    failed: AtomicBool,
}

impl Drive {
    fn watch<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        outcome.inspect_err(|_| self.failed.store(true, Relaxed))
    }
}

impl Load {
    /// The connections stay open, for the caller to close.
    pub(crate) fn drive(&mut self, report: &dyn Fn(&str)) -> Result<Figures, Error> {
        let Self { run, copies, epoch, .. } = *self;
        let lead = LEAD_BYTES / u64::from(run.size.bytes);
        let lead = lead.clamp(*LEAD_MESSAGES.start(), *LEAD_MESSAGES.end()).div_ceil(copies) + self.backlog;
        let progress: Vec<_> = self
            .pairs
            .iter()
            .map(|_| Progress { received: 0.into(), total: u64::MAX.into(), resume_at: 0.into() })
            .collect();
        let drive = &Drive { lead, copies, epoch, measuring: false.into(), stop: false.into(), failed: false.into() };
        thread::scope(|scope| {
            let (mut publishers, mut consumers) = (Vec::new(), Vec::new());
            for ((publisher, receiver), progress) in self.pairs.iter_mut().zip(&progress) {
                let publish = move || drive.watch(publish(publisher, progress, drive));
                let publishing = drive.watch(thread::Builder::new().spawn_scoped(scope, publish).map_err(Error::Io))?;
                let source = publishing.thread().clone();
                let consume = move || drive.watch(consume(receiver, &source, progress, drive));
                publishers.push(publishing);
                consumers.push(drive.watch(thread::Builder::new().spawn_scoped(scope, consume).map_err(Error::Io))?);
            }
            let per_second = measure(run.secs, &progress, drive, report);
            drive.stop.store(true, Relaxed);
            report("waiting for the messages that are still on their way");
            let (published, consumed): (Vec<_>, Vec<_>) =
                (publishers.into_iter().map(join).collect(), consumers.into_iter().map(join).collect());
            published.into_iter().collect::<Result<(), _>>()?;
            let delivered: u64 = progress.iter().map(|pair| pair.received.load(Relaxed)).sum();
            let mut figures =
                Figures::from_iter([("per_s".into(), per_second.into()), ("delivered".into(), delivered.into())]);
            Latencies::report(consumed.into_iter().collect::<Result<Vec<_>, _>>()?, &mut figures);
            Ok(figures)
        })
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Deliveries a second, leaving out the first.
fn measure(secs: u32, progress: &[Progress], drive: &Drive, report: &dyn Fn(&str)) -> u64 {
    let read = || (progress.iter().map(|pair| pair.received.load(Relaxed)).sum::<u64>(), Instant::now());
    let rate =
        |from: (u64, Instant), to: (u64, Instant)| ((to.0 - from.0) as f64 / (to.1 - from.1).as_secs_f64()) as u64;
    thread::sleep(Duration::from_secs(1));
    drive.measuring.store(true, Relaxed);
    let first = read();
    let mut last = first;
    for second in (1..=secs).take_while(|_| !drive.failed.load(Relaxed)) {
        thread::sleep(Duration::from_secs(1));
        let now = read();
        report(&format!("{second:>4} s {:>12} deliveries/s", rate(std::mem::replace(&mut last, now), now)));
    }
    rate(first, last)
}

fn publish(publisher: &mut Publisher, progress: &Progress, drive: &Drive) -> Result<(), Error> {
    let Drive { lead, copies, epoch, .. } = *drive;
    while progress.total.load(Relaxed) == u64::MAX {
        if drive.stop.load(Relaxed) || drive.failed.load(Relaxed) {
            // Set before the last batch, which then wakes the consumer to see it.
            progress.total.store(publisher.batch.sent + publisher.batch.count(), Relaxed);
        } else if publisher.batch.sent > progress.received.load(Relaxed) / copies + lead {
            progress
                .resume_at
                .store((publisher.batch.sent - lead + (lead / 4).min(*LEAD_MESSAGES.end())) * copies, Relaxed);
            thread::park_timeout(LONGEST_PAUSE);
            continue;
        }
        publisher.step(epoch)?;
    }
    publisher.wait_for_confirms(publisher.batch.sent)
}

fn consume(
    receiver: &mut Receiver,
    publisher: &Thread,
    progress: &Progress,
    drive: &Drive,
) -> Result<Latencies, Error> {
    let mut latencies = Latencies::new();
    while receiver.received < progress.total.load(Relaxed).saturating_mul(drive.copies) {
        let sent_at = receiver.receive()?;
        progress.received.store(receiver.received, Relaxed);
        if receiver.received == progress.resume_at.load(Relaxed) {
            publisher.unpark();
        }
        if drive.measuring.load(Relaxed) {
            latencies.offer(|| (drive.epoch.elapsed().as_nanos() as u64).saturating_sub(sent_at));
        }
    }
    receiver.ledger.check_has_all(progress.total.load(Relaxed))?;
    Ok(latencies)
}
