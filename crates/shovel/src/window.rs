//! The messages that a link has received and not yet acknowledged, and what has become of each at the destination.

use std::collections::VecDeque;

use crate::message::Message;

/// So many may await their confirms. After a refusal it is one, and grows with each that is taken.
const MOST_IN_FLIGHT: usize = 1 << 16;
/// A publish can be far larger than the message that came, by the headers that a link adds.
const MOST_BYTES_IN_FLIGHT: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sent,
    Confirmed,
}

pub(crate) struct Window {
    held: VecDeque<(Message, Stage)>,
    /// The number of the first of those. Each message has the next.
    first: u64,
    /// None before this number is unsent.
    unsent_from: u64,
    /// The destination's number of each publish that it has yet to answer, with the message's and its size.
    in_flight: VecDeque<(u64, u64, usize)>,
    bytes_in_flight: usize,
    published: u64,
    allowed: usize,
}

impl Default for Window {
    fn default() -> Self {
        let (held, first, unsent_from, in_flight, bytes_in_flight, published) = Default::default();
        Self { held, first, unsent_from, in_flight, bytes_in_flight, published, allowed: MOST_IN_FLIGHT }
    }
}

impl Window {
    pub(crate) fn len(&self) -> u64 {
        self.held.len() as u64
    }

    pub(crate) fn awaits_confirms(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether it holds a message whose source is gone.
    pub(crate) fn holds_probe(&self) -> bool {
        self.held.front().is_some_and(|(message, _)| message.tag == 0)
    }

    pub(crate) fn push(&mut self, message: Message) {
        self.held.push_back((message, Stage::Unsent));
    }

    pub(crate) fn has_confirmed(&self) -> bool {
        self.held.front().is_some_and(|(_, stage)| *stage == Stage::Confirmed)
    }

    /// Shows `publish` each message whose turn it is, which returns the bytes that it wrote. With none it counts as confirmed.
    pub(crate) fn send(&mut self, mut publish: impl FnMut(&Message) -> usize) {
        while self.in_flight.len() < self.allowed
            && self.bytes_in_flight < MOST_BYTES_IN_FLIGHT
            && let Some((message, stage)) = self.held.get_mut((self.unsent_from - self.first) as usize)
        {
            match (*stage == Stage::Unsent).then(|| publish(message)) {
                Some(0) => *stage = Stage::Confirmed,
                Some(size) => {
                    (*stage, self.published) = (Stage::Sent, self.published + 1);
                    self.in_flight.push_back((self.published, self.unsent_from, size));
                    self.bytes_in_flight += size;
                }
                None => {}
            }
            self.unsent_from += 1;
        }
    }

    /// Returns how many messages the destination has answered for.
    pub(crate) fn confirm(&mut self, tag: u64, multiple: bool, is_ack: bool) -> u64 {
        let end = self.in_flight.partition_point(|&(publish, ..)| publish <= tag);
        let start = if multiple { 0 } else { self.in_flight.partition_point(|&(publish, ..)| publish < tag) };
        for (_, number, size) in self.in_flight.drain(start..end) {
            self.bytes_in_flight -= size;
            self.held[(number - self.first) as usize].1 = if is_ack { Stage::Confirmed } else { Stage::Unsent };
            self.unsent_from = if is_ack { self.unsent_from } else { self.unsent_from.min(number) };
        }
        self.allowed = if is_ack { (self.allowed + end - start).min(MOST_IN_FLIGHT) } else { 1 };
        (end - start) as u64
    }

    /// Removes the confirmed ones at the front. Returns how many they were, and the last.
    pub(crate) fn take_confirmed(&mut self) -> Option<(u64, Message)> {
        let count = self.held.iter().take_while(|(_, stage)| *stage == Stage::Confirmed).count();
        self.first += count as u64;
        self.unsent_from = self.unsent_from.max(self.first);
        self.held.drain(..count).next_back().map(|(last, _)| (count as u64, last))
    }

    /// The tags of the confirmed ones that wait behind another.
    pub(crate) fn confirmed_tags(&self) -> impl Iterator<Item = u64> {
        self.held.iter().filter(|(_, stage)| *stage == Stage::Confirmed).map(|(message, _)| message.tag)
    }

    /// What was sent and not answered is to be sent again, and at first one at a time: one of them may be the cause.
    pub(crate) fn lose_destination(&mut self) {
        self.confirm(u64::MAX, true, false);
        self.published = 0;
    }

    /// The source delivers all of them again. The first may stay, to find out when the destination takes messages.
    pub(crate) fn lose_source(&mut self, keeps_probe: bool) {
        self.lose_destination();
        self.held.retain(|(_, stage)| *stage != Stage::Confirmed);
        self.held.truncate(keeps_probe.into());
        self.held.iter_mut().for_each(|(message, _)| message.tag = 0);
        self.unsent_from = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(count: u64) -> Window {
        let mut window = Window::default();
        (1..=count).for_each(|tag| window.push(Message::begin(tag, false, b"", b"")));
        window
    }

    fn sent(window: &mut Window) -> Vec<u64> {
        let mut tags = Vec::new();
        window.send(|message| {
            tags.push(message.tag);
            1
        });
        tags
    }

    fn acked(window: &mut Window) -> Option<u64> {
        window.take_confirmed().map(|(_, last)| last.tag)
    }

    #[test]
    fn only_what_was_refused_is_sent_again_and_nothing_behind_it_is_acked() {
        let mut window = holding(4);
        assert_eq!(sent(&mut window), [1, 2, 3, 4]);
        window.confirm(3, false, true);
        window.confirm(1, false, true);
        window.confirm(4, true, false);
        assert_eq!((acked(&mut window), sent(&mut window)), (Some(1), vec![2]));
        window.confirm(5, false, true);
        assert_eq!((acked(&mut window), sent(&mut window)), (Some(3), vec![4]));
    }

    #[test]
    fn large_publishes_wait_for_the_confirms_of_those_before() {
        let (mut window, mut count) = (holding(5), 0);
        for expected in [2, 4] {
            window.send(|_| {
                count += 1;
                MOST_BYTES_IN_FLIGHT / 2
            });
            assert_eq!(count, expected);
            window.confirm(count, true, true);
        }
    }

    #[test]
    fn a_new_destination_gets_what_the_last_did_not_confirm() {
        let mut window = holding(3);
        sent(&mut window);
        window.confirm(2, false, true);
        window.lose_destination();
        assert_eq!((acked(&mut window), sent(&mut window)), (None, vec![1]));
        window.confirm(1, false, true);
        assert_eq!((acked(&mut window), sent(&mut window)), (Some(2), vec![3]));
    }
}
