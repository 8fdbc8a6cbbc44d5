"""oci:// sources that oras and crane have pushed to a real registry."""

import gzip
import json
import tarfile

import pytest
import zstandard

from tests.agent.test_s3 import from_bucket, noise
from tests.cli.commands import write
from tests.cluster.harness import eventually
from tests.cluster.models import CONFIG_PBTXT
from tests.revisions.building import resource
from tests.stores.fakes import FakeWire
from tests.stores.packing import Link, sha256, tar, tgz
from tests.stores.registry import blobs_asked
from triton_operator.agent.remote import journal
from triton_operator.revisions.review import review

pytestmark = pytest.mark.usefixtures("worker_thread")

CONFIG = {"config.pbtxt": CONFIG_PBTXT.encode()}
FILES = {"1/model.py": b"# one", "1/weights": noise(5000), "1/empty": b"", "labels.txt": b"cat"}
BASE = {
    "bin/busybox": noise(3000),
    "bin/sh": Link("/bin/busybox"),
    "dev/null": Link("", tarfile.CHRTYPE),
    "etc/mtab": Link("../proc/mounts"),
    "models-old/1/model.py": b"not this",
}


def below(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


class Remote:
    """One repository. Tools reach it directly, and agents through a FakeWire, which shows what they download."""

    def __init__(self, registry, wire, folders):
        self.registry, self.wire, self._folders = registry, wire, folders
        self.name, self.host = registry.new_repository(), wire.url.removeprefix("http://")
        self.uri = f"oci://{self.name.replace(registry.host, self.host)}"

    def oras_push(self, tag, files, *arguments):
        folder = write(self._folders.mktemp("files"), files)
        self.registry.oras("push", f"{self.name}:{tag}", *(arguments or files), cwd=folder)
        return self.digest(tag)

    def crane_append(self, tag, *layers, flags=()):
        """Each layer is a dict of files, or the bytes of an archive."""
        packed = {str(number): tar(each) if isinstance(each, dict) else each for number, each in enumerate(layers)}
        folder = write(self._folders.mktemp("layers"), packed)
        self.registry.crane("append", f"--new_tag={self.name}:{tag}", *(f"-f={folder / n}" for n in packed), *flags)
        return self.digest(tag)

    def push_manifest(self, tag, manifest):
        folder = write(self._folders.mktemp("manifest"), {"manifest": json.dumps(manifest)})
        self.registry.oras("manifest", "push", f"{self.name}:{tag}", folder / "manifest")
        return self.digest(tag)

    def digest(self, tag):
        return self.registry.crane("digest", f"{self.name}:{tag}")

    def manifest(self, tag):
        return json.loads(self.registry.crane("manifest", f"{self.name}:{tag}"))

    def layers(self, tag):
        return sorted(layer["digest"] for layer in self.manifest(tag)["layers"])

    def models(self, pod, rest=":1", **more):
        return from_bucket(self.uri + rest, pod.mount_secret(self.registry.secret(self.host)), **more)

    def downloads(self):
        """The blobs that were asked for since the last call."""
        found, self.wire.asked = blobs_asked(self.wire), []
        return found


@pytest.fixture
def remote(registry, tmp_path_factory):
    with FakeWire(registry.port) as wire:
        yield Remote(registry, wire, tmp_path_factory)


def digests(*contents):
    return sorted(f"sha256:{sha256(each)}" for each in contents)


def rest(pod):
    """Let the agent delete what it no longer needs, as it does between rollouts."""
    pod.assignment = pod.assignment.replace(listing_request="")
    pod.project(pod.data)
    for _ in range(3):
        pod.until(lambda _: pod.agent.fetcher.idle)


def layer_bytes(pod):
    return sum(file.stat().st_size for file in (pod.volumes.data / "layers/files").iterdir())


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        (CONFIG | FILES, ()),
        (CONFIG | FILES, ("config.pbtxt", "labels.txt", "1")),
        (CONFIG | FILES, (".",)),
        (below("ranker", CONFIG | FILES), ()),
        (below("ranker", CONFIG | FILES), ("./ranker/",)),
        (below("ranker", CONFIG | FILES), ("ranker/config.pbtxt", "ranker/labels.txt", "ranker/1")),
        (below("out/models/ranker", CONFIG | FILES), ("out/models/ranker",)),
        (below("models/ranker", FILES), ()),
        ({"ranker.tar.gz": tgz(CONFIG | FILES)}, ()),
        ({"out/ranker.tar.gz": tgz(CONFIG | FILES)}, ("out",)),
        (CONFIG | FILES | {"c": "{}"}, (*CONFIG, *FILES, "--config=c:application/vnd.oci.image.config.v1+json")),
        (CONFIG | FILES, (*CONFIG, *FILES, "--image-spec=v1.0")),
    ],
    ids=lambda each: " ".join(each)[-30:] if isinstance(each, tuple) else next(iter(each)),
)
def test_an_artifact_from_oras_is_served_and_no_layer_is_downloaded_twice(pod, remote, files, arguments):
    digest = remote.oras_push("1", files, *arguments)
    served = pod.serve(remote.models(pod))
    assert (pod.files(), served.models[0].artifact_spec.source.commit) == (FILES, digest)
    downloads = [each for each in remote.downloads() if each != digests(b"{}")[0]]
    assert len(downloads) == len(set(downloads))


