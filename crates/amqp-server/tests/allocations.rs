//! The hot path allocates for each batch, and never for each message.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::SocketAddr;

use clap::Parser;
use wardmq_access::{Access, Policy, SubjectId, UserEntry};
use wardmq_amqp_server::Server;
use wardmq_broker::{Broker, Clock, Settings};
use wardmq_message_store::{Options, Store};
use wardmq_sasl::testing::{MemoryDirectory, authenticator};
use wardmq_transport::{Greeting, Listener, ListenerSettings, serve_amqp};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: each call goes to the system's allocator with the same arguments, and counting does not allocate.
#[expect(unsafe_code, reason = "a global allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Parser)]
struct Load {
    #[command(flatten)]
    options: wardmq_perf::Options,
}

/// Runs the load generator against a broker whose connections all run on this thread. Returns the allocations on this
/// thread, and the deliveries.
fn allocations_and_deliveries(load: &str) -> (u64, u64) {
    let mut member = UserEntry::new("member");
    member.groups.push(SubjectId::APPS_ID);
    member.credentials.push(("password:1".into(), None));
    let mut policy = Policy::initial();
    policy.put_user(1, member);
    let folder = tempfile::tempdir().unwrap();
    let (store, recovered) = Store::open(folder.path(), Options::default()).unwrap();
    let broker =
        Broker::open(store.clone(), recovered, Access::new(policy), Settings::default(), Clock::system()).unwrap();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let before = ALLOCATIONS.get();
    runtime.block_on(async {
        let listener = Listener::bind(ListenerSettings::new(SocketAddr::from(([127, 0, 0, 1], 0)))).unwrap();
        let command = format!("perf {load} --url amqp://member:secret@{}", listener.local_addr());
        let greeting = Greeting::new(authenticator(MemoryDirectory::new().with_user("member", "secret")));
        let serving = Server::new(broker.clone(), None);
        tokio::spawn(serve_amqp(listener, greeting, move |client| serving.serve(client)));
        let run = move || wardmq_perf::run(&Load::parse_from(command.split(' ')).options, &Default::default(), &|_| {});
        tokio::task::spawn_blocking(run).await.unwrap().unwrap();
    });
    let allocations = ALLOCATIONS.get() - before;
    store.close().unwrap();
    (allocations, broker.totals("/").traffic.delivered.total)
}

/// A backlog fixes the least number of messages, so that the result does not depend on the machine's speed.
#[test]
fn there_is_less_than_one_allocation_for_twenty_messages() {
    for shape in ["", " --persistent --confirm 1000 --prefetch 5000", " --bindings 10 --vary-keys --headers 3"] {
        let (allocations, deliveries) = allocations_and_deliveries(&format!("stream --secs 1 --backlog 100000{shape}"));
        assert!(deliveries >= 100_000);
        assert!(allocations < deliveries / 20, "{allocations} allocations for {deliveries} messages with {shape:?}");
    }
}
