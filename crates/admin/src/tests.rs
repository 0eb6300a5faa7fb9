//! Changes that are cut short by a crash, against the real stores.

use std::path::Path;

use serde_json::json;
use wardmq_access::{Access, Action, Actor, Kind, NamespaceSettings, Policy, Resource, SubjectId, SubjectName};
use wardmq_audit::Audit;
use wardmq_broker::{BindingSpec, Broker, Declaration};
use wardmq_message_store::Store;
use wardmq_user_store::{FileStore, Permission, Users};

use crate::error::Result;
use crate::intent::{CHANGE_KEY, RELOAD_KEY};
use crate::{AccountSettings, Admin, Change, Step, Topology};

struct Rig {
    admin: Admin,
    store: Store,
}

impl Rig {
    async fn open(dir: &Path) -> Result<Self> {
        let access = Access::new(Policy::default());
        let users = Users::open(Box::new(FileStore::new(&dir.join("users.toml"))), access.clone(), &[]).await.unwrap();
        let (store, recovered) = Store::open(&dir.join("messages"), Default::default()).unwrap();
        let broker =
            Broker::open(store.clone(), recovered, access.clone(), Default::default(), wardmq_broker::Clock::system())
                .unwrap();
        let audit = Audit::open(&dir.join("audit"), Default::default()).unwrap();
        Ok(Self {
            admin: Admin::open(users, access, wardmq_amqp_server::Server::new(broker, None), audit).await?,
            store,
        })
    }

    /// With the namespace `lab`, and a user `alice` who has a grant on its `amq.direct`.
    async fn populated(dir: &Path) -> Self {
        let (rig, root) = (Self::open(dir).await.unwrap(), Actor::root());
        rig.staged(&root, [add_lab(), Step::AddUser { name: "alice".into() }]).await.commit().await.unwrap();
        let exchange = rig.admin.broker().resource(Kind::Exchanges, "lab", "amq.direct");
        rig.staged(&root, [])
            .await
            .grant(&exchange, &SubjectName::user("alice"), (Action::Bind.into(), None))
            .await
            .unwrap();
        assert_eq!(rig.grantees().len(), 1);
        rig
    }

    async fn staged<'a>(&'a self, who: &'a Actor, steps: impl IntoIterator<Item = Step>) -> Change<'a> {
        let mut change = self.admin.change(who).await.unwrap();
        steps.into_iter().for_each(|step| change.run(step).unwrap());
        change
    }

    /// Stops a change once its intent is stored, and perhaps once the user store has taken it.
    async fn cut_short(&self, steps: impl IntoIterator<Item = Step>, after_user_store: bool) {
        let root = Actor::root();
        self.stop(self.staged(&root, steps).await, CHANGE_KEY, after_user_store).await;
    }

    async fn stop(&self, mut change: Change<'_>, key: &str, after_user_store: bool) {
        change.take_intent().unwrap().store(self.admin.broker(), key).await.unwrap();
        if after_user_store {
            change.draft.commit().await.unwrap();
        }
    }

    async fn reopen(self, dir: &Path) -> Result<Self> {
        self.admin.user_store().close().await.unwrap();
        self.admin.audit().close().unwrap();
        self.store.close().unwrap();
        drop(self);
        Self::open(dir).await
    }

    fn grantees(&self) -> Vec<SubjectId> {
        let acl = self.admin.broker().resource(Kind::Exchanges, "lab", "amq.direct").acl().unwrap();
        acl.grants().map(|(subject, _)| subject.clone()).collect()
    }

    fn has(&self, subject: &str) -> bool {
        self.admin.user_store().directory().subject(subject).is_ok()
    }
}

fn add_lab() -> Step {
    Step::AddNamespace { name: "lab".into(), settings: NamespaceSettings::default() }
}

fn delete_alice() -> Step {
    Step::DeleteSubject { subject: SubjectName::user("alice"), heir: SubjectName::group("admins") }
}