def test_a_listing_reads_no_weights_and_a_new_version_only_what_changed(pod, remote):
    remote.oras_push("1", CONFIG | FILES)
    pod.resolve(remote.models(pod))
    assert remote.downloads() == digests(CONFIG["config.pbtxt"], FILES["1/model.py"])
    first = pod.serve(remote.models(pod))
    assert remote.downloads() == digests(FILES["1/weights"], FILES["labels.txt"])
    rest(pod)

    changed = {"2/model.py": FILES["1/model.py"], "2/weights": FILES["1/weights"], "2/new": b"new"}
    remote.oras_push("2", CONFIG | changed)
    pod.serve(remote.models(pod, ":2"), first)
    assert (pod.files().items() >= changed.items(), remote.downloads()) == (True, digests(b"new"))


@pytest.mark.parametrize("restart", [False, True])
def test_a_new_model_image_costs_only_its_new_layer(pod, remote, restart):
    weights = {"models/1/weights": noise(2**20)}
    remote.crane_append("1", BASE, weights, below("models", CONFIG | {"1/model.py": b"# one"}))
    remote.crane_append("2", BASE, weights, below("models", CONFIG | {"1/model.py": b"# two"}))
    first = pod.serve(remote.models(pod))
    assert remote.downloads() == remote.layers("1")
    if restart:
        pod.restart_agent()
    rest(pod)
    assert layer_bytes(pod) < 1000

    second = pod.serve(remote.models(pod, ":2"), first)
    assert pod.files() == {"1/model.py": b"# two", "1/weights": noise(2**20)}
    assert remote.downloads() == sorted(set(remote.layers("2")) - set(remote.layers("1")))

    pod.publish(second)
    rest(pod)
    assert layer_bytes(pod) == len(CONFIG_PBTXT) + len("# two")


def test_a_layer_that_a_refresh_listed_is_kept_for_its_rollout(pod, remote):
    remote.crane_append("1", below("models", CONFIG | FILES))
    first = pod.serve(remote.models(pod))
    remote.crane_append("1", below("models", CONFIG | FILES | {"1/weights": noise(6000)}))
    remote.downloads()
    pod.list_sources(remote.models(pod), first)
    rest(pod)
    pod.serve(remote.models(pod), first)
    assert (pod.files()["1/weights"], remote.downloads()) == (noise(6000), remote.layers("1"))


def test_a_layer_is_downloaded_again_for_a_version_that_the_pod_lacks(pod, remote):
    two = {"2/model.py": b"# two", "2/weights": noise(7000)}
    remote.crane_append("1", BASE, below("models", CONFIG | FILES | two))
    first = pod.serve(remote.models(pod, version=1))
    rest(pod)
    remote.downloads()
    pod.serve(remote.models(pod, version=2), first)
    assert pod.files().items() >= two.items()
    assert remote.downloads() == [remote.manifest("1")["layers"][1]["digest"]]


def test_a_pod_downloads_only_the_folders_that_it_serves(new_pod, remote):
    files = CONFIG | FILES | {"2/model.py": b"# two"}
    remote.oras_push("1", files, "config.pbtxt", "labels.txt", "1", "2")
    lister, other = new_pod(), new_pod()
    pinned = lister.resolve(remote.models(lister, version=2))
    remote.downloads()
    remote.models(other)
    other.publish(pinned)
    other.start_triton()
    assert other.files() == {"2/model.py": b"# two", "labels.txt": b"cat"}
    assert remote.downloads() == sorted([*digests(b"cat"), remote.manifest("1")["layers"][3]["digest"]])


