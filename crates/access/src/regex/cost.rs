//! How much backtracking an expression may do.
//!
//! fancy-regex counts the steps back, but not the work between two of them, which look-around inside a repetition
//! multiplies. So the more work one try can take, the fewer tries an expression gets.

use fancy_regex::{Assertion, Expr};

use crate::Invalid;
use crate::error::invalid;

/// Enough for `.*(?<!x)$`, which tries every pair of places, on the longest name.
const MAX_BACKTRACKS: usize = 100_000;
/// The steps of all tries of one match together.
const MAX_STEPS: usize = 30_000_000;
/// An expression that would get fewer tries is refused.
const MIN_BACKTRACKS: usize = 100;
/// A larger expression that backtracks is refused. Its parts are compiled one by one, so no other limit sees the sum.
const MAX_SIZE: usize = 8192;
/// The size of a class such as `\p{L}`, which compiles to about 50 KiB.
const UNICODE_CLASS_SIZE: usize = 200;
/// What one unit of size takes when it is compiled.
const BYTES_PER_UNIT: usize = 256;
const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// In characters and operators, with counted repetitions written out.
    size: usize,
    /// The most steps of one try.
    steps: usize,
    backtracks: bool,
}

impl Cost {
    pub(super) fn of(expr: &Expr) -> Result<Self, Invalid> {
        use Assertion::{EndLine, EndText, NotWordBoundary, StartLine, StartText, WordBoundary};
        let mut cost = Self { size: 1, steps: 1, backtracks: false };
        for child in expr.children_iter() {
            let child = Self::of(child)?;
            cost.size = cost.size.saturating_add(child.size);
            cost.steps = cost.steps.saturating_add(child.steps);
            cost.backtracks |= child.backtracks;
        }
        match expr {
            Expr::SubroutineCall(_) | Expr::Absent(_) => return Err(invalid!("recursion is not supported")),
            Expr::Repeat { lo, hi, .. } if lo > hi => return Err(invalid!("the count {{{lo},{hi}}} runs backwards")),
            Expr::Repeat { lo, hi, .. } => {
                cost.size = cost.size.saturating_mul(if *hi == usize::MAX { *lo } else { *hi }.max(1));
                cost.steps = (cost.steps - 1).saturating_mul(LONGEST_NAME.min(*hi).max(*lo)).max(1);
            }
            Expr::Delegate { inner, .. } if [r"\w", r"\W", r"\p", r"\P"].iter().any(|class| inner.contains(class)) => {
                cost.size = UNICODE_CLASS_SIZE;
            }
            Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => {}
            Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) => {}
            Expr::Assertion(StartText | EndText | StartLine { .. } | EndLine { .. }) => {}
            Expr::Assertion(WordBoundary | NotWordBoundary) => {}
            _ => cost.backtracks = true,
        }
        if !cost.backtracks {
            // Such a part reads each character once, however its repetitions nest.
            cost.steps = cost.steps.min(cost.size.saturating_mul(LONGEST_NAME));
        }
        Ok(cost)
    }

    /// An estimate of what it compiles to.
    pub(super) fn bytes(self) -> usize {
        self.size.saturating_mul(BYTES_PER_UNIT)
    }

    /// `None` for an expression that never backtracks.
    pub(super) fn backtrack_limit(self) -> Result<Option<usize>, Invalid> {
        let limit = MAX_BACKTRACKS.min(MAX_STEPS / self.steps);
        if self.backtracks && (self.size > MAX_SIZE || limit < MIN_BACKTRACKS) {
            return Err(invalid!("it could take too long to match; use fewer repetitions with look-around"));
        }
        Ok(self.backtracks.then_some(limit))
    }
}
