//! The signals that stop a broker or a proxy, or make it reload.

use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

const ECHO_OF_A_SIGNAL: Duration = Duration::from_millis(500);

pub(crate) struct Signals {
    pub(crate) stop: StopSignals,
    pub(crate) hangup: Signal,
}

pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub(crate) fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        let stop =
            StopSignals { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? };
        Ok(Self { stop, hangup: listen(SignalKind::hangup())? })
    }
}

impl StopSignals {
    pub(crate) async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }

    /// Wrappers such as `timeout` signal both the process and its group, which is one request and not two.
    pub(crate) async fn again(&mut self) -> &'static str {
        let began = Instant::now();
        loop {
            let name = self.next().await;
            if began.elapsed() >= ECHO_OF_A_SIGNAL {
                return name;
            }
        }
    }
}