def test_a_link_into_another_versions_folder_is_followed(new_pod, remote, tmp_path):
    write(tmp_path, {"1": tgz(below("1", {"weights": b"shared"})), "2": tgz({"2/model.py": Link("../1/weights")})})
    annotations = {name: {"io.deis.oras.content.unpack": "true"} for name in "12"}
    write(tmp_path, {"annotations": json.dumps(annotations)})
    remote.registry.oras("push", f"{remote.name}:1", "1", "2", "--annotation-file=annotations", cwd=tmp_path)
    lister, other = new_pod(), new_pod()
    remote.models(other)
    other.publish(lister.resolve(remote.models(lister)))
    other.start_triton()
    assert other.files() == {"2/model.py": b"shared"}


def test_a_new_pod_gets_the_pinned_files_after_the_tag_has_moved(new_pod, remote):
    remote.oras_push("latest", FILES)
    lister, later = new_pod(), new_pod()
    pinned = lister.resolve(remote.models(lister, ""))
    remote.oras_push("latest", FILES | {"1/weights": b"other"})
    remote.models(later)
    later.publish(pinned)
    later.start_triton()
    assert (later.files(), later.agent.status.drifted) == (FILES, [])


@pytest.mark.parametrize("form", ["@{}", ":moved@{}"])
def test_a_digest_wins_over_its_tag(pod, remote, form):
    digest = remote.oras_push("moved", FILES)
    remote.oras_push("moved", {"1/model.py": b"other"})
    pod.serve(remote.models(pod, form.format(digest)))
    assert pod.files() == FILES


def test_a_path_names_a_folder_or_a_file_inside(pod, remote):
    repository = below("ranker", FILES) | below("other", {"1/model.py": b"other"}) | {"vocab/words": b"words"}
    remote.oras_push("1", repository, "ranker", "other", "vocab/words")
    secret = {"secretRef": {"name": "keys"}}
    files = {"1/words": {"uri": f"{remote.uri}:1/vocab/words", **secret}}
    files["1/vocab"] = {"uri": f"{remote.uri}:1/vocab", **secret}
    pod.serve(remote.models(pod, ":1/ranker", files=files))
    assert pod.files() == FILES | {"1/words": b"words", "1/vocab/words": b"words"}
    assert remote.manifest("1")["layers"][1]["digest"] not in remote.downloads()

    assert pod.first_failure(remote.models(pod, ":1/missing")).reason == "SourceNotFound"
    models = remote.models(pod)
    (error,) = review(resource(models).spec, pod.list_sources(models).listings).errors
    assert f"Use {remote.uri}:1/other or {remote.uri}:1/ranker." in error.message


def test_a_source_with_only_a_config_is_unwrapped(pod, remote):
    remote.oras_push("1", below("models/ranker", CONFIG), "models/ranker")
    (listing,) = pod.list_sources(remote.models(pod)).listings.values()
    assert list(listing.entries) == ["config.pbtxt"]


def test_a_folder_for_files_keeps_its_layout_though_it_looks_like_a_model(pod, remote):
    shards = {"shards/0/part": b"zero", "shards/1/part": b"one"}
    remote.oras_push("1", FILES)
    remote.oras_push("data", shards)
    pod.serve(remote.models(pod, files={"1/data": {"uri": f"{remote.uri}:data", "secretRef": {"name": "keys"}}}))
    assert pod.files() == FILES | below("1/data", shards)


def test_a_link_in_an_ignored_folder_may_lead_anywhere(pod, remote):
    remote.crane_append("1", below("models", FILES | {".git/hooks/pre-commit": Link("/usr/bin/hook")}))
    pod.serve(remote.models(pod))
    assert pod.files() == FILES


def test_an_archive_inside_an_image_is_unpacked(pod, remote):
    remote.crane_append("1", {"models/ranker.tgz": tgz(FILES), "models/README": b"text"})
    pod.serve(remote.models(pod, ":1/ranker.tgz"))
    assert pod.files() == FILES


