//! Custom controllers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use wardmq_access::*;

use crate::world::*;

/// Does what the target's name says.
#[derive(Default)]
struct Scripted(OnceLock<Revision>);

impl MacController for Scripted {
    fn decide(&self, request: &Request<'_>) -> Result<Verdict, ControllerError> {
        match request.name {
            "allow" => Ok(Verdict::allow("scripted")),
            "deny" => Ok(Verdict::deny("scripted")),
            "err" => Err("no answer".into()),
            "panic" => panic!("scripted"),
            _ => Ok(Verdict::abstain()),
        }
    }

    fn attach(&self, revision: Revision) {
        self.0.set(revision).unwrap();
    }
}

impl DacController for Scripted {
    fn decide(&self, request: &Request<'_>, _: &Acl) -> Result<Verdict, ControllerError> {
        MacController::decide(self, request)
    }
}

#[test]
fn a_controller_that_denies_errs_or_panics_refuses_what_the_other_allows() {
    let scripted = || Arc::new(Scripted::default());
    for builder in [
        AccessBuilder { mac: Some(scripted()), ..Default::default() },
        AccessBuilder { dac: Some(scripted()), ..Default::default() },
    ] {
        let world = World::with(builder);
        let can = |user, name| world.can::<op::Get>(&world.login(user), &world.owned(queue(name), "admin", &[]));
        assert_eq!(["deny", "err", "panic", "abstain"].map(|name| can("admin", name)), [false, false, false, true]);
        assert_eq!(["allow", "abstain"].map(|name| can("bob", name)), [true, false]);
        assert!(world.can::<op::Get>(&Actor::root(), &queue("panic")));
    }
}

#[test]
fn a_controller_can_move_the_revision() {
    let (controller, changes) = (Arc::new(Scripted::default()), Arc::new(AtomicUsize::new(0)));
    let world = World::with(AccessBuilder { mac: Some(controller.clone()), ..Default::default() });
    let counter = changes.clone();
    let _listener = world.access.on_change(move || _ = counter.fetch_add(1, Ordering::Relaxed));
    controller.0.get().unwrap().advance();
    assert_eq!(changes.load(Ordering::Relaxed), 1);
}
