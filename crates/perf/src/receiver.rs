//! Consuming, and checking that each queue gives every message once and in order.

use crate::Error;
use crate::client::Client;
use crate::wire::{BODY, Fields, HEADER, METHOD, ack, u64_at};

const REPLAY_PREFETCH: u16 = 10_000;

pub(crate) struct Receiver {
    pub(crate) client: Client,
    pub(crate) ledger: Ledger,
    /// 0 is no acks.
    ack_every: u64,
    next_ack: u64,
    pub(crate) received: u64,
}

impl Receiver {
    /// For messages that come without having been asked for.
    pub(crate) fn of_relay(client: Client, prefetch: u16) -> Self {
        Self::new(client, Ledger::new(1, 1), prefetch)
    }

    fn new(client: Client, ledger: Ledger, prefetch: u16) -> Self {
        let ack_every = prefetch.div_ceil(10).into();
        Self { client, ledger, ack_every, next_ack: ack_every, received: 0 }
    }

    pub(crate) fn consume(client: Client, queues: &[String], consumers: usize, prefetch: u16) -> Result<Self, Error> {
        Self::subscribe(client, queues, consumers, prefetch, &Fields::default())
    }

    /// Reads streams from their start.
    pub(crate) fn replay(client: Client, streams: &[String]) -> Result<Self, Error> {
        Self::subscribe(client, streams, 1, REPLAY_PREFETCH, &Fields::default().entry("x-stream-offset", "first"))
    }

    fn subscribe(
        mut client: Client,
        queues: &[String],
        consumers: usize,
        prefetch: u16,
        arguments: &Fields,
    ) -> Result<Self, Error> {
        client.set_prefetch(prefetch)?;
        for index in 0..queues.len() * consumers {
            client.consume(&queues[index / consumers], &index.to_string(), prefetch == 0, arguments)?;
        }
        Ok(Self::new(client, Ledger::new(queues.len(), consumers), prefetch))
    }

    /// Reads one whole message, and returns when it was sent.
    #[inline(always)]
    pub(crate) fn receive(&mut self) -> Result<u64, Error> {
        let (mut consumer, mut left, mut start) = (0, 0, None);
        let (sequence, sent_at) = loop {
            match self.client.next_frame()? {
                (METHOD, [0, 60, 0, 60, length, rest @ ..]) => {
                    let tag = rest.iter().take(usize::from(*length));
                    consumer =
                        tag.fold(0_usize, |index, digit| index.wrapping_mul(10).wrapping_add(usize::from(digit & 15)));
                }
                (HEADER, payload) => left = u64_at(payload, 4)?,
                (BODY, payload) => {
                    let numbers =
                        start.map_or_else(|| Ok::<_, Error>((u64_at(payload, 0)?, u64_at(payload, 8)?)), Ok)?;
                    left = left.saturating_sub(payload.len() as u64);
                    if left == 0 {
                        break numbers;
                    }
                    start = Some(numbers);
                }
                _ => {}
            }
        };
        self.ledger.enter(consumer, sequence)?;
        self.received += 1;
        if self.received == self.next_ack {
            self.next_ack += self.ack_every;
            self.client.send(1, ack(self.received, self.ack_every > 1))?;
        }
        Ok(sent_at)
    }
}

/// A lone consumer must see 1, 2, 3. Several must each see rising numbers, which add up in the end.
pub(crate) struct Ledger {
    /// The last number and the sum of all, for each consumer. Those of one queue are neighbours.
    seen: Vec<(u64, u64)>,
    consumers_per_queue: usize,
}

impl Ledger {
    fn new(queues: usize, consumers_per_queue: usize) -> Self {
        Self { seen: vec![(0, 0); queues * consumers_per_queue], consumers_per_queue }
    }

    #[inline(always)]
    fn enter(&mut self, consumer: usize, sequence: u64) -> Result<(), Error> {
        match self.seen.get_mut(consumer) {
            Some((last, sum)) if sequence == *last + 1 || (sequence > *last && self.consumers_per_queue > 1) => {
                (*last, *sum) = (sequence, sum.wrapping_add(sequence));
                Ok(())
            }
            Some((last, _)) => {
                Err(Error::Check(format!("message {sequence} came after {last}: lost, repeated or reordered")))
            }
            None => Err(Error::Check("a message came for a consumer that was never started".into())),
        }
    }

    pub(crate) fn check_has_all(&self, sent: u64) -> Result<(), Error> {
        let expected = (u128::from(sent) * u128::from(sent + 1) / 2) as u64;
        let sum = |consumers: &[(u64, u64)]| consumers.iter().fold(0_u64, |all, (_, sum)| all.wrapping_add(*sum));
        match self.seen.chunks(self.consumers_per_queue).all(|consumers| sum(consumers) == expected) {
            true => Ok(()),
            false => Err(Error::Check(format!("a queue did not give each of the {sent} messages once"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(consumers: usize, sent: u64, deliveries: &[(usize, u64)]) -> bool {
        let mut ledger = Ledger::new(1, consumers);
        deliveries.iter().all(|&(consumer, sequence)| ledger.enter(consumer, sequence).is_ok())
            && ledger.check_has_all(sent).is_ok()
    }

    #[test]
    fn loss_repeats_and_disorder_are_found() {
        assert!(passes(1, 3, &[(0, 1), (0, 2), (0, 3)]));
        assert!(passes(2, 3, &[(1, 2), (0, 1), (0, 3)]));
        assert!(!passes(1, 3, &[(0, 1), (0, 3), (0, 2)]));
        assert!(!passes(1, 3, &[(0, 1), (0, 2)]));
        assert!(!passes(2, 3, &[(0, 3), (1, 2), (0, 1)]));
        assert!(!passes(2, 3, &[(0, 1), (1, 1), (0, 3)]));
    }
}
