//! The arguments of `wardmq perf`.

use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};

/// The sequence number and the time of sending take this much of each body.
pub(crate) const SMALLEST_BODY: u32 = 16;

/// What to run, and against which broker. It holds a password, so it does not print.
#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    pub(crate) scenario: Scenario,
    /// The broker, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST. Others can see a flag, so prefer the variable
    #[allow(rustdoc::broken_intra_doc_links, reason = "it is the text of --help")]
    #[arg(
        long,
        global = true,
        env = "AMQP_URL",
        hide_env_values = true,
        default_value = "amqp://guest:guest@127.0.0.1"
    )]
    pub(crate) url: String,
    /// The CA to trust for amqps, instead of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Also report the resident memory of this local process
    #[arg(long, global = true)]
    pub(crate) pid: Option<u32>,
}

impl Options {
    /// What the figure `per_s` counts.
    pub fn counted(&self) -> &'static str {
        match self.scenario {
            Scenario::Connections(_) => "logins",
            Scenario::Floor(Floor { connections: Some(_), .. }) => "connections",
            Scenario::Queues(_) => "declares",
            Scenario::Fill(_) => "confirms",
            _ => "deliveries",
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum Scenario {
    /// Publish and consume at full speed, and report the rate and the latency
    #[command(after_help = "Examples:
  wardmq perf stream --size 1024 --prefetch 1000
  wardmq perf stream --persistent --confirm 1000 --secs 30 --json")]
    Stream(Stream),
    /// Send one message at a time, and report the time from publish to delivery
    #[command(after_help = "Example:\n  wardmq perf latency --count 10000")]
    Latency(Count),
    /// Log in again and again, and hold the connections
    #[command(after_help = "Example:\n  wardmq perf connections --count 1000")]
    Connections(Count),
    /// Declare durable queues one after another, then delete them
    #[command(after_help = "Example:\n  wardmq perf queues --count 1000")]
    Queues(Count),
    /// Leave confirmed persistent messages in a new durable queue
    #[command(after_help = "Example:\n  wardmq perf fill --count 1000000")]
    Fill(Backlog),
    /// Consume and check what `fill` left, then delete the queue. Give it the same options as `fill`
    #[command(after_help = "Example:\n  wardmq perf drain --count 1000000")]
    Drain(Backlog),
    /// Send the same bytes through a bare relay, to find this machine's limit. It needs no broker
    #[command(after_help = "Examples:\n  wardmq perf floor --size 1024\n  wardmq perf floor --latency 10000\n  \
                            wardmq perf floor --size 1024 --confirm 1 --folder .")]
    Floor(Floor),
}

#[derive(Args)]
pub(crate) struct Count {
    /// How many
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub(crate) count: u32,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Size {
    /// The size of each body, in bytes
    #[arg(long = "size", default_value_t = SMALLEST_BODY, value_parser = value_parser!(u32).range(i64::from(SMALLEST_BODY)..=1 << 27))]
    pub(crate) bytes: u32,
}

#[derive(Args)]
pub(crate) struct Backlog {
    /// How many messages
    #[arg(long, default_value_t = 1_000_000)]
    pub(crate) count: u64,
    #[command(flatten)]
    pub(crate) size: Size,
    /// Use a stream in place of a classic queue
    #[arg(long)]
    pub(crate) stream: bool,
}

impl Backlog {
    pub(crate) fn queue_type(&self) -> Option<&'static str> {
        self.stream.then_some("stream")
    }
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Flow {
    #[command(flatten)]
    pub(crate) size: Size,
    /// How long to measure, after one second of warming up
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub(crate) secs: u32,
}

const NOT_SYNCING: [&str; 5] = ["pairs", "relays", "prefetch", "latency", "connections"];

#[derive(Args)]
pub(crate) struct Floor {
    #[command(flatten)]
    pub(crate) run: Flow,
    /// How many publishers, each with its own relays and consumer
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) pairs: u32,
    /// How many relays stand in a row. Three are the least that a proxy and a broker amount to
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=10))]
    pub(crate) relays: u8,
    /// How many headers each message has
    #[arg(long, default_value_t = 0)]
    pub(crate) headers: u8,
    /// Ack, and have the relay leave no more than this many messages unacked. It is for one relay in a row
    #[arg(long, conflicts_with_all = ["relays", "latency", "connections"], value_parser = value_parser!(u16).range(1..))]
    pub(crate) prefetch: Option<u16>,
    /// Have the relay sync in --folder and then confirm, with this many confirms outstanding. It is for one pair
    /// without acks
    #[arg(long, requires = "folder", value_parser = value_parser!(u32).range(1..), conflicts_with_all = NOT_SYNCING)]
    pub(crate) confirm: Option<u32>,
    /// Where the relay keeps the temporary file of 64 MiB that it syncs. Choose one on the broker's disk
    #[arg(long, requires = "confirm", conflicts_with_all = NOT_SYNCING)]
    pub(crate) folder: Option<PathBuf>,
    /// Send this many messages one at a time, and report the time from publish to delivery
    #[arg(long, value_name = "COUNT", conflicts_with = "pairs", value_parser = value_parser!(u32).range(1..))]
    pub(crate) latency: Option<u32>,
    /// Connect this many times to a server that only answers, with as many round trips as a login has
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["pairs", "latency"], value_parser = value_parser!(u32).range(1..))]
    pub(crate) connections: Option<u32>,
}

#[derive(Args)]
pub(crate) struct Stream {
    #[command(flatten)]
    pub(crate) run: Flow,
    /// How many publishers, each with its own queues and consuming connection
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=5000))]
    pub(crate) pairs: u32,
    /// Ack, with this many unacked messages allowed. Without it, or with 0, there are no acks
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub(crate) prefetch: u16,
    /// Ask for confirms, with this many outstanding. Without it, or with 0, there are none
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub(crate) confirm: u32,
    /// Send persistent messages
    #[arg(long)]
    pub(crate) persistent: bool,
    /// Declare quorum queues
    #[arg(long)]
    pub(crate) quorum: bool,
    /// Route through a topic exchange with this many bindings
    #[arg(long, default_value_t = 0, hide_default_value = true, conflicts_with = "fanout")]
    pub(crate) bindings: u32,
    /// Give each message another routing key, by a last word that `#` matches
    #[arg(long, requires = "bindings")]
    pub(crate) vary_keys: bool,
    /// The same by a word in the middle, so that each key has to be matched against the bindings
    #[arg(long, requires = "bindings", conflicts_with = "vary_keys")]
    pub(crate) vary_middle: bool,
    /// Route through a fanout exchange to this many queues
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub(crate) fanout: u32,
    /// How many consumers share each queue
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub(crate) consumers: u32,
    /// How many headers each message has
    #[arg(long, default_value_t = 0)]
    pub(crate) headers: u8,
    /// Give each message another message id, so that no two in a row have the same properties
    #[arg(long)]
    pub(crate) message_ids: bool,
    /// Queue this many messages before consuming starts, and keep the publisher at least that far ahead
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub(crate) backlog: u64,
}
