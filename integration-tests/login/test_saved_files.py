"""Secrets and certificates in files that an editor on Windows saved, with a byte order mark and CRLF."""

import ssl

from logging_in import JWT_SECRET, Client, jwt_module, listeners, module, shared_secret_token, start, whoami


def saved(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def test_the_mark_is_no_part_of_a_shared_secret(make_wardmq):
    broker = start(make_wardmq, jwt_module(secret_file="secret"), files={"secret": saved(JWT_SECRET + "\n")})
    assert whoami(broker, secret=shared_secret_token("alice"))["name"] == "sso/alice"


def test_the_mark_hides_no_certificate_or_key(make_wardmq, authority):
    cert, key = authority.server()
    files = {name: saved(path.read_text()) for name, path in {"cert": cert, "key": key, "ca": authority.pem}.items()}
    tls = listeners("EXTERNAL", tls={"cert": "cert", "key": "key", "client_ca": "ca"})
    broker = start(make_wardmq, tls, module("certificate", realm="pki"), files=files)
    context = ssl.create_default_context(cafile=authority.pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(*authority.issue("CN=alice"))
    assert Client(broker, tls=context).sasl("EXTERNAL", "").offered == ["EXTERNAL"]