#[tokio::test]
async fn a_change_with_a_deletion_is_finished_whole_wherever_it_was_cut_short() {
    for after_user_store in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let rig = Rig::populated(dir.path()).await;
        rig.cut_short([Step::AddGroup { name: "team".into() }, delete_alice()], after_user_store).await;

        let rig = rig.reopen(dir.path()).await.unwrap();
        assert!(rig.has("group:team") && !rig.has("alice"));
        assert_eq!(rig.grantees(), []);
        assert_eq!(rig.admin.broker().intents(), []);
    }
}

#[tokio::test]
async fn a_namespace_that_is_added_again_inherits_nothing_from_an_unfinished_deletion() {
    for (after_user_store, restart) in [(false, false), (false, true), (true, false), (true, true)] {
        let dir = tempfile::tempdir().unwrap();
        let mut rig = Rig::populated(dir.path()).await;
        rig.cut_short([Step::DeleteNamespace { name: "lab".into() }], after_user_store).await;
        if restart {
            rig = rig.reopen(dir.path()).await.unwrap();
        }
        rig.staged(&Actor::root(), [add_lab()]).await.commit().await.unwrap();

        let rig = rig.reopen(dir.path()).await.unwrap();
        assert_eq!(rig.grantees(), []);
    }
}

#[tokio::test]
async fn an_intent_in_format_1_is_replayed_and_a_newer_one_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::populated(dir.path()).await;
    let alice = rig.grantees().remove(0);
    let stored = format!(
        r#"{{"format":1,"author":"root","steps":[{{"delete_subject":{{"subject":"user:alice","heir":"group:admins"}}}}],
            "deletions":{{"subjects":[["{alice}","group:1"]],"namespaces":[]}}}}"#
    );
    rig.admin.broker().put_intent("change", stored.as_bytes()).await.unwrap();
    let rig = rig.reopen(dir.path()).await.unwrap();
    assert!(!rig.has("alice"));

    rig.admin.broker().put_intent("change", br#"{"format":3,"other":true}"#).await.unwrap();
    let refusal = rig.staged(&Actor::root(), []).await.commit().await.unwrap_err();
    assert!(refusal.to_string().contains("newer WardMQ"), "{refusal}");
    assert_eq!(rig.admin.broker().intents().len(), 1);
}

#[tokio::test]
async fn an_intent_in_format_1_is_finished_whole_unless_a_name_has_passed_to_someone_else() {
    for is_renamed in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let (rig, path) = (Rig::populated(dir.path()).await, dir.path().join("users.toml"));
        let steps = [Step::AddGroup { name: "team".into() }, delete_alice()];
        let deletions = json!({"subjects": [[rig.grantees()[0], "group:1"]], "namespaces": []});
        let stored = json!({"format": 1, "author": "root", "steps": steps, "deletions": deletions});
        rig.admin.broker().put_intent("change", stored.to_string().as_bytes()).await.unwrap();
        if is_renamed {
            let renamed = std::fs::read_to_string(&path).unwrap().replace("users.alice", "users.former");
            std::fs::write(&path, renamed + "\n[users.alice]\n").unwrap();
        }

        let rig = rig.reopen(dir.path()).await.unwrap();
        assert_eq!((rig.has("alice"), rig.has("former"), rig.has("group:team")), (is_renamed, false, !is_renamed));
    }
}

#[tokio::test]
async fn an_import_is_dropped_before_the_user_store_takes_it_and_finished_after() {
    let jobs = json!({"exchanges": [], "queues": [{"name": "jobs"}], "bindings": [], "policies": []});
    for (after_user_store, in_format_1) in [(false, false), (false, true), (true, false), (true, true)] {
        let dir = tempfile::tempdir().unwrap();
        let (rig, root) = (Rig::populated(dir.path()).await, Actor::root());
        let password = rig.admin.hash_password(&root, "bob", "correct horse").await.unwrap();
        let mut change = rig.staged(&root, [Step::AddUser { name: "bob".into() }]).await;
        change.set_password("bob", Some(password), None).unwrap();
        let topology: Topology = serde_json::from_value(jobs.clone()).unwrap();
        change.declare_all("lab", topology, &mut |_, _| {}).unwrap();
        rig.stop(change, CHANGE_KEY, after_user_store).await;

        let (broker, stored) = (rig.admin.broker(), rig.admin.broker().intents().remove(0).1);
        assert!(!String::from_utf8_lossy(&stored).contains("argon2"));
        if in_format_1 {
            let stored: serde_json::Value = serde_json::from_slice(&stored).unwrap();
            let users_before = &stored["declarations"]["users_before"];
            let old = json!({"format": 1, "author": root, "users_before": users_before, "namespaces": {"lab": jobs}});
            broker.clear_intent(CHANGE_KEY).await.unwrap();
            broker.put_intent("import", old.to_string().as_bytes()).await.unwrap();
        }

        let rig = rig.reopen(dir.path()).await.unwrap();
        let has_queue = rig.admin.broker().resource(Kind::Queues, "lab", "jobs").acl().is_some();
        assert_eq!((rig.has("bob"), has_queue), (after_user_store, after_user_store));
        assert_eq!(rig.admin.broker().intents(), []);
    }
}

