//! The control socket: the HTTP API as root, for whoever owns the data folder.

use std::fs::{File, Permissions};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{UnixListener, UnixStream};
use wardmq_admin::Admin;
use wardmq_sasl::Peer;
use wardmq_transport::{ConnectionSlots, LogThrottle};

use crate::connection::serve_connection;
use crate::login::Authentication;
use crate::router::router;
use crate::routes::ExtraRoutes;

const SOCKET_NAME: &str = "control.sock";
/// The longest socket path that every Unix accepts.
const MAX_SOCKET_PATH: usize = 103;
/// Further clients wait, and replace a connection that has been idle for [`GRACE`].
const MAX_CONNECTIONS: usize = 64;
const GRACE: Duration = Duration::from_secs(10);
/// The pause after a failed `accept`, which usually means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const IN_PROCESS_BUFFER: usize = 64 << 10;

/// The listening socket in a data folder. It is removed when this is dropped.
#[derive(Debug)]
pub struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
    owner: u32,
}

impl ControlSocket {
    /// Creates the socket, replacing one that a crash left behind. The caller must hold the data folder's lock.
    pub fn bind(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(SOCKET_NAME);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.file_type().is_socket() => fs::remove_file(&path)?,
            Ok(_) => return Err(io::Error::other(format!("{} is not a socket; move it away", path.display()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let listener = UnixListener::bind(&Address::of(data_dir)?.path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, owner: fs::metadata(&path)?.uid(), path })
    }

    /// Connects to the broker that runs on `data_dir`, or returns `None` if none listens there.
    pub async fn connect(data_dir: &Path) -> io::Result<Option<UnixStream>> {
        let connected = async { UnixStream::connect(&Address::of(data_dir)?.path).await };
        match connected.await {
            Ok(stream) => Ok(Some(stream)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, admin: Admin, extra: ExtraRoutes) {
        self.serve_router(router(admin, extra, Authentication::Root)).await;
    }

    pub(crate) async fn serve_router(self, router: axum::Router) {
        let mut slots = ConnectionSlots::new(MAX_CONNECTIONS, GRACE);
        let warning = LogThrottle::default();
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if self.admits(&stream) => {
                    let serve = |slot| serve_connection(stream, router.clone(), Peer::default(), Some(slot));
                    slots.admit(Ipv4Addr::LOCALHOST.into(), serve).await;
                }
                Ok(_) => tracing::warn!("refused another system user on the control socket"),
                Err(error) => {
                    if warning.is_due() {
                        tracing::warn!(%error, "cannot accept on the control socket");
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// File modes alone would leave a gap between `bind` and `chmod`, and some systems ignore them on sockets.
    fn admits(&self, stream: &UnixStream) -> bool {
        stream.peer_cred().is_ok_and(|peer| peer.uid() == self.owner || peer.uid() == 0)
    }
}

/// An in-process connection that behaves like one to the control socket, for use when no broker runs.
pub fn connect_as_root(admin: Admin, extra: ExtraRoutes) -> impl AsyncRead + AsyncWrite + Unpin + Send {
    let (client, server) = tokio::io::duplex(IN_PROCESS_BUFFER);
    tokio::spawn(serve_connection(server, router(admin, extra, Authentication::Root), Peer::default(), None));
    client
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // A socket that stays behind refuses connections, and the next start replaces it.
        let _ = fs::remove_file(&self.path);
    }
}

/// A path to the socket that is short enough to bind or connect to, for as long as this lives.
struct Address {
    path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    fn of(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(SOCKET_NAME);
        if path.as_os_str().len() <= MAX_SOCKET_PATH {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(data_dir)?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        if !by_descriptor.is_dir() {
            return Err(io::Error::other(format!(
                "{} is longer than the {MAX_SOCKET_PATH} bytes that a socket's path may have; use a shorter data folder",
                path.display()
            )));
        }
        Ok(Self { path: by_descriptor.join(SOCKET_NAME), _folder: Some(folder) })
    }
}
