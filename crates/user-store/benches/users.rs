//! Changes and logins with 10,000 users and 100,000 scopes in sled: `cargo bench -p wardmq-user-store`.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use wardmq_access::{Access, Policy};
use wardmq_sasl::{Check, UserDirectory};
use wardmq_user_store::{SledStore, Users};

const USERS: usize = 10_000;
const SCOPES_EACH: usize = 10;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let open =
        async || Users::open(Box::new(SledStore::open(folder.path())?), Access::new(Policy::default()), &[]).await;
    let users = open().await?;
    println!("empty: {} resident", resident("VmRSS"));
    let password = users.hash_password("user0", b"right").await?;
    let mut draft = users.draft().await;
    draft.add_user("service")?;
    draft.update_user("service", |user| user.set_password(Some(password), None))?;
    draft.commit().await?;

    for (what, count, is_right) in [("first", 1000, true), ("repeated", 100_000, true), ("wrong", 200, false)] {
        let started = Instant::now();
        log_in(&users, count, is_right).await;
        println!("{count} {what} passwords: {:.1?}, peak {} resident", started.elapsed(), resident("VmHWM"));
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    println!("half a second later: {} resident", resident("VmRSS"));

    fill(&users).await?;
    users.close().await?;
    let started = Instant::now();
    let users = open().await?;
    println!("opening {USERS} users: {:.1?}", started.elapsed());

    let mut times = Vec::new();
    for number in 0..500 {
        let (started, scope) = (Instant::now(), "queues:purge".parse()?);
        let mut draft = users.draft().await;
        draft.update_user(&format!("user{}", number * 17), |user| user.scopes.push(scope))?;
        draft.commit().await?;
        times.push(started.elapsed());
    }
    times.sort();
    println!("one durable change: median {:.1?}, slowest {:.1?}", times[times.len() / 2], times[times.len() - 1]);
    Ok(())
}

async fn fill(users: &Users) -> Result {
    let mut draft = users.draft().await;
    for number in 0..USERS {
        let name = format!("user{number}");
        let scopes = (0..SCOPES_EACH).map(|each| format!("queues:publish on {name}.{each}.*").parse());
        let scopes = scopes.collect::<std::result::Result<_, _>>()?;
        draft.add_user(&name)?;
        draft.update_user(&name, |user| user.scopes = scopes)?;
    }
    Ok(draft.commit().await?)
}

/// Up to a thousand at once.
async fn log_in(users: &Users, count: usize, is_right: bool) {
    let mut logins = JoinSet::new();
    for number in 0..count {
        if logins.len() == 1000 {
            logins.join_next().await.expect("there are logins").expect("the check is right");
        }
        let (users, password) = (users.clone(), if is_right { "right".into() } else { number.to_string() });
        logins.spawn(async move {
            let check = users.check_password("service", password.as_bytes()).await;
            assert_eq!(matches!(check, Ok(Check::Valid(_))), is_right);
        });
    }
    logins.join_all().await;
}

fn resident(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap_or("unknown").trim().into()
}
