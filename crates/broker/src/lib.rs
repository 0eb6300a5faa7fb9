//! The engine: namespaces, exchanges and queues, behind typed operations. It knows no sockets, frames or sessions.
//!
//! A [`Broker`] opens on a store and a [`Clock`]. Each actor works through a [`Client`], whose operations are the same
//! for AMQP, HTTP and imports. Work is paid for once a batch rather than once a message.
//!
//! Modules use only those in earlier rows. A lower one returns what has to happen next, and never calls upward.
//!
//! | modules | their job |
//! |---|---|
//! | `message`, `matching`, `controls`, `account` | A message, the bindings that match it, what is set on a resource, and what each owner holds |
//! | `meter`, `activity`, `stirring` | Counts of messages and of what clients do, and which queues have changed lately |
//! | `turn`, `delayed`, `side_log`, `dedup` | How much work goes at once, the order of delayed messages, and the keys of recent ones |
//! | `queue`, `exchange`, `binding`, `policy` | The parts of a topology |
//! | `history`, `topology`, `namespace`, `timers`, `services` | Where the parts are held, and what all namespaces share |
//! | `catalog`, `route`, `edit` | Storing a topology, judging its routes, and changing it |
//! | `fairness`, `routing` | Who has to wait, and moving messages into queues |
//! | `client`, `background`, `load`, `broker`, `inspect`, `sampling`, `usage` | Operations, and the broker as a whole |

mod account;
mod acl_change;
mod activity;
mod arguments;
mod background;
mod binding;
mod broker;
mod catalog;
mod client;
mod clock;
mod controls;
mod declaration;
mod dedup;
mod delayed;
mod dry_run;
mod edit;
mod error;
mod exchange;
mod fairness;
mod globals;
mod history;
mod inspect;
mod json_table;
mod judge;
mod load;
mod matching;
mod memory;
mod message;
mod meter;
mod names;
mod namespace;
mod observer;
mod parameter;
mod policy;
mod queue;
mod quota;
pub mod refuse;
mod reply;
mod resource;
mod route;
mod routing;
mod sampling;
mod services;
mod settings;
mod side_log;
mod sorted_runs;
mod sparse;
mod stirring;
mod timers;
mod topology;
mod turn;
mod usage;

pub use account::Tenant;
pub use acl_change::check_acl_change;
pub use activity::{Activity, Event, SIZE_BOUNDS};
pub use arguments::consumer_priority;
pub use broker::Broker;
pub use catalog::mend_topology;
pub use client::{
    BrowseFrom, Browsed, Client, DeclaredQueue, HandedOut, Held, Lease, Message, MoveTo, Moved, Mover, Position,
    Publishing, QueueRef, Removed, Repeat, ReplyAddress, Settlement, Shortage,
};
pub use clock::Clock;
pub use controls::Reach;
pub use declaration::{BindingSpec, Declaration, QueueOptions};
pub use edit::DeleteIf;
pub use error::{AclError, Error};
pub use exchange::ExchangeOptions;
pub use globals::{CLUSTER_NAME, put_global_parameter};
pub use history::Sample;
pub use inspect::{Alarms, ConsumerInfo, ExchangeInfo, Federated, QueueInfo, ReaderInfo, Totals};
pub use json_table::table_from_json;
pub use memory::{MemoryUse, resident as resident_memory};
pub use meter::{Flow, Inflow, Losses, Traffic};
pub use names::{LINE_BREAKS, random_name};
pub use observer::{RouteInfo, RouteKind, RouteObserver};
pub use parameter::{LocalEnd, ParameterInfo, ParameterSpec};
pub use policy::{ApplyTo, FEDERATION_KEYS, PolicyInfo, PolicySpec};
pub use queue::{
    ChannelWindow, Consumer, Dealt, Mailbox, Outcome, Parcel, Queue, QueueType, StreamOffset, Subscription, Wait,
};
pub use quota::Tally;
pub use reply::DIRECT_REPLY_TO;
pub use resource::ResourceRef;
pub use route::{Departure, KeptRoutes, RightsChange};
pub use routing::{Committed, Hold, OwnedPublish, Publisher, Staged, Terms};
pub use sampling::Charted;
pub use services::Backpressure;
pub use settings::Settings;
pub use side_log::count_messages;
pub use usage::Usage;
