//! The bytes on their way to a client. Large bodies are not copied: they leave straight from the store's buffers.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use wardmq_message_store::Run;
use wardmq_protocol::write::Sink;

/// With this much unsent, no more deliveries are added: they stay in their queues.
const DELIVERY_ROOM: usize = 256 << 10;
/// With this much in unsent replies, the client is not read from until it reads.
const REPLY_ROOM: usize = 1 << 20;
/// A smaller piece of a body is cheaper to copy.
const SMALLEST_LOAN: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    None,
    ForReplies,
    Plenty,
}

#[derive(Default)]
pub(crate) struct Outgoing {
    bytes: Vec<u8>,
    /// How much of `bytes` has been sent, and how much was dropped from its front before.
    sent: usize,
    dropped: u64,
    loans: VecDeque<Loan>,
    unsent_in_loans: usize,
    total_sent: u64,
    /// What lies before this does not count as replies, so that a slow consumer's acks are still read.
    deliveries_end: usize,
}

/// A piece of a body, borrowed from a run.
struct Loan {
    /// How many of the connection's own bytes go before it, counting from the first ever.
    after: u64,
    run: Run,
    unsent: Range<usize>,
}

/// Takes the deliveries of one run.
pub(crate) struct Borrower<'a> {
    out: &'a mut Outgoing,
    run: &'a Run,
}

impl Sink for Borrower<'_> {
    #[inline(always)]
    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.out.bytes
    }

    #[inline(always)]
    fn put_body(&mut self, chunk: &[u8]) {
        if chunk.len() >= SMALLEST_LOAN
            && let Some(start) = self.run.as_bytes().element_offset(&chunk[0])
        {
            self.out.borrow(self.run, start..start + chunk.len());
        } else {
            self.out.bytes.put_body(chunk);
        }
    }
}

impl Outgoing {
    /// For appending whole frames.
    pub(crate) fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub(crate) fn borrowing_from<'a>(&'a mut self, run: &'a Run) -> Borrower<'a> {
        Borrower { out: self, run }
    }

    fn borrow(&mut self, run: &Run, part: Range<usize>) {
        self.unsent_in_loans += part.len();
        self.loans.push_back(Loan { after: self.dropped + self.bytes.len() as u64, run: run.clone(), unsent: part });
    }

    pub(crate) fn unsent_len(&self) -> usize {
        self.bytes.len() - self.sent + self.unsent_in_loans
    }

    /// What is still to be sent, in order. No piece is empty.
    pub(crate) fn unsent(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let places = self.loans.iter().map(|loan| self.place_of(loan));
        let starts = [self.sent].into_iter().chain(places.clone());
        let own = starts.zip(places.chain([self.bytes.len()])).map(|(start, end)| &self.bytes[start..end]);
        let borrowed = self.loans.iter().map(|loan| &loan.run.as_bytes()[loan.unsent.clone()]).chain([&[][..]]);
        own.zip(borrowed).flat_map(<[_; 2]>::from).filter(|piece| !piece.is_empty()).map(IoSlice::new)
    }

    fn place_of(&self, loan: &Loan) -> usize {
        (loan.after - self.dropped) as usize
    }

    pub(crate) fn total_sent(&self) -> u64 {
        self.total_sent
    }

    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity() + self.loans.capacity() * size_of::<Loan>()
    }

    pub(crate) fn mark_sent(&mut self, mut count: usize) {
        self.total_sent += count as u64;
        while let Some(before_loan) = self.loans.front().map(|loan| self.place_of(loan) - self.sent)
            && count > before_loan
        {
            let unsent = &mut self.loans[0].unsent;
            let from_loan = (count - before_loan).min(unsent.len());
            unsent.start += from_loan;
            self.unsent_in_loans -= from_loan;
            self.sent += before_loan;
            count -= before_loan + from_loan;
            self.loans.pop_front_if(|loan| loan.unsent.is_empty());
        }
        self.sent += count;
        // Moving the rest down only once half has gone keeps the copying linear.
        if self.sent * 2 >= self.bytes.len() {
            self.bytes.drain(..self.sent);
            self.dropped += self.sent as u64;
            self.deliveries_end = self.deliveries_end.saturating_sub(self.sent);
            self.sent = 0;
        }
    }

    pub(crate) fn room(&self) -> Room {
        if self.unsent_len() < DELIVERY_ROOM {
            Room::Plenty
        } else if self.bytes.len() - self.sent.max(self.deliveries_end) < REPLY_ROOM {
            Room::ForReplies
        } else {
            Room::None
        }
    }

    pub(crate) fn end_deliveries(&mut self) {
        self.deliveries_end = self.bytes.len();
    }

    pub(crate) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.loans.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wardmq_message_store::{Options, RunBuilder, Store};

    use super::*;

    fn send(out: &mut Outgoing, most: usize, wire: &mut Vec<u8>) {
        let before = wire.len();
        wire.extend(out.unsent().flat_map(|piece| piece.to_vec()).take(most));
        out.mark_sent(wire.len() - before);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn borrowed_and_own_bytes_leave_in_order_however_the_writes_are_cut(
            steps in prop::collection::vec((0..3_usize, 1..3 * SMALLEST_LOAN, 0..3 * SMALLEST_LOAN), 1..12),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (store, _) = Store::open(folder.path(), Options::default()).unwrap();
            let mut builder = RunBuilder::default();
            builder.push(0, |out| out.extend((0..3 * SMALLEST_LOAN).map(|index| (index % 251) as u8)));
            let run = builder.finish(&store);
            let (mut out, mut expected, mut wire) = (Outgoing::default(), Vec::new(), Vec::new());
            for (own, body, written) in steps {
                let (own, body) = (&b"ab"[..own], &run.records().next().unwrap()[..body]);
                out.bytes().extend(own);
                out.borrowing_from(&run).put_body(body);
                expected.extend([own, body].concat());
                send(&mut out, written, &mut wire);
                prop_assert_eq!(out.unsent_len(), expected.len() - wire.len());
            }
            send(&mut out, usize::MAX, &mut wire);
            prop_assert!(wire == expected && out.loans.is_empty());
        }
    }
}
