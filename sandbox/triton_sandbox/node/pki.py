"""Keys, certificates and kubeconfigs, made afresh for each cluster.

Components sign in with static tokens under the user names that Kubernetes' built-in roles are bound
to, so RBAC is real and only the API server needs a client certificate, for the kubelet.
"""

import json
import secrets
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from triton_sandbox.node import network
from triton_sandbox.node.state import StateFolder

# component: (user, group)
IDENTITIES = {
    "admin": ("admin", "system:masters"),
    "coredns": ("coredns", "system:masters"),
    "kube-controller-manager": ("system:kube-controller-manager", "system:authenticated"),
    "kube-scheduler": ("system:kube-scheduler", "system:authenticated"),
}
AUTHORITY = "CN=triton-sandbox"


def write(state: StateFolder, api_port: int) -> None:
    authority = _Authority(state.pki)
    shape = state.shape
    addresses = ("127.0.0.1", shape.network.api_service_address, *(node.address for node in shape.all_nodes))
    hosts = ("kubernetes.default.svc", f"kubernetes.default.svc.{network.DOMAIN}")
    names = [*(x509.IPAddress(ip_address(each)) for each in addresses), *map(x509.DNSName, hosts)]
    authority.issue("serving", "CN=serving", x509.SubjectAlternativeName(names))
    client = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    authority.issue("kubelet-client", "CN=kube-apiserver,O=system:masters", client)
    _new_key(state.pki / "service-accounts.key")

    clients = [(component, user, group, "127.0.0.1") for component, (user, group) in IDENTITIES.items()]
    for node in shape.all_nodes:
        host = "127.0.0.1" if node.is_first else network.url_host(shape.first_node.address)
        clients.append((f"kubelet-{node.name}", f"system:node:{node.name}", "system:nodes", host))
        clients.append((f"kube-proxy-{node.name}", "system:kube-proxy", "system:authenticated", host))
    rows = []
    for component, user, group, host in clients:
        token = secrets.token_hex(16)
        rows.append(f"{token},{user},{component},{group}\n")
        _write_secret(state.kubeconfig_of(component), _kubeconfig(state, f"{host}:{api_port}", token).encode())
    _write_secret(state.pki / "tokens.csv", "".join(rows).encode())


class _Authority:
    """A certificate authority whose key is never written down."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = (
            self._builder(AUTHORITY, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        self._sign("ca", builder)

    def issue(self, name: str, subject: str, extension: x509.ExtensionType) -> None:
        key = _new_key(self._folder / f"{name}.key")
        self._sign(name, self._builder(subject, key).add_extension(extension, critical=False))

    def _builder(self, subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        # Python 3.13 refuses a chain without key identifiers.
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(subject))
            .issuer_name(x509.Name.from_rfc4514_string(AUTHORITY))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(issuer_id, critical=False)
        )

    def _sign(self, name: str, builder: x509.CertificateBuilder) -> None:
        certificate = builder.sign(self._key, hashes.SHA256())
        (self._folder / f"{name}.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.PrivateFormat.TraditionalOpenSSL
    _write_secret(path, key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
    return key


def _kubeconfig(state: StateFolder, server: str, token: str) -> str:
    cluster = {
        "server": f"https://{server}",
        "certificate-authority-data": b64encode((state.pki / "ca.crt").read_bytes()).decode(),
    }
    name = "triton-sandbox"
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
    )


def _write_secret(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
