"""One model in each kind of source, with a wire in front of each that counts the bytes which pods read."""

import os
import time
from contextlib import ExitStack

from azure.storage.blob import BlobServiceClient

from tests.agent.test_clouds import fake_gcs, service_account
from tests.cluster.models import code, config
from tests.stores.fake_hub import FakeHub
from tests.stores.fakes import FakeWeb, FakeWire
from tests.stores.packing import sha256, tar
from tests.stores.registry import Registry
from tests.stores.servers import Azurite, Minio


class LimitedWire(FakeWire):
    """A wire that carries so many bytes a second, over all of its connections together."""

    BURST = 0.05  # seconds

    def __init__(self, port, listener, rate):
        self._rate, self._free_at = rate, 0
        super().__init__(port, listener)

    def _may_send(self, count):
        with self._changed:
            self._free_at = free_at = max(self._free_at, time.monotonic() - self.BURST) + count / self._rate
        time.sleep(max(0, free_at - time.monotonic()))
        return super()._may_send(count)


class Sources(ExitStack):
    """Each method uploads a version's files to one kind of source, and returns the fields of its model's spec."""

    def __init__(self, sandbox, ns, folder):
        super().__init__()
        self._sandbox, self._ns, self._folder = sandbox, ns, folder
        self.wires, self._pages = {}, {}
        self._minio, self._azurite, self._registry = (
            self.enter_context(server(self._new_folder(server.__name__))) for server in (Minio, Azurite, Registry)
        )
        self._bucket = self._minio.new_bucket()
        self._bucket.make_public()
        self._web = self.enter_context(FakeWeb(lambda request: self._pages[request.path]))
        self._hub, (self._google_key, has_signed) = self.enter_context(FakeHub({})), service_account()
        self._gcs = self.enter_context(fake_gcs(self._minio, has_signed))
        self._hub_api = self.enter_context(FakeWire(self._hub.web.socket.getsockname()[1], sandbox.listen()))
        self._blobs = self.enter_context(BlobServiceClient.from_connection_string(self._azurite.connection_string))
        self._blobs.create_container("models")

    def models(self, version, size):
        """No two have the same weights, since a pod copies a file that it already has."""
        kinds = [self.s3, self.gcs, self.azure, self.hf, self.oci, self.s3_archive]
        kinds += [self.url, self.url_archive, self.url_without_ranges, self.url_without_length]
        models = {}
        for kind in kinds:
            files = {f"{version}/model.py": code(version).encode(), f"{version}/weights": os.urandom(size)}
            models[kind.__name__] = kind(kind.__name__, version, files) | {"config": config(), "version": version}
        return models

    def s3(self, name, _version, files):
        self._bucket.put(files, f"{name}/")
        return self._source(name, f"{self._bucket.uri}/{name}", self._minio.keys(self._wire(name, self._minio.port)))

    def s3_archive(self, name, version, files):
        self._bucket.put({f"{version}.tar": tar(files)}, f"{name}/")
        keys = self._minio.keys(self._wire(name, self._minio.port))
        return self._source(name, f"{self._bucket.uri}/{name}/{version}.tar", keys)

    def gcs(self, name, _version, files):
        """A fake of Google's sign-in, in front of MinIO."""
        self._bucket.put(files, f"{name}/")
        endpoint = self._wire(name, self._gcs.socket.getsockname()[1])
        secret = {"STORAGE_EMULATOR_HOST": endpoint, "key.json": self._google_key}
        return self._source(name, f"gs://{self._bucket.name}/{name}", secret)

    def azure(self, name, _version, files):
        for path, data in files.items():
            self._blobs.get_container_client("models").upload_blob(f"m/{path}", data)
        connection = self._azurite.connection_string.replace(self._azurite.url, self._wire(name, self._azurite.port))
        return self._source(name, "az://models/m", {"AZURE_STORAGE_CONNECTION_STRING": connection})

    def hf(self, name, version, files):
        """A fake of the hub. Its CDN is what is counted."""
        self._hub.files |= {f"v{version}/{path}": data for path, data in files.items()}
        self._hub.cdn.url = self._wire(name, self._hub.cdn.socket.getsockname()[1])
        return self._source(name, f"hf://org/repo/v{version}", self._hub.secret | {"HF_ENDPOINT": self._hub_api.url})

    def oci(self, name, version, files):
        folder = self._new_folder(f"oci-{version}")
        (folder / str(version)).mkdir()
        for path, data in files.items():
            (folder / path).write_bytes(data)
        self._registry.oras("push", f"{self._registry.host}/models/m:{version}", *files, cwd=folder)
        host = self._wire(name, self._registry.port).removeprefix("http://")
        return self._source(name, f"oci://{host}/models/m:{version}", self._registry.secret(host))

    def url(self, name, version, files):
        """MinIO, which sends an ETag and serves ranges."""
        self._bucket.put(files, f"{name}/")
        return _file_at(f"{self._wire(name, self._minio.port)}/{self._bucket.name}/{name}", version, files)

    def url_archive(self, name, version, files):
        self._bucket.put({f"{version}.tar": (packed := tar(files))}, f"{name}/")
        uri = f"{self._wire(name, self._minio.port)}/{self._bucket.name}/{name}/{version}.tar"
        return {"source": {"uri": uri, "sha256": sha256(packed)}}

    def url_without_ranges(self, name, version, files, headers=()):
        """It has no ETag either."""
        self._pages |= {f"/{name}/{path}": (200, dict(headers), data) for path, data in files.items()}
        return _file_at(f"{self._wire(name, self._web.socket.getsockname()[1])}/{name}", version, files)

    def url_without_length(self, name, version, files):
        return self.url_without_ranges(name, version, files, {"Content-Length": None})

    def _wire(self, name, port):
        if name not in self.wires:
            self.wires[name] = self.enter_context(FakeWire(port, self._sandbox.listen()))
        return self.wires[name].url

    def _source(self, name, uri, secret):
        self._ns.set_secret(secret_name := name.replace("_", "-"), secret)
        return {"source": {"uri": uri, "secretRef": {"name": secret_name}}}

    def _new_folder(self, name):
        (folder := self._folder / name).mkdir()
        return folder


def _file_at(url, version, files):
    weights, program = f"{version}/weights", f"{version}/model.py"
    file = {"uri": f"{url}/{weights}", "sha256": sha256(files[weights])}
    return {"files": {weights: file, program: {"inline": files[program].decode()}}}