@pytest.mark.parametrize("flags", [(), ("--oci-empty-base",)], ids=["docker", "oci"])
def test_an_images_layers_are_stacked_as_a_container_runtime_does(pod, remote, flags):
    lower = {
        "models/1/model.py": b"old",
        "models/1/deleted": b"x",
        "models/1/deleted-folder/a": b"x",
        "models/1/opaque/old": b"x",
        "models/1/becomes-file/a": b"x",
        "models/1/becomes-folder": b"xx",
        "models/1/first": b"linked",
        "models/1/hard": Link("models/1/first", tarfile.LNKTYPE),
        "models/1/was-link": Link("/etc/passwd"),
    }
    upper = {
        "./models/1/model.py": b"new",
        "models/1/.wh.deleted": b"",
        "models/1/.wh.deleted-folder": b"",
        "models/1/opaque/-early": b"kept",
        "models/1/opaque/.wh..wh..opq": b"",
        "/models/1/becomes-file": b"file",
        "models/1/becomes-folder/a": b"a",
        "models/1/first": b"replaced",
        "models/1/was-link": b"plain",
        "models/1/relative": Link("hard"),
        "models/1/absolute": Link("/models/1/opaque"),
    }
    remote.crane_append("1", BASE, {"models/2/model.py": b"gone"}, {".wh.models": b""}, lower, upper, flags=flags)
    pod.serve(remote.models(pod))
    assert pod.files() == below(
        "1",
        {
            "model.py": b"new",
            "opaque/-early": b"kept",
            "becomes-file": b"file",
            "becomes-folder/a": b"a",
            "first": b"replaced",
            "hard": b"linked",
            "was-link": b"plain",
            "relative": b"linked",
            "absolute/-early": b"kept",
        },
    )


def push_image(remote, layers):
    """crane would compress a layer with gzip, so oras pushes these as they are. Like olot, it gives them titles."""
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": digests(*layers.values())}}
    arguments = (*layers, "--config=config:application/vnd.oci.image.config.v1+json")
    return remote.oras_push("1", layers | {"config": json.dumps(config)}, *arguments)


def test_layers_may_be_plain_or_compressed_and_have_titles(pod, remote):
    packed = tar(BASE | {"models/1/weights": noise(50_000)})
    layers = {
        "plain-without-end": tar({"models/labels.txt": b"cat"})[:1024],
        "gzip": gzip.compress(tar({"models/1/model.py": b"code"})),
        "zstd-in-frames": zstandard.compress(packed[:9000]) + zstandard.compress(packed[9000:]),
        "nothing": gzip.compress(bytes(1024)),
    }
    push_image(remote, layers)
    pod.serve(remote.models(pod))
    assert pod.files() == {"labels.txt": b"cat", "1/model.py": b"code", "1/weights": noise(50_000)}


@pytest.mark.parametrize(("machine", "expected"), [("x86_64", b"amd64"), ("aarch64", b"arm64"), ("s390x", b"arm64")])
def test_an_index_gives_the_nodes_platform_and_never_an_attestation(pod, remote, monkeypatch, machine, expected):
    def entry(tag, system):
        remote.crane_append(tag, {"models/1/model.py": tag.encode()}, flags=["--oci-empty-base"])
        descriptor = json.loads(remote.registry.oras("manifest", "fetch", "--descriptor", f"{remote.name}:{tag}"))
        return descriptor | {"platform": {"os": system, "architecture": tag}}

    entries = [entry("unknown", "unknown"), entry("arm64", "linux"), entry("amd64", "linux")]
    index = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": entries}
    digest = remote.push_manifest("1", index)
    monkeypatch.setattr("platform.machine", lambda: machine)
    served = pod.serve(remote.models(pod))
    assert (pod.files(), served.models[0].artifact_spec.source.commit) == ({"1/model.py": expected}, digest)


def test_a_docker_manifest_list_is_read(pod, remote):
    remote.crane_append("image", below("models", FILES))
    flags = ("--docker-empty-base", f"--manifest={remote.name}:image", f"--tag={remote.name}:1")
    remote.registry.crane("index", "append", *flags)
    pod.serve(remote.models(pod))
    assert pod.files() == FILES


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (BASE, "is an image with nothing in /models"),
        ({"models/../../etc/cron": b"x"}, "leads out of the folder"),
        ({"models/1/key": Link("/etc/passwd")}, "the link models/1/key leads out of the folder"),
        ({"models/1/key": Link("../../../secrets")}, "leads out of the folder"),
        ({"models/1/loop": Link("loop")}, "is broken or leads back to itself"),
        ({"models/1/pipe": Link("", tarfile.FIFOTYPE)}, "is not a file, folder or link"),
        ({"models/1/a\x1b[2J": b"x"}, "unprintable"),
        (tar({"models/1/weights": noise(5000)})[:3000], "is not a complete tar"),
        (zstandard.compress(tar(FILES))[:4] + noise(100), "is not a complete tar"),
    ],
    ids=range(9),
)
def test_an_image_that_cannot_be_used_is_refused(pod, remote, layer, words):
    push_image(remote, {"layer": tar(layer) if isinstance(layer, dict) else layer})
    failure = pod.first_failure(remote.models(pod))
    assert (failure.reason, failure.permanent, words in failure.message) == ("SourceUnreadable", True, True), failure


