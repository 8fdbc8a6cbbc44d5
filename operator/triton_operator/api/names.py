"""Every name that outlives a release: labels, annotations, ports and paths."""

import zlib

GROUP = "triton-operator.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "InferenceModel"
PLURAL = "inferencemodels"
PROFILE_KIND = "InferenceProfile"
PROFILE_PLURAL = "inferenceprofiles"
MANAGER = "triton-operator"

# Labels.
NAME = f"{GROUP}/name"  # on everything that a resource owns
OWNER = f"{GROUP}/owner"  # on pods: the resource's uid, to tell them from those of a deleted one of the same name
TEMPLATE = f"{GROUP}/template"  # on pods: the pod template that they were made from
REVISION = f"{GROUP}/revision"  # on pods: what Triton serves; also an annotation of a profile's Job: what it measures
ACTIVATOR = f"{GROUP}/activator"  # on the activator's objects: its name; on its EndpointSlices: the resource's port
DIVERTED = f"{GROUP}/diverted"  # in a Service's selector, and on no pod, while the resource falls asleep
SHADOW = f"{GROUP}/shadow"  # on the pod of a shadow proxy, which otherwise has a server pod's labels
MANAGED_BY = "app.kubernetes.io/managed-by"
PROFILE_PREFIX = "profile."  # starts a profile's NAME, so that no InferenceModel's Service can select its pod

# Velero's labels.
RESTORE_NAME = "velero.io/restore-name"
EXCLUDE_FROM_BACKUP = "velero.io/exclude-from-backup"

# Annotations that users set on a resource. Each names a revision, and acts once for each new value.
PROMOTE = f"{GROUP}/promote"
PROMOTE_FULL = f"{GROUP}/promote-full"
RETRY = f"{GROUP}/retry"
REFRESH = f"{GROUP}/refresh"  # This one names no revision: any new value acts.

# The annotation in `server.podTemplate` by which `tritonctl rollout restart` asks for new pods.
RESTARTED_AT = f"{GROUP}/restarted-at"

# Annotations that the operator sets on what it owns.
APPLIED = f"{GROUP}/applied"  # a digest of what was applied, so that a dropped field is noticed
ADOPTION = f"{GROUP}/adoption"  # on a user's Service, which it does not own: how to give it back
ASSIGNMENT = f"{GROUP}/assignment"  # on pods: what the agent should lay out
KEY_ID = f"{GROUP}/key-id"  # on pods: a digest of the control key, so that a new key brings new pods
SECRET_ID = f"{GROUP}/secret-id"  # on the ConfigMap: a digest of what was written to the Secret
OUTCOME = f"{GROUP}/outcome"  # on ControllerRevisions: Progressing, Succeeded, Failed or Superseded
CAUSE = f"{GROUP}/cause"  # on ControllerRevisions: why it failed
REASON = f"{GROUP}/reason"  # on ControllerRevisions: the same, in one word
LOGS = f"{GROUP}/logs"  # on the ControllerRevision of the last failed rollout: the ends of one pod's logs
SUCCEEDED_AS = f"{GROUP}/succeeded-as"  # on ControllerRevisions that were rolled out again: their number when good
ATTEMPT = f"{GROUP}/attempt"  # on the Job of a shadow proxy: the rollout that started it
SPEC_ID = f"{GROUP}/spec-id"  # on a profile's ConfigMap: a digest of the spec that it is for

# The one Secret that the operator reads in a namespace, and the type of all that it writes.
SEED = "triton-operator-seed"
SECRET_TYPE = f"{GROUP}/key"

# Ends the name of a ControllerRevision's copy, which exists only while the original is being replaced.
BACKUP = "-backup"

# A readiness gate whose condition is never set.
NEVER_READY = f"{GROUP}/serving"

# The key in a model config's `parameters` by which a server says which files it has loaded.
MARKER = f"{GROUP}/marker"
ON_TRIAL = "-trial"  # the suffix of the marker of a model that was loaded without its warm-up
RELOADED = "-reloaded"  # the suffix of the marker of a model that was reloaded, to take away instances safely
REDIRECT_SCRIPT = "triton_operator_redirect.py"  # from which a hidden BLS model starts

HTTP_PORT = 8000
GRPC_PORT = 8001
METRICS_PORT = 8002
AGENT_PORT = 8010

TRITON = "triton"
AGENT = "agent"
PROFILER = "profiler"
CONTROL_HEADER = "operator-key"  # lower case: over gRPC an upper-case name never matches
MEMORY_LIMIT_VARIABLE = "MEMORY_LIMIT"  # of the agent's container, in bytes
PING_GAP_MS = 2500  # the least that Triton is told to allow between two pings; the operator leaves twice that

# Folders in the agent's container. Triton sees START and PVCS too, and DATA's two subfolders at its root.
DATA = "/data"
MODELS = "models"
STORE = "model-store"
MANIFEST = "/etc/triton-operator"
PVCS = "/claims"
SECRETS = "/secrets"
CACHE = "/cache-claim"
START = "/run/triton-operator"

# The only folder that is written on the PVC at CACHE. Every agent skips such a name in a pvc:// source.
CACHE_FOLDER = "._triton-operator-cache"

# Suffixes of files in START, after the boot id of a run of Triton.
PROCESSES = ".processes"
END = ".end"  # the agent asks for Triton to be killed
KILLED = ".killed"  # and the script has done so


def config_map(name: str) -> str:
    return f"{name}-config"


def control_secret(name: str) -> str:
    return f"{name}-control"


def activator(name: str) -> str:
    """The ConfigMap with a sleeping resource's answers. An EndpointSlice has its Service's name, and its family."""
    return f"{name}-activator"


def shadow_job(name: str) -> str:
    """A Job's name is also the value of a label, and so has at most 63 characters."""
    return f"{name}-shadow" if len(name) <= 56 else f"{name[:47]}-{zlib.crc32(name.encode()):08x}-shadow"


def controller_revision(name: str, revision: str) -> str:
    return f"{name}-{revision}"


def profile_job(profile: str) -> str:
    """Also the name of its ConfigMap."""
    return f"{profile}-profile"


def profile_label(profile: str) -> str:
    """The value of the NAME label on what a profile owns."""
    return PROFILE_PREFIX + profile


def names_revision(request: str, revision: str) -> bool:
    """Whether a promote or retry value, `REVISION` or `REVISION@ANYTHING`, is about this revision."""
    return request.partition("@")[0] == revision
