//! Setting each scenario up, running it, and cleaning up after it.

use std::time::Instant;

use crate::batch::{Batch, Shape};
use crate::client::Client;
use crate::latency::Latencies;
use crate::options::{Backlog, Floor, Options, Scenario, Stream};
use crate::queues::Queues;
use crate::receiver::Receiver;
use crate::relay::{Duty, bare_logins, relayed_pair};
use crate::stream::{Load, Publisher};
use crate::target::Target;
use crate::wire::LARGEST_FRAME;
use crate::{Error, Figures};

const BACKLOG_QUEUE: &str = "load.backlog";
const FILL_WINDOW: u32 = 10_000;

struct Run<'a> {
    target: Target,
    pid: Option<u32>,
    progress: &'a dyn Fn(&str),
    epoch: Instant,
    queues: &'a Queues,
}

/// Runs the scenario that `options` name. `progress` is given a line about every second.
pub fn run(options: &Options, queues: &Queues, progress: &dyn Fn(&str)) -> Result<Figures, Error> {
    let run = Run { target: Target::of(options)?, pid: options.pid, progress, epoch: Instant::now(), queues };
    let figures = match &options.scenario {
        Scenario::Stream(stream) => run.stream(stream),
        Scenario::Latency(of) => run.latency(of.count),
        Scenario::Connections(of) => run.connections(of.count),
        Scenario::Queues(of) => run.declare_queues(of.count),
        Scenario::Fill(backlog) => run.fill(backlog),
        Scenario::Drain(backlog) => run.drain(backlog),
        Scenario::Floor(floor) => run.floor(floor),
    };
    let cleaned = queues.delete(options);
    figures.and_then(|figures| cleaned.map(|()| figures))
}

