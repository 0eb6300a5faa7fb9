//! The limits that the two sides agree on.

use crate::limits::MIN_FRAME_MAX;
use crate::{Refusal, ReplyCode};

/// What a server offers in `connection.tune`, or what a client chose from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// How many channels may be open. 0 stands for 65535.
    pub channel_max: u16,
    /// The largest frame in bytes. 0 stands for the default, since a frame is buffered whole.
    pub frame_max: u32,
    /// The heartbeat timeout in seconds, or 0 for none.
    pub heartbeat: u16,
}

impl Default for Tuning {
    /// The same offer as RabbitMQ's.
    fn default() -> Self {
        Self { channel_max: 2047, frame_max: 128 * 1024, heartbeat: 60 }
    }
}

impl Tuning {
    /// The same limits, with real numbers in place of 0.
    pub(crate) fn bounded(self) -> Self {
        Self {
            channel_max: if self.channel_max == 0 { u16::MAX } else { self.channel_max },
            frame_max: if self.frame_max == 0 { Self::default().frame_max } else { self.frame_max.max(MIN_FRAME_MAX) },
            heartbeat: self.heartbeat,
        }
    }

    /// Checks a client's choice against this bounded offer. It may lower the limits, and set any heartbeat.
    pub(crate) fn agree(self, choice: Tuning) -> Result<Tuning, Refusal> {
        let channel_max = choice.bounded().channel_max;
        let problem = if channel_max > self.channel_max {
            format!(
                "channel_max = {} is higher than the maximum allowed value ({})",
                choice.channel_max, self.channel_max
            )
        } else if choice.frame_max == 0 || choice.frame_max > self.frame_max {
            format!("frame_max = {} is higher than the maximum allowed value ({})", choice.frame_max, self.frame_max)
        } else if choice.frame_max < MIN_FRAME_MAX {
            format!("frame_max = {} is lower than the minimum allowed value ({MIN_FRAME_MAX})", choice.frame_max)
        } else {
            return Ok(Tuning { channel_max, ..choice });
        };
        Err(Refusal::new(ReplyCode::NotAllowed, format_args!("negotiated {problem}")))
    }
}