#[tokio::test]
async fn a_reload_is_finished_wherever_it_was_cut_short_unless_the_edit_is_undone() {
    for (after_user_store, is_undone) in [(false, false), (true, false), (false, true)] {
        let dir = tempfile::tempdir().unwrap();
        let (rig, root, path) = (Rig::populated(dir.path()).await, Actor::root(), dir.path().join("users.toml"));
        let (original, grantees) = (std::fs::read_to_string(&path).unwrap(), rig.grantees());
        let mut file: toml::Table = original.parse().unwrap();
        file["users"].as_table_mut().unwrap().remove("alice").unwrap();
        std::fs::write(&path, file.to_string()).unwrap();
        rig.stop(rig.admin.begin_reload(&root).await.unwrap().unwrap(), RELOAD_KEY, after_user_store).await;
        if is_undone {
            std::fs::write(&path, original).unwrap();
        }

        let rig = rig.reopen(dir.path()).await.unwrap();
        assert_eq!((rig.has("alice"), rig.grantees()), (is_undone, if is_undone { grantees } else { Vec::new() }));
        assert_eq!(rig.admin.broker().intents(), []);
    }
}

#[tokio::test]
async fn a_user_who_loses_a_permission_hands_over_their_routes_wherever_it_was_cut_short() {
    let everything = |settings: &AccountSettings| -> Result<Vec<_>> {
        let scopes =
            settings.permissions.iter().map(|given| wardmq_access::Scope::new(Kind::Exchanges, None, &given.namespace));
        Ok(scopes.collect::<Result<_, _>>()?)
    };
    for after_handing_over in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let (rig, root) = (Rig::populated(dir.path()).await, Actor::root());
        let [namespace, configure, write, read] = ["lab", ".*", ".*", ".*"].map(String::from);
        let mut change = rig.staged(&root, []).await;
        change
            .set_permissions("alice", vec![Permission { namespace, configure, write, read }], Vec::new(), everything)
            .unwrap();
        change.commit().await.unwrap();
        let alice = Actor::of(&rig.admin.access().policy(), rig.grantees().remove(0));
        let (source, destination) = ("amq.direct".into(), "amq.topic".into());
        let binding = BindingSpec { source, destination, to_exchange: true, ..BindingSpec::default() };
        rig.admin.declare(&alice, "lab", &Declaration::Binding(binding)).await.unwrap();
        let mut change = rig.staged(&root, []).await;
        change.clear_permission("alice", "lab", everything).unwrap();
        if after_handing_over {
            change.take_intent().unwrap().store(rig.admin.broker(), CHANGE_KEY).await.unwrap();
            let (rights, departures) = (change.draft.policy(), &change.deletions.departures());
            rig.admin
                .broker()
                .retire(wardmq_broker::RightsChange { departures, ..wardmq_broker::RightsChange::to(rights) })
                .await
                .unwrap();
            drop(change);
        } else {
            rig.stop(change, CHANGE_KEY, false).await;
        }

        let rig = rig.reopen(dir.path()).await.unwrap();
        assert!(rig.admin.account(&root, "alice").unwrap().holds_nothing);
        let route = rig.admin.broker().routes("lab").remove(0);
        assert!(route.is_live() && route.authors.iter().any(|author| author.subject() == Some(&SubjectId::ADMINS)));
        assert_eq!(rig.admin.broker().intents(), []);
    }
}
