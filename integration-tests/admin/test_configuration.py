"""broker.toml: what it sets, and what a bad one is answered with."""

import json
import shutil

import pika
import pytest

from harness import ROOT, eventually, free_port, refused

FAULTS = [
    ("data_dir = ", 1, ""),
    ("\ndata_dri = 'x'", 2, "did you mean `data_dir`?"),
    ("\ndata_dir\u00a0= 'x'", 2, "U+00A0"),
    ("data_dir = ''", 1, "cannot be empty"),
    ("[[listeners]]", 1, "did you mean `listener`?"),
    ("[[listener]]\nbnid = 'x'", 2, "did you mean `bind`?"),
    ("[[listener]]\nbind = '5672'", 2, "HOST:PORT"),
    ("[[listener]]\nprotocol = 'ampq'", 2, "did you mean `amqp`?"),
    ("[[listener]]\n[[listener]]\nprotocol = 'http'\nchain = 'nope'", 4, "nope"),
    ("[[listener]]\nmechanisms = ['PLIAN']", 2, "PLAIN"),
    ("[[listener]]\nmechanisms = []", 2, "at least one mechanism"),
    ("[[listener]]\ntls = { cert = 'no.pem', key = 'no.key' }", 2, "no.pem"),
    ("[[listener]]\ntls = { cert = 'a', key = 'b', clientca = 'c' }", 2, "did you mean `client_ca`?"),
    ("[[listener]]\nproxy_protocol_from = [\n'127.0.0.1',\n'nowhere']", 4, "not an address range"),
    ("[user_store]\nbackend = 'mysql'", 2, "sled, file"),
    ("[user_store]\noptions = { a = 1 }", 2, "takes no options"),
    ("[throttle]\nenabled = 'yes'", 2, "boolean"),
    ("[[login.default]]\nmodule = 'pasword'\nflag = 'required'", 2, "password"),
    ("[[login.default]]\nmodule = 'password'\nflag = 'needed'", 3, "required"),
    ("[access]\nmode = 'lax'", 2, "enforce, audit and off"),
    ("[access.mac]\ncontroller = 'mine'", 2, "unknown controller"),
    ("[amqp]\nheartbeat = 60", 2, "give it a unit"),
    ("[amqp]\nframe_max = 100", 2, "from 4 KiB"),
    ("[storage]\nmemory_budget = '1,5 GB'", 2, "not a size"),
    ("[log]\nlevel = 'inof'", 2, "not a log level"),
    ("[audit]\nfiles = 0", 1, "at least 2 files"),
]


