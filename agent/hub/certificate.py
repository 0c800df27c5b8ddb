"""The hub's own certificate. Agents pin it, so neither its names nor its dates matter to them."""

import os
import socket
import ssl
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from agent.errors import UsageError, cause
from agent.hub.settings import Settings
from agent.hub.state import State

_LIFE = timedelta(days=20 * 365)


def server_context(state: State, settings: Settings) -> ssl.SSLContext:
    """With the site's certificate, or else the hub's own, which is made if there is none."""
    if not (settings.certificate or os.path.exists(state.certificate)):
        _make(state)
    files = settings.certificate or state.certificate, settings.key or state.key
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.num_tickets = 0  # no client resumes a session
    try:
        context.load_cert_chain(*files, password="")
    except OSError as error:
        raise UsageError(f"cannot use {' with '.join(files)}: {cause(error)}") from None
    return context


def _make(state: State) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "node-agent hub")])
    hosts = [x509.DNSName(host) for host in (socket.gethostname(), "localhost") if host.isascii()]
    serial, public_key = x509.random_serial_number(), key.public_key()
    certificate = (
        x509.CertificateBuilder(name, name, public_key, serial)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    state.write(state.key, private.decode())
    state.write(state.certificate, certificate.public_bytes(Encoding.PEM).decode(), 0o644)
