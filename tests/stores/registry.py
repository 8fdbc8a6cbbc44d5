"""A real registry on loopback, which is Debian's build of CNCF Distribution, and conda-forge's oras and crane."""

import base64
import json
import re
import secrets
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import urllib3
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

import triton_sandbox
from tests.stores.fakes import FakeWeb
from tests.stores.servers import Server
from triton_sandbox.fetch import debian

CLIENTS = ("oras==1.2.3", "crane==0.21.6")
USER, PASSWORD = "robot", "s3cret:pass word"
HTPASSWD = f"{USER}:$2b$04$vmdYa9bf8IpJ16pjpDjQ2eV./N8AqF3lywPL0ShhO9W3GG/BM/XQu"
AUTH = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
IDENTITY_TOKEN = "a-refresh-token"


def docker_config(host, **entry):
    return json.dumps({"auths": {host: entry or {"auth": AUTH}}})


class Registry(Server):
    """With an authority it speaks TLS. `settings` are sections of its config."""

    def __init__(self, folder, authority=None, **settings):
        self.folder, self._authority = folder, authority
        self._clients = triton_sandbox.programs("registry-clients", *CLIENTS) / "bin"  # Tests change HOME later.
        http = {"addr": "127.0.0.1:0", "relativeurls": True}
        if authority:
            authority.cert_pem.write_to_path(folder / "ca.crt")
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
            http["tls"] = {"certificate": str(folder / "tls.pem"), "key": str(folder / "tls.pem")}
        storage = {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}}
        config = {"version": "0.1", "log": {"level": "error"}, "http": http, "storage": storage} | settings
        (folder / "registry.json").write_text(json.dumps(config))
        program = debian.unpacked("docker-registry") / "usr/bin/docker-registry"
        super().__init__([program, "serve", folder / "registry.json"], {}, folder / "log")

    @classmethod
    def with_password(cls, folder, authority=None):
        (folder / "htpasswd").write_text(HTPASSWD)
        return cls(folder, authority, auth={"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}})

    def _connect(self):
        self.host = f"127.0.0.1:{self.port}"
        (self.folder / "config.json").write_text(docker_config(self.host))
        self.env = {"DOCKER_CONFIG": str(self.folder), "SSL_CERT_FILE": str(self.folder / "ca.crt")}

    def secret(self, host=None):
        """What an agent needs, to reach it at its own address or through a relay."""
        host = host or self.host
        transport = self._authority.secret if self._authority else {"PLAIN_HTTP_REGISTRIES": host}
        return {".dockerconfigjson": docker_config(host), **transport}

    def new_repository(self):
        return f"{self.host}/models/m-{secrets.token_hex(4)}"

    def oras(self, *arguments, cwd=None):
        return self._run("oras", *arguments, *([] if self._authority else ["--plain-http"]), cwd=cwd)

    def crane(self, *arguments):
        return self._run("crane", *arguments)

    def _run(self, name, *arguments, cwd=None):
        program = self._clients / name
        done = subprocess.run([program, *arguments], cwd=cwd, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def blob_file(self, digest):
        digest = digest.removeprefix("sha256:")
        return self.folder / "data/docker/registry/v2/blobs/sha256" / digest[:2] / digest / "data"


def blobs_asked(wire):
    """The digests that were asked for through a FakeWire, once for each request."""
    return sorted(match[1] for path in wire.asked if (match := re.search("/blobs/(sha256:.*)", path)))


class FakeTokenServer(FakeWeb):
    """Distribution checks tokens, but issues none. This gives signed ones to USER, and to IDENTITY_TOKEN."""

    def __init__(self, authority):
        super().__init__(self._answer, authority)
        self._authority, self._signer = authority, authority.issue_cert("tokens.test")
        self.is_public, self.tokens = False, []

    def settings(self, folder):
        self._authority.cert_pem.write_to_path(bundle := folder / "tokens.crt")
        return {"token": {"realm": f"{self.url}/token", "service": "s", "issuer": "i", "rootcertbundle": str(bundle)}}

    def _answer(self, request):
        query = parse_qs(request.body.decode() or urlsplit(request.path).query)
        is_known = request.headers["Authorization"] == f"Basic {AUTH}" or query.get("refresh_token") == [IDENTITY_TOKEN]
        if not (is_known or self.is_public):
            return 400 if request.body else 401, {}, b"{}"
        token = self.issue(" ".join(query.get("scope", ())), *query["service"])
        return 200, {}, json.dumps({"access_token" if request.body else "token": token}).encode()

    def issue(self, scopes, service="s"):
        fields = (scope.split(":") for scope in scopes.split())
        access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in fields]
        token = self._signed({"iss": "i", "aud": service, "exp": int(time.time()) + 3600, "access": access})
        self.tokens.append(token)
        return token

    def _signed(self, claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        certificate = "".join(self._signer.cert_chain_pems[0].bytes().decode().splitlines()[1:-1])
        parts = ({"typ": "JWT", "alg": "ES256", "x5c": [certificate]}, claims)
        text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        key = serialization.load_pem_private_key(self._signer.private_key_pem.bytes(), None)
        numbers = utils.decode_dss_signature(key.sign(text, ec.ECDSA(hashes.SHA256())))
        return (text + b"." + encoded(b"".join(number.to_bytes(32) for number in numbers))).decode()


class FakeFront(FakeWeb):
    """In front of a real registry, for the answers that it will not give. `intercept` may return one instead."""

    def __init__(self, registry, authority=None):
        super().__init__(lambda request: self.intercept(request) or self.relay(request), authority)
        self._registry, self.intercept = registry, lambda _: None

    def relay(self, request):
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type", "Range") if request.headers[name]}
        reply = urllib3.request(request.command, self._registry.url + request.path, body=request.body, headers=headers)
        return reply.status, dict(reply.headers), reply.data

    def uploads(self):
        return [request.body for request in self.requests if request.command == "PUT" and "/blobs/" in request.path]
