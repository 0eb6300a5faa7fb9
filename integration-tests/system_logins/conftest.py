# These need the binary and the KDC of scripts/test-system-logins. pytest still runs them when they are named.
collect_ignore_glob = ["test_*.py"]
