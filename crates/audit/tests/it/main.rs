//! The audit log, on a real folder.

mod chain;
mod floods;
mod sharing;
mod suggest;

use wardmq_audit::{Audit, Filter, Record};

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn all_records(audit: &Audit) -> Vec<Record> {
    wait(audit.flush()).unwrap();
    audit.reader().search(&Filter::default(), usize::MAX).unwrap()
}
