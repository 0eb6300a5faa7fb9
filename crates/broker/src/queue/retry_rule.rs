//! Which returned messages wait before their next delivery, and for how long.

use std::sync::Arc;

use wardmq_access::Resource;
use wardmq_protocol::{Refusal, Value};

use super::Outcome;
use crate::arguments::{Arguments, MAX_LIFETIME_MS};

const TYPE: &str = "x-delayed-retry-type";
const MIN: &str = "x-delayed-retry-min";
const MAX: &str = "x-delayed-retry-max";
const MULTIPLIER: &str = "x-delayed-retry-multiplier";
pub(super) const ARGUMENTS: [&str; 4] = [TYPE, MIN, MAX, MULTIPLIER];

const LARGEST_MULTIPLIER: f64 = 1000.0;
/// A due time is rounded up by at most this part of the delay, and this long, so that neighbours share one.
const ROUNDING: u64 = 64;
const COARSEST_MS: u64 = 1000;

#[derive(PartialEq)]
pub(crate) struct RetryRule {
    after_failure: bool,
    after_return: bool,
    min: u64,
    max: u64,
    /// Without one, the delay grows by `min` each time.
    multiplier: Option<f64>,
}

impl RetryRule {
    /// `None` if it is off.
    pub(super) fn read(arguments: &Arguments<impl Resource>) -> Result<Option<Arc<Self>>, Refusal> {
        let types = [
            ("disabled", None),
            ("all", Some((true, true))),
            ("failed", Some((true, false))),
            ("returned", Some((false, true))),
        ];
        let (min, max) = (arguments.amount(MIN, 1..=MAX_LIFETIME_MS)?, arguments.amount(MAX, 1..=MAX_LIFETIME_MS)?);
        let multiplier = multiplier(arguments)?;
        let Some((after_failure, after_return)) = arguments.choice(TYPE, &types)?.flatten() else { return Ok(None) };
        let min = min.ok_or_else(|| arguments.invalid(TYPE, format_args!("it needs {MIN}, in milliseconds")))?;
        let max = max.or(multiplier.map(|_| MAX_LIFETIME_MS.unsigned_abs())).unwrap_or(min);
        Ok(Some(Arc::new(Self { after_failure, after_return, min, max, multiplier })))
    }

    /// For values that were given together. Of a queue's own and its policy's, the maximum just wins.
    pub(super) fn check(&self, arguments: &Arguments<impl Resource>) -> Result<(), Refusal> {
        if self.max < self.min { Err(arguments.invalid(MAX, format_args!("it is less than {MIN}"))) } else { Ok(()) }
    }

    pub(super) fn covers(&self, outcome: Outcome) -> bool {
        (outcome == Outcome::Failed && self.after_failure) || (outcome == Outcome::Requeued && self.after_return)
    }

    /// For a message that has come back so often, this time included.
    pub(super) fn due_at(&self, now: u64, returns: u32) -> u64 {
        let times = self.multiplier.map_or(returns.into(), |multiplier| multiplier.powf(f64::from(returns) - 1.0));
        let delay = ((self.min as f64 * times) as u64).min(self.max);
        // The clock counts whole milliseconds, and no delay may be short by the fraction.
        (now + 1 + delay).next_multiple_of((delay / ROUNDING).clamp(1, COARSEST_MS))
    }

    /// No message that has come back by now is due later.
    pub(super) fn horizon(&self, now: u64) -> u64 {
        now + self.max + 2 * COARSEST_MS
    }
}

fn multiplier(arguments: &Arguments<impl Resource>) -> Result<Option<f64>, Refusal> {
    let number = match arguments.table.get(MULTIPLIER) {
        None => return Ok(None),
        Some(Value::F32(number)) => Some(number.into()),
        Some(Value::F64(number)) => Some(number),
        Some(Value::Decimal(places, digits)) => Some(f64::from(digits) / 10_f64.powi(places.into())),
        Some(other) => other.as_i64().map(|number| number as f64),
    };
    let invalid = || arguments.invalid(MULTIPLIER, format_args!("expected a number from 1 to {LARGEST_MULTIPLIER}"));
    number.filter(|number| (1.0..=LARGEST_MULTIPLIER).contains(number)).map(Some).ok_or_else(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(min: u64, max: u64, multiplier: Option<f64>) -> [u64; 4] {
        let rule = RetryRule { after_failure: true, after_return: true, min, max, multiplier };
        [1, 2, 3, u32::MAX].map(|returns| rule.due_at(0, returns) - 1)
    }

    #[test]
    fn delays_grow_by_steps_or_by_a_factor_up_to_the_maximum() {
        assert_eq!(delays(10, 10, None), [10; 4]);
        assert_eq!(delays(10, 100, None), [10, 20, 30, 100]);
        assert_eq!(delays(10, 100, Some(2.5)), [10, 25, 62, 100]);
        assert_eq!(delays(10, 100, Some(1.0)), [10; 4]);
    }
}
