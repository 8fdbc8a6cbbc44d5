"""`spec.server`: the pods that run Triton."""

from typing import Annotated, Literal

from pydantic import Field

from triton_operator.api.base import Anything, Duration, Opaque, Size, SpecRecord


class Resources(SpecRecord):
    """The resources of Triton's container."""

    limits: dict[str, Anything] = Field(default_factory=dict)
    """The most that Triton's container may use. GPUs and MIG slices go here."""
    requests: dict[str, Anything] = Field(default_factory=dict)
    """What is reserved for Triton's container."""
    claims: list[Opaque] = Field(default_factory=list)
    """Dynamic resource claims, declared in `podTemplate.spec.resourceClaims`."""


class EnvVar(SpecRecord):
    name: str = Field(min_length=1)
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: Opaque | None = None
    """Where to take its value from, as in any container."""


class Logging(SpecRecord):
    """Triton's log settings."""

    log_verbose_level: int | None = Field(None, alias="log_verbose_level", ge=0, le=1000)
    """How much verbose logging there is; 0 is none."""
    log_info: bool | None = Field(None, alias="log_info")
    """Whether to log information."""
    log_warning: bool | None = Field(None, alias="log_warning")
    """Whether to log warnings."""
    log_error: bool | None = Field(None, alias="log_error")
    """Whether to log errors. Without them, the cause of some failed loads cannot be reported."""
    log_format: Literal["default", "ISO8601"] | None = Field(None, alias="log_format")
    """The format of a line's time."""


class Tracing(SpecRecord):
    """Triton's trace settings."""

    trace_level: list[Literal["OFF", "TIMESTAMPS", "TENSORS"]] | None = Field(None, alias="trace_level", min_length=1)
    """What to trace. Say where traces go with `--trace-config` in `args`."""
    trace_rate: int | None = Field(None, alias="trace_rate", ge=1)
    """Trace one request in this many."""
    log_frequency: int | None = Field(None, alias="log_frequency", ge=0)
    """Write a trace file after this many traces; 0 writes one file, at exit."""


class Watchdog(SpecRecord):
    """When a pod restarts its own Triton. `0s` turns a limit off."""

    unresponsive_after: Duration = "2m"
    """How long Triton may answer no health call. The time until it first answers does not count."""
    stuck_after: Duration | None = None
    """How long requests may wait for a model that finishes none. Set it above your longest request. Without it,
    there is only a warning, after 10 minutes. A decoupled model only ever gets the warning."""


LIVE_SETTINGS = ("logging", "tracing", "watchdog")  # These fields of `spec.server` belong to no revision.


class ServerSpec(SpecRecord):
    """The pods that run Triton."""

    image: str = Field(min_length=1)
    """Triton's image, with `tritonserver`, `sh` and `sleep` on its PATH. It has no default, so that upgrading the
    operator never changes Triton."""
    resources: Resources = Resources()
    """Resources of Triton's container, as in any pod."""
    shm_size: Size = "1Gi"
    """The size of /dev/shm, through which the Python backend passes tensors."""
    storage_size: Size | None = None
    """The most disk that a pod's model files may take. Leave room for two revisions."""
    cache_claim: str | None = Field(None, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)
    """A PVC that keeps fetched files across pods. For pods on several nodes it must be ReadWriteMany."""
    cache_size: Size | None = None
    """The most that the cache may take of that PVC. Without it, the file system's free space is the bound."""
    writable_paths: list[Annotated[str, Field(max_length=1024)]] = Field(default_factory=list, max_length=16)
    """Folders of the image in which a backend must write, besides /tmp and its home. Each starts empty."""
    args: list[str] = Field(default_factory=list, max_length=128)
    """More flags for Triton. Those that would take control from the operator are refused."""
    env: list[EnvVar] = Field(default_factory=list)
    """Environment variables of Triton's container."""
    pod_template: Opaque = Field(default_factory=dict)
    """Fields to merge into the pod template (`metadata` and `spec`), such as a service account or tolerations.
    Containers, volumes, env, imagePullSecrets, volumeMounts and ports merge by their keys. Other lists are replaced,
    and `$patch` is not supported. The containers are named `triton` and `agent`."""
    logging: Logging = Logging()
    """Triton's log settings, changed in the running servers."""
    tracing: Tracing = Tracing()
    """Triton's trace settings, changed in the running servers."""
    watchdog: Watchdog = Watchdog()
    """When a pod restarts a Triton that hangs, changed in the running pods."""
