"""Real object stores on loopback: MinIO from conda-forge, and Microsoft's Azurite from npm."""

import base64
import io
import json
import os
import secrets
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import minio
import psutil
import urllib3

import triton_sandbox
from tests.cluster.harness import eventually
from triton_sandbox import cache
from triton_sandbox.commands import run

MINIO = "minio-server==2025.01.20.14.49.07"
NODE = "nodejs=22"
AZURITE = "azurite@3.37.0"


class Server:
    """It is asked to take a free port itself, and the kernel says which, so that no other process can take it first."""

    def __init__(self, argv, env, log):
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(argv, env=env, stdout=output, stderr=output)

    def __enter__(self):
        try:
            self.port = eventually(self._ready_port, f"{self._process.args[0]} to be ready", every=0.05)
            self.url = f"http://127.0.0.1:{self.port}"
            self._connect()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _ready_port(self):
        """Looked up at each try: a server may listen on one port just to see that it can."""
        assert self._process.poll() is None, self._log.read_text()
        sockets = psutil.Process(self._process.pid).net_connections("tcp4")
        listening = (each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN)
        return next(filter(self._is_ready, listening), None)

    def _is_ready(self, port):
        return True


class Minio(Server):
    """A real MinIO server on the loopback address."""

    def __init__(self, folder):
        self.user, self.password = f"user-{secrets.token_hex(6)}", secrets.token_hex(16)
        program = triton_sandbox.programs("minio", MINIO) / "bin/minio"
        env = {"MINIO_ROOT_USER": self.user, "MINIO_ROOT_PASSWORD": self.password, "HOME": str(folder)}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
        super().__init__([program, "server", "--address=127.0.0.1:0", folder / "data"], env, folder / "log")

    def _connect(self):
        self.client = minio.Minio(
            f"127.0.0.1:{self.port}", access_key=self.user, secret_key=self.password, secure=False
        )

    def _is_ready(self, port):
        try:
            return urllib3.request("GET", f"http://127.0.0.1:{port}/minio/health/cluster", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def keys(self, url=None):
        return {
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_ENDPOINT_URL": url or self.url,
        }

    def new_bucket(self):
        self.client.make_bucket(bucket_name=(name := f"bucket-{secrets.token_hex(4)}"))
        return Bucket(self, name)


class Bucket:
    def __init__(self, server, name):
        self.server, self.name, self.uri = server, name, f"s3://{name}"

    def put(self, files, prefix="m/"):
        def put(path, content):
            data = content.encode() if isinstance(content, str) else content
            self.server.client.put_object(
                bucket_name=self.name, object_name=prefix + path, data=io.BytesIO(data), length=len(data)
            )

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(put, files, files.values()))

    def make_public(self, actions=("s3:GetObject", "s3:ListBucket")):
        rule = {
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": list(actions),
            "Resource": [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.server.client.set_bucket_policy(bucket_name=self.name, policy=policy)

    def signed_url(self, path):
        return self.server.client.presigned_get_object(bucket_name=self.name, object_name=path)


class Azurite(Server):
    """A real Azurite server on the loopback address."""

    account = "models"

    def __init__(self, folder):
        node = triton_sandbox.programs("node", NODE) / "bin"
        env = {**os.environ, "PATH": f"{node}:{os.environ['PATH']}"}

        def install(prefix):
            npm = (node / "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund")
            run(*npm, f"--prefix={prefix}", f"--cache={folder / 'npm'}", AZURITE, env=env)

        program = cache.entry("azurite", [AZURITE], install) / "node_modules/.bin/azurite-blob"
        self.key = base64.b64encode(secrets.token_bytes(32)).decode()
        flags = [
            "--blobHost=127.0.0.1",
            "--blobPort=0",
            "--inMemoryPersistence",
            "--disableTelemetry",
            "--skipApiVersionCheck",
        ]
        super().__init__([program, *flags], env | {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"}, folder / "log")

    def _connect(self):
        self.endpoint = f"{self.url}/{self.account}"
        self.connection_string = f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={self.endpoint};"


def loopback():
    return socket.create_server(("127.0.0.1", 0))
