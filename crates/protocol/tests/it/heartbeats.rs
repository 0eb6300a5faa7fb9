//! Heartbeats, on a clock moved by hand.

use std::time::{Duration, Instant};

use wardmq_protocol::{Heartbeats, Silent};

use crate::client::frame;

#[test]
fn a_heartbeat_goes_out_after_half_the_timeout_without_writing() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let (mut heartbeats, mut out) = (Heartbeats::new(10, start), Vec::new());
    heartbeats.wrote(at(3));
    assert_eq!(heartbeats.deadline(), Some(at(8)));
    for seconds in [7, 8, 9] {
        heartbeats.poll(at(seconds), &mut out).unwrap();
        assert_eq!(out, if seconds < 8 { Vec::new() } else { frame(8, 0, &[]) });
    }
}

#[test]
fn a_peer_is_given_up_after_two_timeouts_of_silence() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let mut heartbeats = Heartbeats::new(10, start);
    heartbeats.heard(at(4));
    assert_eq!(heartbeats.poll(at(23), &mut Vec::new()), Ok(()));
    assert_eq!(heartbeats.deadline(), Some(at(24)));
    assert_eq!(heartbeats.poll(at(24), &mut Vec::new()), Err(Silent));
}

#[test]
fn zero_turns_both_off() {
    let start = Instant::now();
    let (mut heartbeats, mut out) = (Heartbeats::new(0, start), Vec::new());
    assert_eq!(heartbeats.poll(start + Duration::from_secs(1 << 20), &mut out), Ok(()));
    assert_eq!((heartbeats.deadline(), out.len()), (None, 0));
}
