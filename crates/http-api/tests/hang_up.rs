//! A client that hangs up does not cut its change short.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wardmq_access::{Access, Actor, Policy};
use wardmq_admin::{Admin, Problem};
use wardmq_amqp_server::Server;
use wardmq_audit::Audit;
use wardmq_broker::{Broker, Clock};
use wardmq_http_api::{ExtraRoutes, connect_as_root};
use wardmq_message_store::Store;
use wardmq_user_store::{FileStore, Users};

#[tokio::test]
async fn a_change_is_finished_for_a_client_that_hangs_up() {
    let (dir, access, root) = (tempfile::tempdir().unwrap(), Access::new(Policy::default()), Actor::root());
    let file = FileStore::new(&dir.path().join("users.toml"));
    let users = Users::open(Box::new(file), access.clone(), &[]).await.unwrap();
    let (store, recovered) = Store::open(&dir.path().join("messages"), Default::default()).unwrap();
    let broker = Broker::open(store, recovered, access.clone(), Default::default(), Clock::system()).unwrap();
    let audit = Audit::open(&dir.path().join("audit"), Default::default()).unwrap();
    let admin = Admin::open(users, access, Server::new(broker, None), audit).await.unwrap();
    let mut change = admin.change(&root).await.unwrap();
    change.ensure_user("alice").unwrap();

    let mut client = connect_as_root(admin.clone(), ExtraRoutes { groups: &[], rewrite_path: |_| None });
    client.write_all(b"DELETE /api/ward/users/alice HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(100), client.read_u8()).await.is_err());
    client.shutdown().await.unwrap();
    assert!(client.read_u8().await.is_err(), "the server drops the connection");
    change.commit().await.unwrap();

    // Turns are taken in order, so this waits for the deletion.
    admin.close().await;
    assert_eq!(admin.user(&root, "alice").err().unwrap().problem, Problem::NotFound);
    assert_eq!(admin.change(&root).await.err().unwrap().problem, Problem::Unavailable);
}
