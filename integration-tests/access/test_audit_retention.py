"""Records are small, and nobody can push another's changes out of the audit log."""

import json
import re

import pytest
from access_site import code_of

from harness import eventually

SMALL = '[throttle]\nrefusal_time = "1ms"\n[audit]\nfile_bytes = 16384\nfiles = 2\n'
TIGHT = SMALL + "change_bytes = 65536\n"
PADDING = {f"pad{number}": "x" * 1000 for number in range(100)}
BINDINGS = "/api/bindings/%2F/e/events/q/jobs"


def changes(site, actor):
    return site.call("GET", "audit", event="change", actor=actor, limit=10_000)


def as_user(site, user):
    def call(method, path, body=None, token=site.tokens[user]):
        status, answer = site.request(method, path, body, token=token)
        assert status < 300, answer
        return answer

    return call


def churn(call, queue, rounds=40, **options):
    """Each round leaves over 3,000 bytes of records."""
    for _ in range(rounds):
        call("PUT", f"/api/queues/%2F/{queue}", {"arguments": {"pad": "x" * 3000}}, **options)
        call("DELETE", f"/api/queues/%2F/{queue}", **options)


def test_a_record_is_small_and_padding_hides_nothing(site):
    site.add_user("eve", "apps")
    eve = as_user(site, "eve")
    eve("PUT", "/api/queues/%2F/jobs", {"durable": True, "arguments": PADDING})
    eve("PUT", "/api/exchanges/%2F/events", {})
    eve("POST", BINDINGS, {"routing_key": "key", "arguments": PADDING})
    declared, _, bound = changes(site, "eve")
    assert max(len(json.dumps(record)) for record in (declared, bound)) < 1000
    assert (declared["details"]["durable"], bound["details"]["routing_key"]) == (True, "key")
    assert bound["details"]["arguments"]["omitted_bytes"] > 100_000


def test_a_request_that_changes_nothing_writes_no_record(site):
    site.add_user("ann", "admins")
    ann = as_user(site, "ann")
    policy = {"pattern": "^jobs$", "definition": {"max-length": 5}}
    for _ in range(3):
        ann("PUT", "/api/queues/%2F/jobs", {})
        ann("PUT", "/api/exchanges/%2F/events", {})
        ann("POST", BINDINGS, {"routing_key": "key", "arguments": {"b": 1, "a": 2}})
        ann("PUT", "/api/policies/%2F/short", policy)
        ann("DELETE", "/api/queues/%2F/jobs/contents")
        ann("POST", "/api/definitions/%2F", {"queues": [{"name": "imported", "durable": True}]})
    ann("POST", BINDINGS, {"routing_key": "key"})
    ann("PUT", "/api/policies/%2F/short", policy | {"priority": 1})
    actions = [record["action"] for record in changes(site, "ann")]
    both = ["binding.create", "policy.set"]
    assert actions == ["queue.create", "exchange.create", *both, "definitions.import", *both]


def test_changes_outlive_a_flood_by_users_and_strangers(make_site):
    site = make_site(SMALL)
    site.add_user("eve", "apps")
    site.add_user("bob", may_open=True)
    before = changes(site, "root")
    churn(as_user(site, "eve"), "jobs", rounds=15)
    for number in range(100):
        assert code_of(lambda number=number: site.channel("bob").basic_get(f"hidden{number}")) == 403
    assert code_of(lambda: site.connect("nobody", secret="a guess")) == 403
    site.restart(crash=True)

    assert changes(site, "root") == before
    assert len(changes(site, "eve")) == 30
    found = site.call("GET", "audit/verify")
    assert (found["problems"], found["kept"]["admins"]) == ([], len(before))
    assert f"Records 1 to {found['first'] - 1} have rotated out" in site.run("audit verify")
    paged = site.call("GET", "audit", event="change", limit=7)
    while page := site.call("GET", "audit", event="change", limit=7, before=paged[0]["seq"]):
        paged = page + paged
    assert paged == before + changes(site, "eve")

    site.run("backup copy")
    site.run("verify copy")
    [kept] = (site.folder / "copy" / "audit").glob("changes-*.jsonl")
    kept.write_text(kept.read_text().split("\n", 1)[1])
    assert kept.name in site.run("verify copy", status=1)


