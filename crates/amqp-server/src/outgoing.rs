//! The bytes on their way to a client. A body of some size is not copied: it leaves straight from the store's buffer.
//! A large one is read a piece at a time, as the socket takes it, so a client that stops reading holds one piece.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use wardmq_message_store::{Body, BodyReader, Run};
use wardmq_protocol::ChannelId;
use wardmq_protocol::write::{self, Sink};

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
    /// With what has yet to be read of large bodies.
    unsent_in_loans: usize,
    streams: usize,
    total_sent: u64,
    /// What lies before this does not count as replies, so that a slow consumer's acks are still read.
    deliveries_end: usize,
}

/// A part of a body that lies elsewhere.
struct Loan {
    /// How many of the connection's own bytes go before it, counting from the first ever.
    after: u64,
    lender: Lender,
    unsent: Range<usize>,
}

enum Lender {
    Run(Run),
    Stream(Box<BodyStream>),
}

/// A large body, with the frames of the piece in hand.
struct BodyStream {
    reader: BodyReader,
    channel: ChannelId,
    frame_max: u32,
    frames: Vec<u8>,
}

impl Loan {
    fn unsent(&self) -> &[u8] {
        match &self.lender {
            Lender::Run(run) => &run.as_bytes()[self.unsent.clone()],
            Lender::Stream(stream) => &stream.frames[self.unsent.clone()],
        }
    }

    fn has_more_to_read(&self) -> bool {
        matches!(&self.lender, Lender::Stream(stream) if !stream.reader.is_done())
    }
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
        self.lend(Lender::Run(run.clone()), part);
    }

    fn lend(&mut self, lender: Lender, unsent: Range<usize>) {
        self.loans.push_back(Loan { after: self.dropped + self.bytes.len() as u64, lender, unsent });
    }

    /// Follows a message whose body lies apart.
    #[inline]
    pub(crate) fn stream(&mut self, body: Option<&Body>, channel: ChannelId, frame_max: u32) {
        if let Some(reader) = body.map(Body::reader) {
            self.unsent_in_loans += reader.remaining() as usize;
            self.streams += 1;
            self.lend(Lender::Stream(Box::new(BodyStream { reader, channel, frame_max, frames: Vec::new() })), 0..0);
        }
    }

    /// Reads on in the first large body, if its last piece has gone. A message cannot be broken off, so an error must
    /// end the connection.
    #[inline]
    pub(crate) fn refill(&mut self) -> io::Result<()> {
        let first = (self.streams > 0).then(|| self.loans.iter_mut().find(|loan| loan.has_more_to_read())).flatten();
        if let Some(Loan { lender: Lender::Stream(stream), unsent, .. }) = first.filter(|loan| loan.unsent.is_empty()) {
            let BodyStream { reader, channel, frame_max, frames } = &mut **stream;
            frames.clear();
            let read = reader.next_piece(|piece| {
                // Room for the framing too, or the buffer would double.
                frames.reserve_exact(piece.len() + piece.len() / 256 + 8);
                write::body_frames(frames, *channel, *frame_max, piece);
                self.unsent_in_loans += frames.len() - piece.len();
            });
            read.inspect_err(|error| tracing::error!(%error, "cannot read a stored message"))
                .map_err(io::Error::other)?;
            *unsent = 0..frames.len();
        }
        Ok(())
    }

    pub(crate) fn unsent_len(&self) -> usize {
        self.bytes.len() - self.sent + self.unsent_in_loans
    }

    /// How much of it is in memory. It is 0 only once all is sent.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        if self.streams == 0 {
            return self.unsent_len();
        }
        let held = |loan: &Loan| match &loan.lender {
            Lender::Run(_) => loan.unsent.len(),
            Lender::Stream(stream) => size_of::<BodyStream>() + stream.frames.len(),
        };
        self.bytes.len() - self.sent + self.loans.iter().map(held).sum::<usize>()
    }

    /// What can be sent now, in order. No piece is empty.
    pub(crate) fn unsent(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let unread = (self.streams > 0).then(|| self.loans.iter().position(Loan::has_more_to_read)).flatten();
        let places = self.loans.iter().map(|loan| self.place_of(loan));
        let starts = [self.sent].into_iter().chain(places.clone());
        let own = starts.zip(places.chain([self.bytes.len()])).map(|(start, end)| &self.bytes[start..end]);
        let borrowed = self.loans.iter().map(Loan::unsent).chain([&[][..]]);
        let pairs = own.zip(borrowed).take(unread.map_or(usize::MAX, |index| index + 1));
        pairs.flat_map(<[_; 2]>::from).filter(|piece| !piece.is_empty()).map(IoSlice::new)
    }

    fn place_of(&self, loan: &Loan) -> usize {
        (loan.after - self.dropped) as usize
    }

    pub(crate) fn is_streaming(&self) -> bool {
        self.streams > 0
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
            let paid = self.loans.pop_front_if(|loan| loan.unsent.is_empty() && !loan.has_more_to_read());
            self.streams -= usize::from(matches!(paid, Some(Loan { lender: Lender::Stream(_), .. })));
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
        } else if self.bytes.len() - self.sent.max(self.deliveries_end) < REPLY_ROOM && !self.ends_in_large_reply() {
            Room::ForReplies
        } else {
            Room::None
        }
    }

    /// The answer to a `basic.get` keeps its body on the disk, so a client gets one at a time.
    fn ends_in_large_reply(&self) -> bool {
        self.loans.back().is_some_and(|loan| loan.has_more_to_read() && self.place_of(loan) > self.deliveries_end)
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
