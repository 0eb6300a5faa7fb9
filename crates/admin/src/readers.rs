//! The readers whose places a stream remembers.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::{Actor, SubjectName, op};

use crate::error::{Error, Problem, Result};
use crate::operations::queue_event;
use crate::service::Admin;
use crate::visibility::{Visibility, Visible};

/// How root, who is no user, is shown and named.
const ROOT: &str = "root";

#[derive(Serialize, ToSchema)]
pub struct ReaderView {
    /// Its consumer tag.
    name: String,
    /// `user:NAME`, or `root`.
    user: String,
    /// The first message that it has not acknowledged.
    offset: u64,
    /// How many messages lie from there to the end.
    lag: u64,
    connected: bool,
}

impl Visibility<'_> {
    /// Other users' readers are shown to those who could forget them.
    pub fn readers(self, stream: &Visible) -> Vec<ReaderView> {
        let sees_all = self.admin.access().check_quietly::<op::Purge, _>(self.who, stream.target()).is_ok();
        let mut readers = self.admin.broker().readers(stream);
        readers.retain(|reader| sees_all || reader.user.as_ref() == self.who.subject());
        let policy = self.admin.access().policy();
        let views = readers.into_iter().map(|reader| ReaderView {
            user: reader.user.map_or_else(|| ROOT.to_owned(), |user| policy.name_of(&user).to_string()),
            name: reader.name,
            offset: reader.offset,
            lag: reader.lag,
            connected: reader.is_connected,
        });
        views.collect()
    }
}

impl Admin {
    /// The caller's own reader takes `consume` on the stream, and that of a `user` takes `purge`.
    pub async fn forget_reader(
        &self,
        who: &Actor,
        namespace: &str,
        stream: &str,
        name: &str,
        user: Option<&str>,
    ) -> Result<()> {
        let mut client = self.client(who, namespace)?;
        let was_there = match user {
            None => client.forget_own_reader(&client.queue(stream)?, name)?,
            Some(ROOT) => client.forget_reader(&client.queue(stream)?, None, name)?,
            Some(user) => {
                let (permit, user) =
                    (client.queue(stream)?, self.access().policy().resolve(&user.parse::<SubjectName>()?));
                user.map_or(Ok(false), |user| client.forget_reader(&permit, Some(&user), name))?
            }
        };
        if !was_there {
            let whose = user.unwrap_or(who.name());
            return Err(Error::new(Problem::NotFound, format_args!("{whose} has no reader {name:?} on {stream:?}"))
                .hint("`wardmq queue show` lists a stream's readers, and --of names another user's"));
        }
        let event = queue_event(who, "reader.forget", stream).with_details(json!({"reader": name, "user": user}));
        self.finish(client, Some(event)).await
    }
}
