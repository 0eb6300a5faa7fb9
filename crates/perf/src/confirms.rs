//! Waiting for publisher confirms, which may come in any order.

use std::collections::BTreeSet;

use crate::Error;
use crate::client::Client;
use crate::wire::{bytes_at, u64_at};

#[derive(Default)]
pub(crate) struct Confirms {
    /// Every publish up to this one is confirmed.
    through: u64,
    ahead: BTreeSet<u64>,
}

impl Confirms {
    pub(crate) fn wait_for(&mut self, client: &mut Client, sequence: u64) -> Result<(), Error> {
        while self.through < sequence {
            let method = client.next_method()?;
            match bytes_at(method, 0)? {
                [0, 60, 0, 120] => return Err(Error::Refused("it nacked a publish".into())),
                [0, 60, 0, 80] if bytes_at(method, 12)? == [1] => {
                    self.through = self.through.max(u64_at(method, 4)?);
                    self.ahead = self.ahead.split_off(&(self.through + 1));
                }
                [0, 60, 0, 80] => _ = self.ahead.insert(u64_at(method, 4)?),
                _ => {}
            }
            while self.ahead.remove(&(self.through + 1)) {
                self.through += 1;
            }
        }
        Ok(())
    }
}
