"""`spec.models`: where a model's files come from, its config, and what it must answer."""

from typing import Annotated

from pydantic import Field

from triton_operator.api import uris
from triton_operator.api.base import Json, SpecRecord, rule
from triton_operator.api.checks import Check

MODEL_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"
MAX_MODELS = 64
MAX_INLINE_BYTES = 256 * 1024
PLAIN_HTTP_RULE = "a file from http:// can be changed in transit; give its sha256, or use https://"

UriText = Annotated[str, Field(pattern=uris.PATTERN, max_length=4096)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$", max_length=64)]


class SecretRef(SpecRecord):
    """A reference to the Secret with a store's credentials."""

    name: str = Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)
    """A Secret in the resource's namespace. Only the pods' agents read it."""


class Source(SpecRecord):
    """Where a model's folder comes from."""

    model_config = rule("has(self.sha256) || !self.uri.startsWith('http://')", PLAIN_HTTP_RULE)

    uri: UriText
    """A Triton model folder (version folders, labels, warmup/), or a .tar, .tar.gz, .tgz or .zip of one:
    `s3://`, `gs://`, `az://`, `hf://ORG/REPO@REVISION/PATH`, `pvc://NAME/PATH`, `https://` or `http://`.
    Or an artifact or a model image in a registry: `oci://REGISTRY/REPO:TAG` or `oci://REGISTRY/REPO@sha256:DIGEST`."""
    secret_ref: SecretRef | None = None
    """The store's credentials, endpoint and CA. Without it, the pod's own cloud identity is used."""
    sha256: Sha256 | None = None
    """The archive's checksum."""


class File(SpecRecord):
    """One file or folder of a model, given inline or by URI."""

    model_config = rule("has(self.uri) != has(self.inline)", "give exactly one of uri and inline")

    uri: UriText | None = None
    """A file or a folder, in any of the source's schemes. It is taken as it is, never unpacked."""
    secret_ref: SecretRef | None = None
    """The credentials, endpoint and CA for `uri`. Those of the source are not used."""
    sha256: Sha256 | None = None
    """The checksum of the file at `uri`."""
    inline: str | None = Field(None, max_length=MAX_INLINE_BYTES)
    """The file's text. A resource may have at most 256 KiB of inline text in all."""


class ModelSpec(SpecRecord):
    """One model: its files, its config and its checks."""

    model_config = rule(
        "!has(self.version) || !has(self.config) || !has(self.config.version_policy)",
        "version is short for config.version_policy; give only one of them",
    )

    source: Source | None = None
    """Where the model's folder comes from."""
    files: dict[str, File] = Field(default_factory=dict, max_length=256)
    """Files by their path in the model's folder, such as `1/model.py`: over the source, or without one."""
    version: int | None = Field(None, ge=0)
    """The one version to serve: short for `config.version_policy.specific.versions`."""
    config_pbtxt: str | None = Field(None, max_length=MAX_INLINE_BYTES)
    """The base config as text, which replaces the source's own config.pbtxt. `""` starts from nothing."""
    config: Json = Field(default_factory=dict)
    """Triton's ModelConfig in its own snake_case, merged into the base config. Messages and maps merge,
    lists and scalars replace, and one member of a oneof replaces the other."""
    config_unset: list[str] = Field(default_factory=list, max_length=64)
    """Fields to take out of the base config, as dotted paths such as `dynamic_batching`."""
    calls: list[Annotated[str, Field(pattern=MODEL_NAME, max_length=128)]] = Field(
        default_factory=list, max_length=MAX_MODELS
    )
    """Other models of this resource that this one calls through BLS, or whose files it reads. List those that the
    operator cannot find in the code, as when a name is computed. They are loaded first, and cannot be removed."""
    checks: list[Check] = Field(default_factory=list, max_length=32)
    """Requests that a candidate must answer correctly before it takes traffic, and again during holds."""

    def references(self) -> list[Source | File]:
        """The source and the files that have a URI."""
        return [each for each in (self.source, *self.files.values()) if each and each.uri]

    def uris(self) -> list[str]:
        return [each.uri for each in self.references() if each.uri]
