"""The default build names the Cargo feature that a configuration needs."""

import pytest
from logging_in import listeners, module


@pytest.mark.parametrize(
    ("config", "feature"),
    [(module("pam"), "pam"), (module("kerberos", keytab="keytab"), "kerberos"), (listeners("GSSAPI"), "kerberos")],
)
def test_what_is_not_built_in_names_its_feature(make_wardmq, config, feature):
    done = make_wardmq(config).cli("config", "check", check=False)
    assert done.returncode != 0 and f"--features {feature}" in done.stderr
