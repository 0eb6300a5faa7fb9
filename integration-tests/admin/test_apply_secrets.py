"""`password_file` and `token_file`, beside the secrets that a user has already."""

import pytest
from admin_support import audit_records, can_log_in, fails
from test_apply_topology import apply, new_token


def set_secret(broker, key, content, *flags, user="app", **options):
    (broker.folder / "secret").write_text(content)
    return apply(broker, f'[users.{user}]\n{key} = "../secret"', *flags, **options)


def test_a_token_needs_an_id_of_its_own(wardmq):
    token = new_token()
    same_id = token[:17] + new_token()[17:]
    set_secret(wardmq, "token_file", token)
    for user, content in [("app", same_id), ("other", token), ("other", same_id)]:
        done = set_secret(wardmq, "token_file", content, user=user, check=False)
        fails(done, "belongs to another token")
        assert content[17:] not in done.stderr
    assert can_log_in(wardmq, "app", token) and not can_log_in(wardmq, "app", same_id)


def test_a_token_from_token_create_keeps_its_limits_and_ends_with_the_next_rotation(wardmq):
    wardmq.add_user("app")
    made = wardmq.json("token", "create", "app", "--ttl", "30d", "--only", "queues:get")
    bystander = wardmq.json("token", "create", "app")["token"]
    set_secret(wardmq, "token_file", made["token"])
    [held] = [it for it in wardmq.json("token", "list", "app") if it["id"] == made["id"]]
    assert (held["only"], held["expires"]) == (made["only"], made["expires"])
    assert set_secret(wardmq, "token_file", made["token"]).stdout.startswith("Nothing to change.")

    set_secret(wardmq, "token_file", new_token())
    assert [can_log_in(wardmq, "app", it) for it in (made["token"], bystander)] == [False, True]


def test_only_the_form_of_a_token_is_checked(wardmq):
    plain = f"wmq_{'0' * 12}_{'0' * 48}"
    set_secret(wardmq, "token_file", plain)
    assert can_log_in(wardmq, "app", plain)


def test_going_back_to_a_kept_token_makes_it_last_again(wardmq):
    first, second = new_token(), new_token()
    for token in (first, second, first):
        set_secret(wardmq, "token_file", token, "--keep-old", "1h")
    lasting = {it["id"].removeprefix("token:"): it["expires"] is None for it in wardmq.json("token", "list", "app")}
    assert lasting == {first[4:16]: True, second[4:16]: False}


@pytest.mark.parametrize("key", ["password_file", "token_file"])
def test_a_rotation_says_when_the_old_secret_ends_and_a_second_ends_the_first(wardmq, key):
    secrets = [new_token() if key == "token_file" else f"secret number {number}" for number in range(4)]
    set_secret(wardmq, key, secrets[0])
    assert "any that it replaces ends now" in set_secret(wardmq, key, secrets[1]).stdout
    for secret in secrets[2:]:
        assert "any that it replaces ends in 1h" in set_secret(wardmq, key, secret, "--keep-old", "1h").stdout
    assert [can_log_in(wardmq, "app", it) for it in secrets] == [False, False, True, True]


def test_a_password_file_may_have_blank_lines_but_no_spaces_at_the_ends(wardmq):
    for content in (" hunter2 two\n", "hunter2 two \n", "hunter2 two\t"):
        done = set_secret(wardmq, "password_file", content, check=False)
        fails(done, "line 2", "begins or ends with a space")
        assert "hunter2" not in done.stderr
    set_secret(wardmq, "password_file", "\nhunter2 two\r\n \n\n")
    assert can_log_in(wardmq, "app", "hunter2 two")


def test_a_dry_run_that_compares_a_password_is_recorded(wardmq):
    password = wardmq.add_user("app")
    wardmq.add_user("operator", "admins")
    for guess in (password, "a wrong guess"):
        (wardmq.folder / "secret").write_text(guess)
        apply(wardmq, '[users.app]\npassword_file = "../secret"', "--dry-run", user="operator")
    set_secret(wardmq, "token_file", new_token(), "--dry-run")
    assert can_log_in(wardmq, "app", password)
    assert wardmq.stop() == 0
    compared = [it for it in audit_records(wardmq) if it.get("action") == "password.compare"]
    assert [(it["event"], it["actor"], it["target"]) for it in compared] == [("change", "operator", "app")] * 2
