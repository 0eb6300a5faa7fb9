//! Looking at a queue's messages, page by page. It takes `consume`, and is recorded without any content.

use serde_json::json;
use wardmq_access::Actor;
use wardmq_broker::{BrowseFrom, Browsed};

use crate::error::Result;
use crate::operations::queue_event;
use crate::service::Admin;

impl Admin {
    pub async fn browse(
        &self,
        who: &Actor,
        (namespace, queue): (&str, &str),
        wanted: (BrowseFrom, usize),
        dead_letters: bool,
    ) -> Result<Browsed> {
        let client = self.client(who, namespace)?;
        let page = client.browse(&client.queue(queue)?, wanted, dead_letters)?;
        if !page.messages.is_empty() {
            let details = json!({"messages": page.messages.len(), "ackmode": "peek"});
            self.audit().record(queue_event(who, "message.get", queue).in_namespace(namespace).with_details(details));
        }
        self.finish(client, None).await.map(|()| page)
    }
}