@pytest.mark.parametrize(("text", "line", "words"), FAULTS)
def test_a_fault_names_its_line_and_nothing_is_created(make_wardmq, text, line, words):
    broker = make_wardmq(text)
    for command in (["config", "check"], broker.serve_command()[1:]):
        done = broker.cli(*command, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"broker.toml, line {line}: " in done.stderr
        assert words in done.stderr
    assert not broker.data_dir.exists()


def test_a_file_that_is_missing_or_not_utf_8_is_an_error(make_wardmq):
    broker = make_wardmq()
    assert "absent.toml" in broker.cli("config", "check", "--config", "absent.toml", check=False).stderr
    for encoding in ("utf-16", "utf-16-le", "latin-1"):
        broker.config_path.write_text("# caf\xe9\ndata_dir = 'x'", encoding=encoding)
        assert "save the file as UTF-8" in broker.cli("config", "check", check=False).stderr


def test_reads_a_file_as_windows_and_people_write_it(make_wardmq):
    text = """\ufeff[[listener]]
        protocol = "AMQP"
        mechanisms = ["plain"]
        [user_store]
        backend = "File"
        [access]
        mode = "ENFORCE"
        [log]
        level = "Info"
        format = "JSON"
        [[login.default]]
        module = "Password"
        flag = "Required"
    """
    broker = make_wardmq(text.replace("\n", "\r\n")).start()
    broker.add_user("alice", "apps")
    assert broker.connect("alice").is_open
    assert "alice" in (broker.data_dir / "users.toml").read_text()


def test_the_shipped_file_is_valid_and_serves(make_wardmq):
    broker = make_wardmq()
    shutil.copy(ROOT / "broker.toml", broker.config_path)
    assert broker.json("config", "check")["warnings"] == []
    assert broker.start("--dev").connect().is_open


def test_flags_beat_the_environment_which_beats_the_file(make_wardmq):
    broker = make_wardmq()
    broker.config_path.unlink()
    assert broker.json("config", "check")["data_dir"] == "data"
    (broker.folder / "etc").mkdir()
    (broker.folder / "etc/other.toml").write_text("data_dir = 'from-file'")
    check = ["config", "check", "--config", "etc/other.toml"]
    assert broker.json(*check)["data_dir"] == "etc/from-file"
    broker.env["WARDMQ_DATA_DIR"] = "from-env"
    assert broker.json(*check)["data_dir"] == "from-env"
    assert broker.json(*check, "--data-dir", "from-flag")["data_dir"] == "from-flag"


def test_warns_of_clear_passwords_and_lax_modes(make_wardmq):
    def warnings(text):
        return make_wardmq(text).json("config", "check")["warnings"]

    for protocol in ("amqp", "http"):
        [warning] = warnings(f"[[listener]]\nprotocol = '{protocol}'\nbind = '0.0.0.0:1'")
        assert "in the clear" in warning
    assert warnings("[[listener]]\nbind = '0.0.0.0:1'\nmechanisms = ['SCRAM-SHA-256']") == []
    [warning] = warnings("[access]\nwrite = 'audit'")
    assert "enforce for reading and audit for writing" in warning


def test_each_listener_has_its_own_chain(make_wardmq):
    port = free_port()
    broker = make_wardmq(f"""
        [[listener]]
        [[listener]]
        bind = "localhost:{port}"
        chain = "tokens"
        [[login.tokens]]
        module = "token"
        flag = "required"
    """).start()
    broker.add_user("alice", "apps")
    assert broker.connect("alice").is_open
    broker.amqp_port = port
    assert broker.connect("alice", broker.json("token", "create", "alice")["token"]).is_open
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        broker.connect("alice")


def test_amqp_limits_reach_clients(make_wardmq):
    limits = "[amqp]\nchannel_max = 7\nframe_max = '8 KiB'\nheartbeat = '2m'\nmax_message_size = '1 kB'"
    broker = make_wardmq(limits).start("--dev")
    agreed = broker.connect()._impl.params
    assert (agreed.channel_max, agreed.frame_max, agreed.heartbeat) == (7, 8192, 120)
    channel = broker.channel()
    channel.basic_publish("amq.direct", "", bytes(1000))
    with refused(406):
        channel.basic_publish("amq.direct", "", bytes(1001))


def test_json_logs_are_one_object_a_line_and_hold_no_secret(make_wardmq):
    broker = make_wardmq("[log]\nformat = 'json'\nlevel = 'trace'").start()
    broker.add_user("alice", "apps")
    broker.connect("alice")
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError):
        broker.connect("alice", namespace="line\nbreak")
    eventually(lambda: "break" in broker.log())
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        broker.connect("a-pass-word", "wrong-pass-word")
    eventually(lambda: "login refused" in broker.log())
    assert broker.stop() == 0
    events = [json.loads(line) for line in broker.log().splitlines()]
    assert all({"timestamp", "level", "target", "message"} <= event.keys() for event in events)
    listening = {event["protocol"]: event["address"] for event in events if event["message"] == "listening"}
    assert listening == {"amqp": f"127.0.0.1:{broker.amqp_port}", "http": f"127.0.0.1:{broker.http_port}"}
    assert "pass-word" not in broker.log()
