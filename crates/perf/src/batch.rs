//! Publishes that are built once, and only renumbered before each write.

use std::time::Instant;

use crate::Error;
use crate::client::Client;
use crate::wire::{BODY, FRAME_HEAD, FRAME_OVERHEAD, Fields, HEADER, METHOD, method, put_frame};

const BATCH_BYTES: usize = 65_536;
/// How many bytes of a key or an id change from message to message.
const VARYING: usize = 4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Shape<'a> {
    pub(crate) exchange: &'a str,
    pub(crate) key: &'a str,
    /// If some bytes of the key vary, how many follow them.
    pub(crate) vary_key: Option<usize>,
    pub(crate) size: u32,
    pub(crate) persistent: bool,
    pub(crate) headers: u8,
    pub(crate) message_ids: bool,
}

pub(crate) struct Batch {
    bytes: Vec<u8>,
    /// The size of one message's frames.
    pub(crate) stride: usize,
    body_at: usize,
    /// Where the routing key and the message id vary.
    varying_at: Vec<usize>,
    /// How many messages have been written.
    pub(crate) sent: u64,
}

impl Batch {
    /// With a `window` of messages that may be on their way, it takes a quarter of that at most. 0 is no limit.
    pub(crate) fn new(shape: Shape, frame_max: usize, window: u32) -> Self {
        let most = if window == 0 { usize::MAX } else { window.div_ceil(4) as usize };
        let mut one = Vec::new();
        put_frame(&mut one, METHOD, 1, &method(60, 40).short(0).name(shape.exchange).name(shape.key).raw(&[0]).0);
        // Behind the key come the flags and the frame's end.
        let mut varying_at = Vec::from_iter(shape.vary_key.map(|after| one.len() - 2 - after - VARYING));
        let id_flag = u16::from(shape.message_ids) << 7;
        let header = method(60, 0).raw(&u64::from(shape.size).to_be_bytes());
        let header = match shape.headers {
            0 => header.short(0x1000 | id_flag),
            count => {
                let table =
                    (0..count).fold(Fields::default(), |table, i| table.entry(&format!("header-{i}"), "some value"));
                header.short(0x3000 | id_flag).blob(&table.0)
            }
        };
        let header = header.raw(&[1 + u8::from(shape.persistent)]);
        put_frame(&mut one, HEADER, 1, &if shape.message_ids { header.name("message-0000") } else { header }.0);
        varying_at.extend(shape.message_ids.then(|| one.len() - 1 - VARYING));
        let body_at = one.len() + FRAME_HEAD;
        let noise = |i: u64| (i.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8;
        let body: Vec<u8> = (0..shape.size.into()).map(noise).collect();
        body.chunks(frame_max - FRAME_OVERHEAD).for_each(|part| put_frame(&mut one, BODY, 1, part));
        let bytes = one.repeat((BATCH_BYTES / one.len()).min(most).max(1));
        Self { bytes, stride: one.len(), body_at, varying_at, sent: 0 }
    }

    pub(crate) fn count(&self) -> u64 {
        (self.bytes.len() / self.stride) as u64
    }

    /// Makes it no longer than `count` messages.
    pub(crate) fn limit_to(&mut self, count: u64) {
        self.bytes.truncate(count.min(self.count()) as usize * self.stride);
    }

    /// Each body starts with its number, from 1, and the nanoseconds since `epoch`.
    pub(crate) fn write(&mut self, client: &mut Client, epoch: Instant) -> Result<(), Error> {
        let now = (epoch.elapsed().as_nanos() as u64).to_be_bytes();
        for message in self.bytes.chunks_exact_mut(self.stride) {
            self.sent += 1;
            message[self.body_at..][..8].copy_from_slice(&self.sent.to_be_bytes());
            message[self.body_at + 8..][..8].copy_from_slice(&now);
            for &at in &self.varying_at {
                let letters = [0, 4, 8, 12].map(|shift| b'a' + (self.sent >> shift & 15) as u8);
                message[at..][..VARYING].copy_from_slice(&letters);
            }
        }
        client.write(&self.bytes)
    }
}
