//! Memory for large publishes that are not finished: half-sent messages and open transactions, which cannot spill.
//!
//! Modest ones divide a share of the watermark. Besides, one client at a time has the *turn*, and takes all that it
//! needs. Since that one never waits for memory, clients that each hold a part cannot wait for each other for ever.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::SubjectId;

/// One claim takes at most this fraction of the share.
const LARGEST_PART: usize = 4;

pub(crate) struct Intake {
    share: usize,
    state: Mutex<State>,
}

/// A round, and the order of arrival. Each user has one place in a round, however many connections they open.
type Place = (u64, u64);

#[derive(Default)]
struct State {
    shared: usize,
    /// The bytes of the claim that has the turn.
    turn: Option<usize>,
    /// Those who need the turn, and those for whom room in the share would do as well.
    lines: [BTreeMap<Place, Waker>; 2],
    round: u64,
    arrivals: u64,
    next_rounds: HashMap<Option<SubjectId>, u64>,
}

const LARGE: usize = 0;
const MODEST: usize = 1;

impl State {
    fn waiting(&self) -> usize {
        self.lines.iter().map(BTreeMap::len).sum()
    }

    fn first_in(&self, line: usize) -> Option<Place> {
        self.lines[line].keys().next().copied()
    }

    fn next_place(&mut self, user: &Option<SubjectId>) -> Place {
        if self.waiting() == 0 {
            self.next_rounds.clear();
        }
        let next_round = self.next_rounds.entry(user.clone()).or_default();
        let round = self.round.max(*next_round);
        (*next_round, self.arrivals) = (round + 1, self.arrivals + 1);
        (round, self.arrivals)
    }

    fn wake_the_first(&self) {
        self.lines.iter().filter_map(|line| line.values().next()).for_each(Waker::wake_by_ref);
    }
}

impl Intake {
    pub(super) fn new(share: usize) -> Arc<Self> {
        Arc::new(Self { share, state: Mutex::default() })
    }

    /// The bytes that are admitted, and how many clients wait.
    pub(super) fn usage(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.shared + state.turn.unwrap_or(0), state.waiting())
    }
}

/// What one client holds, and its place in line if it waits for more. Dropping it gives up both.
pub(crate) struct Claim {
    intake: Arc<Intake>,
    user: Option<SubjectId>,
    bytes: usize,
    has_turn: bool,
    place: Option<Place>,
}

impl Claim {
    pub(crate) fn new(intake: &Arc<Intake>, user: Option<SubjectId>) -> Self {
        Self { intake: Arc::clone(intake), user, bytes: 0, has_turn: false, place: None }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Raises it to `wanted` bytes if `may_start` and it is its turn. Otherwise it stands in line, and is to ask again
    /// when it is woken.
    pub(crate) fn grow(&mut self, wanted: usize, may_start: bool, waker: &Waker) -> bool {
        let (share, state) = (self.intake.share, &mut *self.intake.state.lock());
        if !self.has_turn {
            let place = *self.place.get_or_insert_with(|| state.next_place(&self.user));
            let line = if wanted <= share / LARGEST_PART { MODEST } else { LARGE };
            state.lines.iter_mut().for_each(|line| _ = line.remove(&place));
            let is_first_in = |line| may_start && state.first_in(line).is_none_or(|first| place < first);
            if line == MODEST && is_first_in(MODEST) && state.shared - self.bytes + wanted <= share {
                state.shared += wanted;
            } else if state.turn.is_none() && is_first_in(MODEST) && is_first_in(LARGE) {
                (self.has_turn, state.round) = (true, state.round.max(place.0));
            } else {
                state.lines[line].insert(place, waker.clone());
                return false;
            }
            state.shared -= self.bytes;
            self.place = None;
            state.wake_the_first();
        }
        self.bytes = wanted;
        if self.has_turn {
            state.turn = Some(wanted);
        }
        true
    }

    pub(crate) fn leave_line(&mut self) {
        if let Some(place) = self.place.take() {
            let mut state = self.intake.state.lock();
            state.lines.iter_mut().for_each(|line| _ = line.remove(&place));
            state.wake_the_first();
        }
    }

    pub(crate) fn give_up(&mut self) {
        self.leave_line();
        let (mut state, bytes) = (self.intake.state.lock(), std::mem::take(&mut self.bytes));
        if std::mem::take(&mut self.has_turn) {
            state.turn = None;
        } else {
            state.shared -= bytes;
        }
        state.wake_the_first();
    }

    /// Whether another client waits for what this one holds.
    pub(crate) fn is_awaited(&self) -> bool {
        let state = self.intake.state.lock();
        if self.has_turn { state.waiting() > 0 } else { self.place.is_none() && !state.lines[MODEST].is_empty() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.give_up();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(intake: &Arc<Intake>, user: u64) -> Claim {
        Claim::new(intake, Some(SubjectId::User(user)))
    }

    fn grow(claim: &mut Claim, wanted: usize) -> bool {
        claim.grow(wanted, true, Waker::noop())
    }

    #[test]
    fn turns_go_by_arrival_and_round_the_users() {
        let intake = Intake::new(100);
        let mut holder = claim(&intake, 1);
        assert!(grow(&mut holder, 1000));
        let mut line: Vec<_> = [1, 1, 1, 2].into_iter().map(|user| claim(&intake, user)).enumerate().collect();
        assert!(line.iter_mut().all(|(_, claim)| !grow(claim, 1000)));
        assert!(holder.is_awaited() && grow(&mut claim(&intake, 3), 25));
        drop(holder);
        let mut order = Vec::new();
        while let Some(next) = line.iter_mut().rposition(|(_, claim)| grow(claim, 1000)) {
            order.push(line.remove(next).0);
        }
        assert_eq!((order, intake.usage()), (vec![0, 3, 1, 2], (0, 0)));
    }

    #[test]
    fn claims_that_fill_the_share_and_all_need_more_finish_one_by_one() {
        let intake = Intake::new(100);
        let mut claims: Vec<_> = (0..5).map(|user| claim(&intake, user)).collect();
        assert!(claims.iter_mut().all(|claim| grow(claim, 20)));
        assert_eq!(claims.iter_mut().map(|claim| grow(claim, 500)).filter(|&grew| grew).count(), 1);
        assert_eq!(intake.usage(), (580, 4));
        assert!(claims.into_iter().all(|mut claim| grow(&mut claim, 900)));
        assert_eq!(intake.usage(), (0, 0));
    }
}