def test_whoever_floods_loses_only_their_own_changes(make_site):
    site = make_site(TIGHT)
    for name, groups in [("ann", ["admins"]), ("desk", []), ("rogue", []), ("bob", ["apps"]), ("eve", ["apps"])]:
        site.add_user(name, *groups)
    for name in ["desk", "rogue"]:
        site.add_scope(name, "policies:update")
    as_user(site, "ann")("POST", "groups", {"name": "team"})
    as_user(site, "desk")("PUT", "/api/policies/%2F/desk", {"pattern": "^a$", "definition": {"max-length": 1}})
    churn(as_user(site, "bob"), "bobs", rounds=1)
    before = {name: changes(site, name) for name in ["root", "ann", "desk", "bob"]}
    assert before["ann"][0]["admin"]

    churn(as_user(site, "eve"), "eves")
    narrowed = site.new_token("ann", only=["queues:create", "queues:delete"])["token"]
    churn(as_user(site, "ann"), "anns", token=narrowed)
    for number in range(200):
        policy = {"pattern": "^" + "b" * 200, "priority": number, "definition": {"max-length": 1}}
        as_user(site, "rogue")("PUT", "/api/policies/%2F/rogue", policy)

    for name, records in before.items():
        assert changes(site, name)[: len(records)] == records
    assert changes(site, "rogue")[0]["details"]["priority"] > 0
    found = site.call("GET", "audit/verify")
    assert (found["problems"], found["dropped"]["admins"]) == ([], 0)
    assert found["dropped"]["delegates"] == 200 - len(changes(site, "rogue"))
    assert found["dropped"]["users"] > 0
    assert sum(path.stat().st_size for path in site.audit_files()) < 2 * 65536 + 3 * 20_000


def test_a_crowd_of_users_takes_no_room_from_a_delegate(make_site):
    site = make_site(TIGHT)
    site.add_user("desk")
    site.add_scope("desk", "policies:update")
    for number in range(40):
        policy = {"pattern": "^a$", "priority": number, "definition": {"max-length": 1}}
        as_user(site, "desk")("PUT", "/api/policies/%2F/desk", policy)
    for number in range(30):
        site.add_user(f"user{number}", "apps")
        churn(as_user(site, f"user{number}"), "jobs", rounds=2)
    assert len(changes(site, "desk")) == 40
    assert site.call("GET", "audit/verify")["dropped"]["users"] > 0


@pytest.mark.parametrize("crash", [False, True])
def test_a_record_is_written_again_after_a_failed_sync(make_wardmq, crash):
    broker = make_wardmq()
    broker.cli("group", "add", "first")
    [log] = (broker.data_dir / "audit").glob("*.jsonl")
    trace = broker.folder / "trace"
    watch = ["strace", "-D", "-f", "-s", "4096", "-P", str(log), "-e", "trace=pwrite64,fdatasync"]
    fail = ["-e", f"inject=fdatasync:error=EIO:when={'1+' if crash else '1'}"]
    broker.start(wrapper=[*watch, *fail, "-o", str(trace)])
    assert broker.cli("group", "add", "doubted", check=False).returncode == 1
    if crash:
        broker.kill()
        trace = broker.folder / "second-trace"
        broker.start(wrapper=[*watch, "-o", str(trace)])
    broker.cli("group", "add", "last")

    eventually(lambda: bool(re.search(r"fdatasync.*= 0", trace.read_text())))
    since_the_failure = trace.read_text().split("INJECTED")[-1]
    assert "doubted" in since_the_failure.split("fdatasync")[0]
    assert "The chain is whole" in broker.cli("audit", "verify").stdout
