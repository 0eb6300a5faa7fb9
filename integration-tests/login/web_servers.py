"""HTTP servers that stand for an organisation's own: a login service and a token issuer."""

import json
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

ISSUER = "https://sso.example"


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


class WebServer:
    """Answers each request with the status and body that `answer` returns, and keeps the requests."""

    def __init__(self, answer: Callable[[Request], tuple[int, str]], tls: tuple[Path, Path] | None = None) -> None:
        self.answer = answer
        self.requests: list[Request] = []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, self.headers, body)
                outer.requests.append(request)
                status, text = outer.answer(request)
                self.send_response(status)
                self.send_header("Content-Length", str(len(text.encode())))
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(text.encode())

            do_POST = do_GET

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self) -> "WebServer":
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def broken_port(hanging: bool) -> socket.socket:
    """Holds a port that refuses connections, or that takes them and never says a word."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    if hanging:
        held.listen()
    return held


def claims(subject: str, lifetime: float = 600, **more: object) -> dict[str, object]:
    return {"iss": ISSUER, "aud": "wardmq", "sub": subject, "exp": time.time() + lifetime, **more}


class SigningKey:
    """One of an issuer's keys."""

    def __init__(self, key_id: str, algorithm: str = "ES256") -> None:
        self.key_id, self.algorithm = key_id, algorithm
        self._key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
        if algorithm == "ES256":
            self._key = ec.generate_private_key(ec.SECP256R1())
        elif algorithm == "EdDSA":
            self._key = ed25519.Ed25519PrivateKey.generate()
        else:
            self._key = rsa.generate_private_key(65537, 2048)

    def token(self, subject: str, **header: object) -> str:
        return self.sign(claims(subject), **header)

    def sign(self, payload: dict[str, object], **header: object) -> str:
        return jwt.encode(payload, self._key, self.algorithm, {"kid": self.key_id, **header})

    def public_pem(self) -> str:
        return self._key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def jwk(self) -> dict[str, object]:
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self._key.public_key(), as_dict=True)
        return {**public, "kid": self.key_id, "alg": self.algorithm, "use": "sig"}


def key_set(*keys: dict[str, object]) -> Callable[[Request], tuple[int, str]]:
    return lambda _: (200, json.dumps({"keys": keys}))
