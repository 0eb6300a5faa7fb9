//! A broker process with its own folder and ports.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::net::TcpSocket;

pub(crate) const PASSWORD: &str = "a-long-pass-word";

pub(crate) struct Server {
    process: Child,
    folder: TempDir,
    pub amqp: SocketAddr,
    http: SocketAddr,
    _reservations: [TcpSocket; 2],
}

impl Server {
    pub(crate) fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let reservations = [reserve_port(), reserve_port()];
        let [amqp, http] = reservations.each_ref().map(|held| held.local_addr().unwrap());
        let mut serve = wardmq(&folder);
        serve.args(["serve", "--amqp", &amqp.to_string(), "--http", &http.to_string()]);
        let process = serve.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { process, folder, amqp, http, _reservations: reservations };
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(amqp).is_err() {
            assert!(server.process.try_wait().unwrap().is_none() && Instant::now() < deadline, "it never listened");
            std::thread::sleep(Duration::from_millis(10));
        }
        server
    }

    pub(crate) fn add_user(&self, name: &str, group: &str) {
        let mut add = wardmq(&self.folder);
        add.args(["user", "add", name, "--group", group, "--password-stdin"]);
        let mut add = add.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        add.stdin.take().unwrap().write_all(PASSWORD.as_bytes()).unwrap();
        assert!(add.wait().unwrap().success());
    }

    /// Runs a command over HTTP.
    pub(crate) fn run_as(&self, user: &str, arguments: &str) {
        let url = format!("http://{}", self.http);
        let login = [("WARDMQ_URL", url.as_str()), ("WARDMQ_USER", user), ("WARDMQ_PASSWORD", PASSWORD)];
        let output = wardmq(&self.folder).envs(login).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Bound and never listening: the system gives the port to nobody else, and the broker can still listen there.
fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

/// With no `WARDMQ_*` variable that could point it at the developer's own broker.
fn wardmq(folder: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wardmq"));
    command.env_clear().current_dir(folder);
    command
}
