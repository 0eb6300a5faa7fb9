"""A certificate authority, made afresh for each run."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

DAY = 86_400


def in_seconds(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


class Authority:
    def __init__(self, folder, name="Test CA"):
        self.folder = folder
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.pem, _ = self._sign(self.name, self.key, DAY, x509.BasicConstraints(ca=True, path_length=None))

    def _sign(self, subject, key, lifetime, *extensions):
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self.name, subject, key.public_key(), serial, in_seconds(-DAY), in_seconds(lifetime)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        certificate_path, key_path = self.folder / f"{serial}.pem", self.folder / f"{serial}.key"
        certificate_path.write_bytes(builder.sign(self.key, hashes.SHA256()).public_bytes(Encoding.PEM))
        key_path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return certificate_path, key_path

    def issue(self, subject, *alt_names, lifetime=DAY):
        """The paths of a certificate and its key."""
        extensions = [x509.SubjectAlternativeName(alt_names)] if alt_names else []
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(x509.Name.from_rfc4514_string(subject), key, lifetime, *extensions)

    def server(self):
        return self.issue("CN=server", x509.IPAddress(ip_address("127.0.0.1")))

    def revocation_list(self, *issued, age=DAY):
        builder = x509.CertificateRevocationListBuilder(self.name, in_seconds(-age), in_seconds(DAY))
        builder = builder.add_extension(x509.CRLNumber(1), critical=False)
        for path, _ in issued:
            entry = x509.RevokedCertificateBuilder(int(path.stem), in_seconds(-60))
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self.key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
