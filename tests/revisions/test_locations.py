from dataclasses import replace

import pytest
from pydantic import ValidationError

from tests.revisions.building import resource
from triton_operator.api import uris
from triton_operator.api.models import Source
from triton_operator.protocol.contents import Listing
from triton_operator.protocol.locations import location_of
from triton_operator.revisions.validation import level_error
from triton_operator.workloads.defaults import PodDefaults
from triton_operator.workloads.template import build

DIGEST = f"sha256:{'0' * 64}"


@pytest.mark.parametrize(
    ("text", "fields", "shown", "is_archive"),
    [
        ("s3://b", ("b", "", "", ""), "s3://b", False),
        ("gs://b/a?b#c/", ("b", "a?b#c", "", ""), "gs://b/a?b#c", False),
        ("az://c/m.TAR.GZ", ("c", "m.TAR.GZ", "", ""), "az://c/m.TAR.GZ", True),
        ("pvc://c/1/model.pt", ("c", "1/model.pt", "", ""), "pvc://c/1/model.pt", False),
        ("hf://o/r", ("o/r", "", "", ""), "hf://o/r", False),
        ("hf://o/r@v1.0/a@b/", ("o/r", "a@b", "v1.0", ""), "hf://o/r@v1.0/a@b", False),
        ("hf://o/r@refs/pr/1/a", ("o/r", "a", "refs/pr/1", ""), "hf://o/r@refs/pr/1/a", False),
        (
            "oci://m",
            ("docker.io/library/m", "", "latest", ""),
            "oci://docker.io/library/m:latest",
            False,
        ),
        ("oci://ranker:7", ("docker.io/library/ranker", "", "7", ""), "oci://docker.io/library/ranker:7", False),
        ("oci://o/m:7/a:b", ("docker.io/o/m", "a:b", "7", ""), "oci://docker.io/o/m:7/a:b", False),
        ("oci://index.docker.io/m:7", ("docker.io/library/m", "", "7", ""), "oci://docker.io/library/m:7", False),
        ("oci://localhost/m", ("localhost/m", "", "latest", ""), "oci://localhost/m:latest", False),
        ("oci://Host:5000/a/m.tgz:v1", ("host:5000/a/m.tgz", "", "v1", ""), "oci://host:5000/a/m.tgz:v1", False),
        ("oci://[::1]:5000/m:7/m.tgz", ("[::1]:5000/m", "m.tgz", "7", ""), "oci://[::1]:5000/m:7/m.tgz", True),
        (f"oci://r.io/m@{DIGEST}/a/", ("r.io/m", "a", DIGEST, ""), f"oci://r.io/m@{DIGEST}/a", False),
        (f"oci://r.io/m:7@{DIGEST}", ("r.io/m", "", f"7@{DIGEST}", ""), f"oci://r.io/m:7@{DIGEST}", False),
        ("https://h:1/a%20b.zip?sig=x/y?z", ("h:1", "a%20b.zip", "", "sig=x/y?z"), "https://h:1/a%20b.zip", True),
        ("https://h?id=1", ("h", "", "", "id=1"), "https://h", True),
        ("https://h/download", ("h", "download", "", ""), "https://h/download", True),
        ("https://h/model.onnx", ("h", "model.onnx", "", ""), "https://h/model.onnx", False),
    ],
)
def test_uris(text, fields, shown, is_archive):
    uri = uris.parse(Source(uri=text).uri)
    assert ((uri.top, uri.path, uri.revision, uri.query), str(uri), uri.is_archive) == (fields, shown, is_archive)
    assert uris.parse(shown) == replace(uri, query="")


@pytest.mark.parametrize(
    "name",
    ["", "r.io/M", "r.io:5000/M", "r.io:5000/../m", "me:pw@r.io/m", "r.io/m@sha256:0", "r.io/m:", "r.io/m?a"],
)
def test_what_is_no_name_in_a_registry_is_refused(name):
    with pytest.raises(ValidationError):
        Source(uri=f"oci://{name}")


@pytest.mark.parametrize(
    ("uri", "paths", "words"),
    [
        ("s3://b/r", ["a/1/x", "m/config.pbtxt"], "Use s3://b/r/m."),
        ("s3://b", [f"{name}/1/x" for name in "abcde"], "Use s3://b/a or s3://b/b or s3://b/c, or one of 2 more."),
        ("s3://b/m/3", ["model.onnx"], "Use s3://b/m, with version: 3."),
        ("s3://b/m/3/model.onnx", [""], "Use s3://b/m, or name it under files, such as 1/model.onnx."),
        ("s3://b/m/config.pbtxt", [""], "Use s3://b/m, or"),
        ("https://h/1/model.onnx", [""], "or an archive. Name it under files"),
        ("s3://b/all.tar", ["models/m/1/x"], "but has one in models/m/. Archive only that folder."),
        ("s3://b/ensemble", ["config.pbtxt"], None),
        ("s3://b/2024", ["config.pbtxt"], None),
    ],
)
def test_the_right_level_is_named(uri, paths, words):
    listing = Listing(entries={path: {"size": 1, "stamp": ""} for path in paths})
    message = level_error("m", location_of(Source(uri=uri)), listing, has_versions=False)
    assert words in message if words else message is None


def test_only_the_agent_mounts_a_secret_and_triton_too_mounts_a_pvc():
    files = {"1/weights": {"uri": "pvc://data/w"}}
    spec = resource({"m": {"source": {"uri": "s3://b/m", "secretRef": {"name": "keys"}}, "files": files}}).spec
    pod = build("web", spec, PodDefaults("agent"), [], "").body["spec"]
    agent, triton = (
        {mount["mountPath"] for mount in pod[kind][0]["volumeMounts"]} for kind in ("initContainers", "containers")
    )
    assert {"/secrets/keys", "/claims/data", "/etc/triton-operator"} <= agent
    assert {"/secrets/keys", "/claims/data", "/etc/triton-operator"} & triton == {"/claims/data"}