@pytest.mark.parametrize("name", ["bomb", "models/bomb"])
def test_a_layer_that_expands_too_much_is_refused_before_it_is_read(pod, remote, name):
    (header := tarfile.TarInfo(name)).size = 2**32
    push_image(remote, {"layer": gzip.compress(header.tobuf())})
    assert pod.first_failure(remote.models(pod)).reason == "SourceTooLarge"


@pytest.mark.parametrize(("count", "words"), [(400, "in all its layers together"), (501, "more than 500 layers")])
def test_layers_cannot_multiply_past_the_limits(pod, remote, count, words):
    remote.crane_append("once", {f"models/1/{number}/": b"" for number in range(300)}, flags=["--oci-empty-base"])
    manifest = remote.manifest("once")
    remote.push_manifest("1", manifest | {"layers": manifest["layers"] * count})
    assert words in pod.first_failure(remote.models(pod)).message


def test_layers_that_do_not_fit_are_refused_and_leave_nothing(new_pod, remote):
    remote.crane_append("1", {"models/1/weights": bytes(2**22)})
    pod = new_pod(storage_bytes=2**20)
    assert pod.first_failure(remote.models(pod)).reason == "NoSpace"
    assert (layer_bytes(pod), (pod.volumes.data / "layers/staging").exists()) == (0, False)


@pytest.mark.parametrize(
    ("title", "words"),
    [
        ("../escape", "leads out of the folder. Push it again"),
        ("/etc/passwd", "leads out of the folder. Push it again"),
        (".", "leads out of the folder"),
        ("1/a\nb", "unprintable"),
        ("x" * 300, "too long"),
        (None, "none of its layers has a file's name"),
    ],
    ids=range(6),
)
def test_a_hostile_or_missing_title_is_refused(pod, remote, title, words):
    remote.oras_push("good", {"file": b"data"})
    manifest = remote.manifest("good")
    manifest["layers"][0]["annotations"] = {"org.opencontainers.image.title": title} if title else {}
    remote.push_manifest("1", manifest)
    failure = pod.first_failure(remote.models(pod))
    assert (failure.reason, words in failure.message) == ("SourceUnreadable", True), failure


@pytest.mark.parametrize("damaged", ["file", "layer", "manifest"])
def test_bytes_that_differ_from_their_digest_are_refused(pod, remote, damaged):
    files = {"1/model.py": b"", "1/weights": remote.name.encode()}  # The registry shares equal blobs between tests.
    digest = remote.crane_append("1", below("models", files)) if damaged == "layer" else remote.oras_push("1", files)
    blob = remote.registry.blob_file(digest if damaged == "manifest" else remote.manifest("1")["layers"][-1]["digest"])
    data = blob.read_bytes()
    blob.write_bytes(data.replace(b"weights", b"altered") if damaged == "manifest" else data[:-1] + b"!")
    assert pod.first_failure(remote.models(pod, f"@{digest}")).reason == "WrongChecksum"


def test_a_missing_tag_is_not_found(pod, remote):
    failure = pod.first_failure(remote.models(pod))
    assert failure.message == f"{remote.uri}:1 does not exist (404 MANIFEST_UNKNOWN). Fix the URI, or upload it."


@pytest.mark.parametrize("as_image", [False, True])
def test_a_broken_download_resumes(pod, remote, monkeypatch, as_image):
    monkeypatch.setattr(journal, "PIECE_SIZE", 2**16)
    files = {"1/model.py": b"", "1/weights": noise(size := 2**23)}
    remote.crane_append("1", below("models", files)) if as_image else remote.oras_push("1", files)
    remote.wire.hold_after(size * 3 // 4)
    models = remote.models(pod)
    pod.request_listing(models) if as_image else pod.publish(pod.resolve(models))
    pod.until(lambda _: remote.wire.sent >= remote.wire.allowance)
    remote.wire.die()
    pod.until(lambda status: status.failures or pod.agent.fetcher.listing_result)
    remote.wire.revive()
    pod.serve(models) if as_image else pod.start_triton()
    assert (pod.files(), remote.wire.sent < size * 1.5) == (files, True)


def test_a_pod_with_a_warm_cache_lists_and_serves_an_image_without_its_layers(new_pod, remote, tmp_path):
    remote.crane_append("1", BASE, below("models", FILES))
    (first := new_pod(cache=tmp_path)).serve(remote.models(first))
    eventually(lambda: len(list(tmp_path.glob("*/*.list"))) == 4, "two layers and two artifacts", every=0.02)
    assert remote.downloads()
    (second := new_pod(cache=tmp_path)).serve(remote.models(second))
    assert (second.files(), remote.downloads()) == (FILES, [])
