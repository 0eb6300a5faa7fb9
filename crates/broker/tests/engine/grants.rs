//! The limit on the grantees of one resource, which would take too many requests to reach over HTTP.

use wardmq_access::{Access, Acl, Action, Kind, Policy, Resource, SubjectId};
use wardmq_broker::{AclError, Broker, Clock, Settings};
use wardmq_message_store::{Options, Store};

#[tokio::test]
async fn a_full_list_takes_more_actions_but_no_new_grantee() {
    let folder = tempfile::tempdir().unwrap();
    let (store, recovered) = Store::open(folder.path(), Options::default()).unwrap();
    let broker =
        Broker::open(store, recovered, Access::new(Policy::initial()), Settings::default(), Clock::system()).unwrap();
    let exchange = || broker.resource(Kind::Exchanges, "/", "amq.topic");
    let grant = async |users: std::ops::Range<u64>, action: Action| {
        let widened = |_: &_, acl: &Acl| {
            let mut acl = acl.clone();
            users.for_each(|user| _ = acl.grant(SubjectId::User(user), action.into()));
            Ok::<_, ()>(acl)
        };
        broker.change_acl(&exchange(), widened).await
    };
    grant(0..10_000, Action::Get).await.unwrap();
    grant(0..1, Action::Publish).await.unwrap();
    assert!(matches!(grant(10_000..10_001, Action::Get).await, Err(AclError::TooManyGrants(10_000))));
    assert_eq!(exchange().acl().unwrap().grants().count(), 10_000);
}
