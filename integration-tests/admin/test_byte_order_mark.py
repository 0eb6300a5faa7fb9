"""Secrets in files that an editor on Windows saved, with a byte order mark and CRLF."""


def test_the_first_root_token_of_the_file_works(make_wardmq):
    broker, tokens = make_wardmq(), ["r" * 40, "s" * 40]
    (broker.folder / "tokens.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8-sig", newline="\r\n")
    broker.start("--root-tokens", "tokens.txt")
    for token in tokens:
        assert broker.json("whoami", token=token)["root"] is True


def test_a_piped_password_is_set_and_tested_without_the_mark(make_wardmq):
    broker, password = make_wardmq().start(), "correct horse battery"
    saved = f"\ufeff{password}\r\n"
    broker.cli("user", "add", "alice", "--group", "apps", "--password-stdin", stdin=saved)
    assert broker.connect("alice", password).is_open
    assert "Accepted as alice" in broker.cli("login", "test", "alice", "--password-stdin", stdin=saved).stdout
