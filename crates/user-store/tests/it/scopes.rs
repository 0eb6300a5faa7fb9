//! Holders of many scopes, against a plain list.

use std::collections::BTreeSet;

use wardmq_access::SubjectId;
use wardmq_user_store::Snapshot;

use crate::*;

fn numbered(number: usize) -> Scope {
    scope(&format!("{}queues:get in {} on q{number}", ["", "deny "][number % 2], ["/", "*", "shop"][number % 3]))
}

#[allow(clippy::mutable_key_type, reason = "a pattern is compared by its text, which never changes")]
fn assert_holds(it: &Fixture, model: &[(SubjectId, Vec<Scope>)]) {
    let (directory, policy) = (it.users.directory(), it.access.policy());
    for (holder, expected) in model {
        assert_eq!(Vec::from_iter(directory.scopes(holder).iter()), Vec::from_iter(expected), "{holder}");
        assert_eq!(policy.scopes_of(holder).collect::<BTreeSet<_>>(), expected.iter().collect(), "{holder}");
    }
}

async fn random_changes_match_a_list(backend: Backend, mut seed: usize) {
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        (seed >> 16) % limit
    };
    let (mut it, all) = (Fixture::new(backend).await, (0..500).map(numbered).collect::<Vec<_>>());
    let mut draft = it.users.draft().await;
    draft.add_namespace("shop").unwrap();
    let (user, group) = (draft.add_user("alice").unwrap(), draft.add_group("team").unwrap());
    draft.commit().await.unwrap();
    let holders = [SubjectId::User(user), SubjectId::Group(group), SubjectId::Outside("corp/bob".into())];
    let mut model = holders.map(|holder| (holder, Vec::new()));

    for round in 0..120 {
        let (mut draft, mut next) = (it.users.draft().await, model.clone());
        for _ in 0..=below(3) {
            let (holder, list) = &mut next[below(3)];
            // Holders grow and shrink in turns, so that they cross every size.
            let (adds, longest) = (below(10) < [8, 1][round / 30 % 2], [2, 30, 400][below(3)]);
            let chosen = all.iter().skip(below(all.len())).step_by(1 + below(2)).take(1 + below(longest));
            let change = |scopes: &mut wardmq_user_store::Scopes| {
                for scope in chosen {
                    let is_held = list.contains(scope);
                    if adds {
                        assert_eq!(scopes.push(scope.clone()), !is_held);
                        list.extend((!is_held).then(|| scope.clone()));
                    } else {
                        assert_eq!(scopes.remove(scope), is_held);
                        list.retain(|held| held != scope);
                    }
                }
            };
            draft.update_scopes(holder, change).unwrap();
        }
        if below(25) == 0 {
            draft.delete_namespace("shop").unwrap();
            draft.add_namespace("shop").unwrap();
            next.iter_mut().for_each(|(_, list)| list.retain(|scope| scope.namespace() != "shop"));
        }
        if below(8) == 0 {
            drop(draft);
        } else {
            draft.commit().await.unwrap();
            model = next;
        }
        if below(10) == 0 {
            it.reopen().await;
        }
        assert_holds(&it, &model);
    }
}

#[tokio::test]
async fn random_changes_match_a_list_in_sled() {
    for seed in 0..3 {
        random_changes_match_a_list(SLED, seed).await;
    }
}

#[tokio::test]
async fn random_changes_match_a_list_in_the_file() {
    random_changes_match_a_list(FILE, 3).await;
}

#[tokio::test]
async fn a_restored_holder_is_whole_and_can_be_changed_and_deleted() {
    let it = Fixture::new(SLED).await;
    let mut draft = it.users.draft().await;
    draft.add_namespace("shop").unwrap();
    let team = SubjectId::Group(draft.add_group("team").unwrap());
    draft.update_scopes(&team, |scopes| scopes.extend((0..1000).rev().map(numbered))).unwrap();
    draft.commit().await.unwrap();
    let backup = it.folder.path().join("backup");
    it.users.snapshot().save(&backup).unwrap();

    for backend in [FILE, SLED] {
        let mut copy = Fixture::new(backend).await;
        copy.users.close().await.unwrap();
        Snapshot::read(&backup).unwrap().overwrite(&mut *backend(copy.folder.path()).unwrap()).unwrap();
        copy.reopen().await;
        let mut draft = copy.users.draft().await;
        assert!(draft.update_scopes(&team, |scopes| scopes.remove(&numbered(501))).unwrap());
        draft.commit().await.unwrap();
        copy.reopen().await;
        assert_holds(&copy, &[(team.clone(), (0..1000).rev().filter(|n| *n != 501).map(numbered).collect())]);

        let mut draft = copy.users.draft().await;
        draft.delete_group("team", &SubjectId::ADMINS).unwrap();
        draft.commit().await.unwrap();
        copy.reopen().await;
        assert_holds(&copy, &[(team.clone(), Vec::new())]);
    }
}
