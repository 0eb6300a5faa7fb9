//! What operators see of a session, and taking their orders.

use std::sync::atomic::Ordering::Relaxed;

use wardmq_protocol::{Connection as Wire, MethodId};

use super::Session;
use super::channel::Mode;
use crate::link::{ChannelInfo, ConnectionDetails, Order};

impl Session {
    pub(super) fn publish_channel_count(&self) {
        self.link.0.channels.store(self.channels.open.len(), Relaxed);
    }

    pub(super) fn obey(&mut self, wire: &mut Wire, order: Order) {
        match order {
            Order::Close(channel, why) => self.refuse(wire, channel, MethodId::NONE, &why),
            Order::Describe(asker) => _ = asker.send(self.describe()),
        }
    }

    fn describe(&self) -> ConnectionDetails {
        let channels = self.channels.open.iter().map(|(&number, channel)| ChannelInfo {
            number,
            confirm: matches!(channel.mode, Mode::Confirming { .. }),
            transactional: matches!(channel.mode, Mode::Transactional(_)),
            prefetch: channel.prefetch,
            global_prefetch: channel.window.prefetch(),
            consumers: channel.consumers.len() + usize::from(channel.reply_consumer.is_some()),
            unacked: channel.held_count(),
            unconfirmed: self.channels.confirms.waiting_on(number),
            uncommitted: match &channel.mode {
                Mode::Transactional(transaction) => transaction.publish_count(),
                _ => 0,
            },
        });
        let mut channels: Vec<_> = channels.collect();
        channels.sort_unstable_by_key(|channel| channel.number);
        ConnectionDetails {
            blocked: self.is_held_back(),
            bytes_in: self.bytes_in,
            bytes_out: self.out.total_sent(),
            channels,
        }
    }
}
