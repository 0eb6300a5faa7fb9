"""The audit log, through its commands."""

import json
import subprocess

from access_site import code_of


def search(site, options):
    return json.loads(site.run(f"audit search --json {options}"))


def test_logins_refusals_and_changes_say_who_what_and_why(site):
    site.add_user("alice", "apps")
    site.add_user("bob", may_open=True)
    site.channel("alice").queue_declare("orders")
    site.run("grant bob publish queue orders", user="alice")
    assert code_of(lambda: site.channel("bob").basic_get("orders")) == 403
    assert code_of(lambda: site.connect("bob", secret="a wrong secret")) == 403
    credential = site.token_ids

    [change] = search(site, "--event change --actor alice")
    assert (change["credential"], change["target"], change["rule"]) == (
        credential["alice"],
        "orders",
        "owner user:alice",
    )
    [refusal] = search(site, "--event refused --since 1h")
    assert (refusal["actor"], refusal["action"], refusal["credential"]) == ("bob", "consume", credential["bob"])
    logins = [search(site, f"--event {event} --actor bob")[0] for event in ("login", "login-refused")]
    assert all(record["address"].startswith("127.0.0.1:") for record in [change, refusal, *logins])
    assert search(site, "--until 1h") == []
    assert "login-refused actor=bob" in site.run("audit tail")
    assert "is not a time" in site.run("audit search --since yesterday", status=1)

    text = "".join(path.read_text() for path in site.audit_files())
    assert not any(secret in text for secret in [*site.tokens.values(), "a wrong secret"])


def test_a_flood_of_refusals_is_summed_up(site):
    site.add_user("bob", may_open=True)
    for _ in range(200):
        assert code_of(lambda: site.channel("bob").queue_declare("q")) == 403
    records = search(site, "--event refused")
    assert len(records) < 20
    assert sum(record.get("count", 1) for record in records) == 200


def test_the_chain_holds_across_rotation_and_a_crash_and_shows_tampering(make_site):
    site = make_site("[audit]\nfile_bytes = 2048\n")
    for number in range(20):
        site.call("POST", "groups", {"name": f"group{number}"})
    site.restart(crash=True)
    site.run("group add last")
    assert len(search(site, "--event change group")) >= 21
    assert "The chain is whole" in site.run("audit verify")

    site.stop()
    path = site.audit_files()[1]
    path.write_text(path.read_text().replace('"actor":"root"', '"actor":"toor"', 1))
    assert path.name in site.run("audit verify", status=1)


def test_tail_follows_new_records(site):
    site.run("group add before")
    command = [site.binary, "audit", "tail", "--follow", "--limit", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=site.environment(), cwd=site.folder) as tail:
        try:
            assert "before" in tail.stdout.readline()
            site.run("group add after")
            assert "after" in tail.stdout.readline()
        finally:
            tail.terminate()