impl Run<'_> {
    fn connect(&self) -> Result<Client, Error> {
        Client::open(&self.target)
    }

    fn declare(&self, client: &mut Client, quorum: bool) -> Result<String, Error> {
        self.queues.add(|name| client.declare(&name, quorum.then_some("quorum")).map(|_| name))
    }

    fn with_memory(&self, mut figures: Figures) -> Result<Figures, Error> {
        if let Some(pid) = self.pid {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let kib = status
                .lines()
                .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok());
            let kib = kib.ok_or_else(|| Error::Usage(format!("cannot read the memory of process {pid}")))?;
            figures.insert("rss_mb".into(), ((kib / 102.4).round() / 10.0).into());
        }
        Ok(figures)
    }

    fn rate(&self, count: u64, began: Instant) -> Result<Figures, Error> {
        let per_second = (count as f64 / began.elapsed().as_secs_f64()) as u64;
        self.with_memory(Figures::from_iter([("per_s".into(), per_second.into())]))
    }

    fn stream(&self, stream: &Stream) -> Result<Figures, Error> {
        let mut admin = self.connect()?;
        let pairs = (0..stream.pairs).map(|_| self.pair(&mut admin, stream)).collect::<Result<_, _>>()?;
        admin.close()?;
        let mut load =
            Load { pairs, run: stream.run, copies: stream.fanout.into(), backlog: stream.backlog, epoch: self.epoch };
        let figures = self.with_memory(load.drive(self.progress)?)?;
        load.pairs
            .into_iter()
            .try_for_each(|(publisher, receiver)| publisher.client.close().and(receiver.client.close()))?;
        Ok(figures)
    }

    fn pair(&self, admin: &mut Client, stream: &Stream) -> Result<(Publisher, Receiver), Error> {
        let queues = (0..stream.fanout).map(|_| self.declare(admin, stream.quorum)).collect::<Result<Vec<_>, _>>()?;
        let name = queues[0].as_str();
        let (exchange, key) = if stream.bindings > 0 {
            admin.declare_exchange(name, "topic")?;
            (0..stream.bindings).try_for_each(|i| admin.bind(name, name, &format!("region{}.*.shop{i}.#", i % 10)))?;
            (name, "region0.order.shop0.paid")
        } else if stream.fanout > 1 {
            admin.declare_exchange(name, "fanout")?;
            queues.iter().try_for_each(|queue| admin.bind(queue, name, ""))?;
            (name, "")
        } else {
            ("", name)
        };
        let vary_key = if stream.vary_middle { Some(".shop0.paid".len()) } else { stream.vary_keys.then_some(0) };
        let Stream { persistent, headers, message_ids, confirm, .. } = *stream;
        let shape = Shape { exchange, key, vary_key, size: stream.run.size.bytes, persistent, headers, message_ids };
        let mut publisher = self.publisher(shape, confirm)?;
        while publisher.batch.sent < stream.backlog {
            publisher.step(self.epoch)?;
        }
        Ok((publisher, Receiver::consume(self.connect()?, &queues, stream.consumers as usize, stream.prefetch)?))
    }

    fn publisher(&self, shape: Shape, window: u32) -> Result<Publisher, Error> {
        let mut client = self.connect()?;
        if window > 0 {
            client.select_confirms()?;
        }
        let batch = Batch::new(shape, client.frame_max, window);
        Ok(Publisher::new(client, batch, window))
    }

    fn floor(&self, floor: &Floor) -> Result<Figures, Error> {
        let shape =
            Shape { key: BACKLOG_QUEUE, size: floor.run.size.bytes, headers: floor.headers, ..Shape::default() };
        if self.pid.is_some() {
            return Err(Error::Usage("`floor` uses no broker, so leave out --pid".into()));
        }
        if let Some(count) = floor.connections {
            let began = Instant::now();
            let _held = bare_logins(count)?;
            return self.rate(count.into(), began);
        }
        if let Some(count) = floor.latency {
            // One thread writes a message and then reads it, so it has to fit into the sockets' buffers.
            if shape.size as usize > LARGEST_FRAME {
                return Err(Error::Usage(format!("--latency takes a --size of up to {LARGEST_FRAME}")));
            }
            let (mut publisher, consumer) = relayed_pair(floor.relays, Duty::None)?;
            return self.one_at_a_time(count, shape, &mut publisher, &mut Receiver::of_relay(consumer, 0));
        }
        let pair = |_| {
            let batch = Batch::new(shape, LARGEST_FRAME, floor.confirm.unwrap_or(0));
            let duty = match (floor.folder.as_ref().zip(floor.confirm), floor.prefetch) {
                (Some((folder, window)), _) => Duty::Sync { stride: batch.stride, folder, window },
                (None, Some(prefetch)) => Duty::Window { stride: batch.stride, prefetch },
                (None, None) => Duty::None,
            };
            let (publisher, consumer) = relayed_pair(floor.relays, duty)?;
            let publisher = Publisher::new(publisher, batch, floor.confirm.unwrap_or(0));
            Ok((publisher, Receiver::of_relay(consumer, floor.prefetch.unwrap_or(0))))
        };
        let pairs = (0..floor.pairs).map(pair).collect::<Result<_, Error>>()?;
        Load { pairs, run: floor.run, copies: 1, backlog: 0, epoch: self.epoch }.drive(self.progress)
    }

    fn latency(&self, count: u32) -> Result<Figures, Error> {
        let mut client = self.connect()?;
        let queue = [self.declare(&mut client, false)?];
        let mut receiver = Receiver::consume(self.connect()?, &queue, 1, 0)?;
        let shape = Shape { key: &queue[0], size: crate::options::SMALLEST_BODY, ..Shape::default() };
        let figures = self.one_at_a_time(count, shape, &mut client, &mut receiver)?;
        client.close().and(receiver.client.close())?;
        self.with_memory(figures)
    }

    fn one_at_a_time(&self, count: u32, shape: Shape, from: &mut Client, to: &mut Receiver) -> Result<Figures, Error> {
        let (mut batch, mut latencies) = (Batch::new(shape, from.frame_max, 1), Latencies::new());
        for _ in 0..count {
            batch.write(from, self.epoch)?;
            let sent_at = to.receive()?;
            latencies.offer(|| (self.epoch.elapsed().as_nanos() as u64).saturating_sub(sent_at));
        }
        let mut figures = Figures::new();
        Latencies::report([latencies], &mut figures);
        Ok(figures)
    }

    fn connections(&self, count: u32) -> Result<Figures, Error> {
        let began = Instant::now();
        let held = (0..count).map(|_| self.connect()).collect::<Result<Vec<_>, _>>()?;
        let figures = self.rate(count.into(), began);
        held.into_iter().try_for_each(Client::close).and(figures)
    }

    fn declare_queues(&self, count: u32) -> Result<Figures, Error> {
        let (mut client, began) = (self.connect()?, Instant::now());
        (0..count).try_for_each(|_| self.declare(&mut client, false).map(drop))?;
        let figures = self.rate(count.into(), began);
        client.close().and(figures)
    }

    fn fill(&self, backlog: &Backlog) -> Result<Figures, Error> {
        let mut admin = self.connect()?;
        if admin.declare(BACKLOG_QUEUE, backlog.queue_type())? > 0 {
            return Err(Error::Usage(format!("the queue {BACKLOG_QUEUE} is not empty; drain or delete it first")));
        }
        admin.close()?;
        let shape = Shape { key: BACKLOG_QUEUE, size: backlog.size.bytes, persistent: true, ..Shape::default() };
        let (mut publisher, began) = (self.publisher(shape, FILL_WINDOW)?, Instant::now());
        while publisher.batch.sent < backlog.count {
            publisher.batch.limit_to(backlog.count - publisher.batch.sent);
            publisher.step(self.epoch)?;
        }
        publisher.wait_for_confirms(backlog.count)?;
        let figures = self.rate(backlog.count, began);
        publisher.client.close().and(figures)
    }

    fn drain(&self, backlog: &Backlog) -> Result<Figures, Error> {
        let (mut client, count) = (self.connect()?, backlog.count);
        let held = client.declare(BACKLOG_QUEUE, backlog.queue_type())?;
        if held > 0 && u64::from(held) != count.min(u32::MAX.into()) {
            let found = format!("the queue {BACKLOG_QUEUE} holds {held} messages, not {count}");
            return Err(Error::Check(format!("{found}; `drain` needs the same --count as `fill`")));
        }
        let queue = [self.queues.add(|_| Ok(BACKLOG_QUEUE.into()))?];
        if held == 0 && count > 0 {
            return Err(Error::Usage(format!("the queue {BACKLOG_QUEUE} is empty; run `wardmq perf fill` first")));
        }
        let began = Instant::now();
        let mut receiver = match backlog.stream {
            true => Receiver::replay(client, &queue)?,
            false => Receiver::consume(client, &queue, 1, 0)?,
        };
        (0..count).try_for_each(|_| receiver.receive().map(drop))?;
        let figures = self.rate(count, began);
        receiver.client.close().and(figures)
    }
}
