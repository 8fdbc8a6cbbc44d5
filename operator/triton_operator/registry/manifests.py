"""Read and write manifests and indexes, in OCI's and Docker's media types."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

from triton_operator.registry import RegistryError

MAX_SIZE = 4 * 2**20  # of a manifest. Registries refuse larger ones.
MAX_IMAGE_LAYERS = 500  # Linux stacks no more for a container.

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
ACCEPTED_TYPES = (
    MANIFEST_TYPE,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
ARTIFACT_TYPE = "application/vnd.triton-operator.model.v1"
EMPTY_CONFIG = b"{}"

_IMAGE_CONFIG_TYPES = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_TITLE = "org.opencontainers.image.title"
_UNPACK = "io.deis.oras.content.unpack"


class LayerKind(StrEnum):
    """What a layer's bytes are."""

    FILE = "file"  # one file of an artifact
    FOLDER = "folder"  # a tar of one of an artifact's folders
    IMAGE = "image"  # a tar of changes to an image's root file system


class Layer(NamedTuple):
    """A blob, with what its manifest says about it."""

    digest: str
    size: int
    kind: LayerKind = LayerKind.FILE
    title: str = ""  # the path of the file or the folder


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        cause = "the registry's answer is not an OCI or a Docker schema 2 manifest"
        raise RegistryError(f"{cause}. Check the registry's address, or push it again") from None


def _blob(descriptor: Any) -> Layer:
    digest, size = descriptor["digest"], descriptor["size"]
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        raise RegistryError("its manifest has a digest that is not a SHA-256. Push it again with SHA-256 digests")
    if type(size) is not int or not 0 <= size < 2**63:
        raise ValueError
    return Layer(digest, size)


def choose_manifest(data: bytes, architecture: str) -> str | None:
    """If this is an index, return the digest of the entry for the architecture, or else of the first that has files."""
    with _malformed():
        if (entries := json.loads(data).get("manifests")) is None:
            return None
        platforms = {_blob(entry).digest: entry.get("platform") or {} for entry in entries}
        # Attestations have the platform unknown/unknown.
        usable = [digest for digest, platform in platforms.items() if platform.get("os", "linux") == "linux"]
        if not usable:
            raise RegistryError("its index has no manifest for Linux. Name an artifact or an image with a model")
        return min(usable, key=lambda digest: platforms[digest].get("architecture") != architecture)


def config_to_check(data: bytes) -> Layer | None:
    """Some tools give an image's layers titles, and some an artifact an image's config. Only that config tells them."""
    with _malformed():
        manifest = json.loads(data)
        titled = any(_TITLE in (layer.get("annotations") or {}) for layer in manifest["layers"])
        return _blob(manifest["config"]) if titled and _has_image_config(manifest) else None


def _has_image_config(manifest: Any) -> bool:
    return manifest["config"].get("mediaType") in _IMAGE_CONFIG_TYPES


def layers_of(data: bytes, config: bytes | None) -> tuple[Layer, ...]:
    """The layers that have files, lowest first. `config` is the blob that `config_to_check` asked for."""
    with _malformed():
        manifest = json.loads(data)
        if _has_image_config(manifest) and (config is None or b'"sha256:' in config.partition(b'"diff_ids"')[2]):
            if len(manifest["layers"]) > MAX_IMAGE_LAYERS:
                raise RegistryError(f"it is an image with more than {MAX_IMAGE_LAYERS} layers. Build it with fewer")
            return tuple(_blob(layer)._replace(kind=LayerKind.IMAGE) for layer in manifest["layers"])
        layers = []
        for layer in manifest["layers"]:
            annotations = layer.get("annotations") or {}
            if title := annotations.get(_TITLE, "").removesuffix("/"):
                kind = LayerKind.FOLDER if annotations.get(_UNPACK) == "true" else LayerKind.FILE
                layers.append(_blob(layer)._replace(kind=kind, title=title))
    if not layers:
        cause = f"it is not an image, and none of its layers has a file's name in {_TITLE}"
        raise RegistryError(f"{cause}. Push the model's folder with tritonctl push or oras push")
    return tuple(layers)


def artifact_manifest(layers: Iterable[Layer]) -> bytes:
    """A manifest as oras writes one, but without a date, so that the same layers give the same digest."""

    def describe(layer: Layer) -> dict[str, Any]:
        is_folder = layer.kind is LayerKind.FOLDER
        return {
            "mediaType": "application/vnd.oci.image.layer.v1.tar" + ("+gzip" if is_folder else ""),
            "digest": layer.digest,
            "size": layer.size,
            "annotations": {_TITLE: layer.title} | ({_UNPACK: "true"} if is_folder else {}),
        }

    config = {"digest": digest_of(EMPTY_CONFIG), "size": len(EMPTY_CONFIG)}
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "artifactType": ARTIFACT_TYPE,
        "config": {"mediaType": "application/vnd.oci.empty.v1+json", **config},
        "layers": [describe(layer) for layer in layers],
    }
    return json.dumps(manifest, separators=(",", ":")).encode()
