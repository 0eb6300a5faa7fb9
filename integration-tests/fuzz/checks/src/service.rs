//! The administration service over real stores in a temporary folder, reached in this process as root.

use std::io;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::runtime::{Builder, Runtime};
use wardmq_access::{Access, Policy};
use wardmq_admin::Admin;
use wardmq_audit::Audit;
use wardmq_broker::Broker;
use wardmq_message_store::{Options, Store};
use wardmq_user_store::{FileStore, Users};

trait Stream: AsyncBufRead + AsyncWrite + Unpin {}

impl<T: AsyncBufRead + AsyncWrite + Unpin> Stream for T {}

pub(crate) struct Service {
    /// Kept open, since each connection builds a router.
    connection: Option<Box<dyn Stream>>,
    admin: Admin,
    store: Store,
    audit: Audit,
    runtime: Runtime,
    _folder: TempDir,
}

impl Service {
    pub(crate) fn start() -> Self {
        let (runtime, folder) = (Builder::new_current_thread().enable_all().build().unwrap(), TempDir::new().unwrap());
        let mut options = Options::default();
        options.min_free_disk = 0;
        let (store, recovered) = Store::open(&folder.path().join("messages"), options).unwrap();
        let audit = Audit::open(&folder.path().join("audit"), Default::default()).unwrap();
        let admin = runtime.block_on(async {
            let (access, file) = (Access::new(Policy::default()), FileStore::new(&folder.path().join("users.toml")));
            let users = Users::open(Box::new(file), access.clone(), &[]).await.unwrap();
            let broker = Broker::open(
                store.clone(),
                recovered,
                access.clone(),
                Default::default(),
                wardmq_broker::Clock::system(),
            )
            .unwrap();
            Admin::open(users, access, wardmq_amqp_server::Server::new(broker, None), audit.clone()).await.unwrap()
        });
        Self { connection: None, admin, store, audit, runtime, _folder: folder }
    }

    /// The answer to `METHOD PATH`, or the refusal. Failing on its own side is a panic.
    pub(crate) fn ask(&mut self, route: &str, body: &Value) -> Result<Value, Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let length = body.len();
        let request = format!(
            "{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let (status, answer) = self.runtime.block_on(async {
            // The service closes a connection that has been idle.
            if let Some(kept) = &mut self.connection
                && let Ok(answered) = exchange(&mut **kept, &request).await
            {
                return answered;
            }
            let fresh = self.connection.insert(Box::new(BufReader::new(wardmq_http_api::connect_as_root(
                self.admin.clone(),
                wardmq_rabbitmq_compat::ROUTES,
            ))));
            exchange(&mut **fresh, &request).await.unwrap()
        });
        match status {
            200 => Ok(answer),
            400..500 => Err(answer),
            _ => panic!("{route} gave {status}: {answer}"),
        }
    }
}

async fn exchange(stream: &mut dyn Stream, request: &str) -> io::Result<(u16, Value)> {
    stream.write_all(request.as_bytes()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).expect("the answer has a length");
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).await?;
    Ok((head["HTTP/1.1 ".len()..][..3].parse().unwrap(), serde_json::from_slice(&body).unwrap()))
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.audit.close();
        _ = self.store.close();
    }
}
