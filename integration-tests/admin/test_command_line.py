"""The frame around the commands: exit status, the environment, prompts, the socket, and secrets."""

import os
import pty
import select
import stat
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest
from admin_support import can_log_in, fails, names

from harness import PATIENCE, Wardmq, eventually


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    return make_shared_wardmq().start()


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("user", "Usage"),
        ("user add x", "--password-stdin"),
        ("user add x --no-password --from nowhere", "nowhere"),
        ("user set x", "nothing to set"),
        ("user passwd x --keep-old soon", "24h"),
        ("scope add x queues:fly", "unknown action"),
        ("scope add x queues:get --on re:(", "--on"),
        ("grant x create queue q", "not one of"),
        ("grant x get topic q", "exchange"),
        ("can x fly queue q", "unknown action"),
        ("token create x --ttl 0s", "one second"),
        ("token create x -n lab", "--only"),
        ("namespace set / --mode lax", "enforce"),
    ],
)
def test_wrong_usage_ends_with_2_and_touches_nothing(make_wardmq, line, word):
    broker = make_wardmq()
    fails(broker.cli(*line.split(), check=False), word, status=2)
    assert not broker.data_dir.exists()


@pytest.mark.parametrize(
    ("env", "word", "status"),
    [
        ({"WARDMQ_USER": "a", "WARDMQ_PASSWORD": "hunter2"}, "WARDMQ_URL is not", 2),
        ({"WARDMQ_TOKEN": "hunter2"}, "WARDMQ_URL is not", 2),
        ({"WARDMQ_URL": "http://{address}"}, "needs WARDMQ_USER", 2),
        ({"WARDMQ_URL": "amqp://a:hunter2@{address}", "WARDMQ_TOKEN": "t"}, "HTTP listener", 2),
        ({"WARDMQ_URL": "http://a:hunter2@{address}"}, "holds a credential", 2),
        ({"WARDMQ_URL": "http://{address}", "WARDMQ_TOKEN": "hunter2"}, "cannot reach", 1),
    ],
)
def test_a_faulty_environment_never_falls_back_to_root(make_wardmq, env, word, status):
    stopped = make_wardmq()
    stopped.env |= {key: value.format(address=f"127.0.0.1:{stopped.http_port}") for key, value in env.items()}
    done = stopped.cli("user", "list", check=False)
    fails(done, word, status=status)
    assert "hunter2" not in done.stderr and not stopped.data_dir.exists()


def test_the_flag_beats_the_environment_which_beats_the_file(make_wardmq):
    broker = make_wardmq('data_dir = "from-file"')

    def data_dir(*flags):
        return os.path.basename(broker.json("config", "check", *flags)["data_dir"])

    assert data_dir() == "from-file"
    broker.env["WARDMQ_DATA_DIR"] = "from-env"
    assert (data_dir(), data_dir("--data-dir", "from-flag")) == ("from-env", "from-flag")


def on_a_terminal(broker, line, *dialogue):
    """Types each answer after its question. Returns the exit status and all that the terminal showed."""
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(broker.folder)
        os.execve(broker.binary, ["wardmq", *line.split()], broker.env)
    shown = ""

    def read():
        assert select.select([terminal], [], [], PATIENCE)[0], shown
        try:
            return os.read(terminal, 4096).decode()
        except OSError:  # how Linux says that the other end has closed
            return ""

    for question, answer in dialogue:
        while question not in shown:
            shown += (more := read())
            assert more, shown
        if "[y/N]" not in question:
            eventually(lambda: termios.tcgetattr(terminal)[3] & termios.ECHO, 0)
        os.write(terminal, answer.encode() + b"\n")
    while more := read():
        shown += more
    os.close(terminal)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), shown


def test_a_terminal_is_asked(broker):
    status, shown = on_a_terminal(broker, "user add tina", ("New password", "hunter2"), ("Repeat", "hunter3"))
    assert status == 1 and "differ" in shown
    status, shown = on_a_terminal(broker, "user add tina", ("New password", "hunter2"), ("Repeat", "hunter2"))
    assert status == 0 and "hunter2" not in shown
    assert on_a_terminal(broker, "user delete tina", ("[y/N]", ""))[0] == 1
    assert can_log_in(broker, "tina", "hunter2")
    assert on_a_terminal(broker, "user delete tina", ("[y/N]", "y"))[0] == 0
    assert "tina" not in names(broker.json("user", "list"))


def test_no_secret_is_printed_logged_or_stored(make_wardmq):
    broker = make_wardmq('[log]\nlevel = "trace"\n[user_store]\nbackend = "file"').start()
    first, second = broker.add_user("alice", "admins"), "second-pass-word"
    token = broker.json("token", "create", "alice", user="alice")["token"]
    said = [
        broker.cli(
            "user", "passwd", "alice", "--password-stdin", "--keep-old", "1h", "--json", stdin=second, token=token
        ),
        broker.cli("token", "revoke", token, check=False),
        broker.cli("whoami", user="alice", password=second + "!", check=False),
    ]
    for line in ("user list", "user show alice", "token list", "whoami", "export"):
        said += [broker.cli(*line.split(), *flags, token=token) for flags in ([], ["--json"])]
    assert broker.stop() == 0
    printed = "".join(done.stdout + done.stderr for done in said) + broker.log()
    stored = b"".join(file.read_bytes() for file in broker.data_dir.rglob("*") if file.is_file())
    assert b"$argon2id" in stored and "$argon2id" not in printed
    for secret in (first, second, token.rsplit("_", 1)[1]):
        assert secret not in printed and secret.encode() not in stored


def test_the_socket_is_private_works_in_a_deep_folder_and_survives_a_crash(tmp_path):
    broker = Wardmq(tmp_path / ("deep" * 40))
    socket = broker.data_dir / "control.sock"
    try:
        broker.start().cli("group", "add", "one", "--data-dir", broker.data_dir)
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600
        broker.kill()
        assert socket.exists()
        broker.cli("group", "add", "two", "--data-dir", broker.data_dir)
        broker.start("--data-dir", str(broker.data_dir))
        assert names(broker.json("group", "list", "--data-dir", broker.data_dir)) == ["admins", "apps", "one", "two"]
        assert broker.stop() == 0 and not socket.exists()
    finally:
        broker.close()


@pytest.mark.parametrize("running", [True, False])
def test_commands_at_the_same_time_take_turns(make_wardmq, running):
    broker = make_wardmq().start() if running else make_wardmq()
    with ThreadPoolExecutor(6) as pool:
        done = list(pool.map(lambda name: broker.cli("group", "add", name, check=False), "aabbcc"))
    assert sorted(each.returncode for each in done) == [0, 0, 0, 1, 1, 1]
    assert all("exists already" in each.stderr for each in done if each.returncode)
    assert names(broker.json("group", "list")) == ["a", "admins", "apps", "b", "c"]
