#![no_main]

use wardmq_message_store::fuzz::member::{check, seeds};

libfuzzer_sys::fuzz_target!(init: wardmq_fuzz_checks::prepare(&seeds(), &[]), |input: &[u8]| check(input));
