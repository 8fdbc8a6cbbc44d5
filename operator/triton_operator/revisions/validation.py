"""Validate the parts of a spec that are outside its model configs.

The API server refuses some of these too, but `tritonctl` has no API server to ask.
"""

import re
from collections.abc import Collection, Iterator, Mapping

from triton_operator.api import names, uris
from triton_operator.api.base import Json, pod_count, seconds
from triton_operator.api.checks import K_RULE
from triton_operator.api.models import MAX_INLINE_BYTES, MODEL_NAME, PLAIN_HTTP_RULE, File, ModelSpec, Source
from triton_operator.api.resource import HEADLESS_RULE, MODEL_NAME_RULE, Spec
from triton_operator.api.shadow import THRESHOLD_RULE
from triton_operator.api.uris import Uri
from triton_operator.modelconfig import FieldPath, Finding, ModelConfig, Severity
from triton_operator.protocol.contents import CONFIG, Listing
from triton_operator.protocol.locations import SourceLocation
from triton_operator.protocol.paths import MAX_NAME_BYTES, MAX_PATH_BYTES, is_too_long
from triton_operator.revisions.checks import check_errors
from triton_operator.revisions.service_rules import service_errors
from triton_operator.workloads import flags
from triton_operator.workloads.merge import is_list_of_objects
from triton_operator.workloads.start_script import POD_IP_VARIABLE
from triton_operator.workloads.template import OWN_FOLDERS, OWN_VOLUMES

_Error = tuple[str, FieldPath, str]  # the rule, a path into the spec, and the message

_OWN_FIELDS = {
    "command": "the operator sets the command",
    "args": "use server.args",
    "image": "use server.image",
    "readinessProbe": "the operator sets the readiness probe",
    "restartPolicy": "the operator sets it",
}
_OWN_VARIABLES = (flags.KEY_VARIABLE, POD_IP_VARIABLE)
_TOO_LONG = f"is too long: a name may have {MAX_NAME_BYTES} bytes, and a path {MAX_PATH_BYTES}; shorten it"
MAX_SUGGESTIONS = 3
_MODEL_BELOW = re.compile(r"(.+?)/(?:config\.pbtxt$|[0-9]+/)")


def spec_findings(spec: Spec) -> list[Finding]:
    """These name no model: their fields are paths into the spec."""
    errors = [*_size(spec), *_server(spec), *_pod_template(spec.server.pod_template), *_policy(spec)]
    errors += [*service_errors(spec.service), *_autoscaling(spec), *sleep_errors(spec), *_calls(spec), *_shadow(spec)]
    for name, model in spec.models.items():
        errors += [(rule, ("models", name, *path), f"{name}: {text}") for rule, path, text in _model(name, model)]
    return [Finding("", Severity.ERROR, rule, message, path) for rule, path, message in errors]


def max_pods(spec: Spec) -> int:
    return max(spec.replicas, (spec.autoscaling and spec.autoscaling.max_replicas) or 0)


def keeps_sequences(config: ModelConfig) -> bool:
    """Whether a client's requests must all reach one pod. An iterative sequence is a single request."""
    return config.HasField("sequence_batching") and not config.sequence_batching.iterative_sequence


def sequence_findings(spec: Spec, configs: Mapping[str, ModelConfig]) -> list[Finding]:
    """A headless Service is left alone, since its clients choose their pods themselves."""
    pods = max_pods(spec)
    if pods < 2 or spec.service.session_affinity != "None" or spec.service.headless:
        return []
    message = (
        f"it keeps each sequence on one pod, but the Service spreads a client's connections over up to {pods} pods, "
        "and the others refuse that sequence's requests. Set service.sessionAffinity to ClientIP, or send each "
        "sequence over one connection, such as a gRPC stream."
    )
    return [
        Finding(name, Severity.WARNING, "sequence-affinity", message, ("sequence_batching",))
        for name, config in configs.items()
        if keeps_sequences(config)
    ]


def _calls(spec: Spec) -> Iterator[_Error]:
    for name, model in spec.models.items():
        for index, callee in enumerate(model.calls):
            if callee not in spec.models:
                cause = f"{name}: calls has {callee!r}, which is not a model of this resource"
                fix = "A model can call only those on its own server. Add it to models, or remove it from calls"
                yield "calls", ("models", name, "calls", index), f"{cause}. {fix}."


def _is_inside(path: str) -> bool:
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def _model(name: str, model: ModelSpec) -> Iterator[_Error]:
    if not re.fullmatch(MODEL_NAME, name):
        yield "model-name", (), MODEL_NAME_RULE
    if model.version is not None and "version_policy" in model.config:
        yield ("version-twice", ("version",), "version is short for config.version_policy; give only one of them")
    for path, file in model.files.items():
        if not _is_inside(path):
            yield ("file-path", ("files", path), f"{path!r} is not a path inside the model; write it like 1/model.py")
        if is_too_long(path):
            yield "file-path", ("files", path), f"{path[:60]!r}... {_TOO_LONG}"
        if path.startswith(f"{CONFIG}/"):
            yield "file-path", ("files", path), f"{path!r} is inside {CONFIG}, which must be a file; rename it"
        if (file.uri is None) == (file.inline is None):
            yield "file-origin", ("files", path), f"file {path!r} needs exactly one of uri and inline"
        if any(other.startswith(f"{path}/") for other in model.files) and file.inline is not None:
            yield "file-path", ("files", path), f"{path!r} is both a file and a folder; rename one of them"
        yield from _reference(file, "files", path)
    if model.source:
        yield from _reference(model.source, "source")
    for index, check in enumerate(model.checks):
        for message in check_errors(check):
            yield "check-data", ("checks", index), f'check "{check.name}": {message}'


def _reference(written: Source | File, *at: str) -> Iterator[_Error]:
    if written.uri is None:
        if written.secret_ref or written.sha256:
            yield "file-origin", at, "secretRef and sha256 go with a uri; remove them"
        return
    uri = uris.parse(written.uri)
    if uri.path and not uri.is_url and not _is_inside(uri.path):
        yield ("uri-path", (*at, "uri"), f"{uri} has an empty, '.' or '..' segment; write the path without one")
    if uri.scheme == "pvc" and is_too_long(uri.path):
        yield "uri-path", (*at, "uri"), f"{str(uri)[:60]}... {_TOO_LONG}"
    if uri.scheme == "http" and not written.sha256:
        yield "uri-plain-http", (*at, "uri"), f"{uri}: {PLAIN_HTTP_RULE}"
    if uri.is_oci and written.sha256:
        yield "uri-sha256", (*at, "sha256"), f"{uri} is verified by its digests; remove sha256, or pin it with @sha256:"
    if uri.scheme == "pvc" and written.secret_ref:
        yield "uri-secret", (*at, "secretRef"), f"{uri} is on a PVC, which needs no secretRef; remove it"


def _size(spec: Spec) -> Iterator[_Error]:
    texts = [file.inline or "" for model in spec.models.values() for file in model.files.values()]
    if (size := sum(len(text.encode()) for text in texts)) > MAX_INLINE_BYTES:
        message = f"the inline files have {size} bytes, and the limit is {MAX_INLINE_BYTES}; give some a uri"
        yield "inline-size", ("models",), message


def _server(spec: Spec) -> Iterator[_Error]:
    for index, message in flags.argument_errors(spec.server.args, spec.server.env):
        yield "server-flag", ("server", "args", index), f"server.args has {message}"
    if flags.exit_timeout(spec.server.args) > flags.MAX_EXIT_TIMEOUT:
        cause = f"--exit-timeout-secs is over {flags.MAX_EXIT_TIMEOUT}, which Triton cannot read"
        yield (
            "server-flag",
            ("server", "args"),
            f"server.args: {cause}; use the seconds that your longest request takes",
        )
    for index, variable in enumerate(spec.server.env):
        if variable.name in _OWN_VARIABLES:
            yield "server-env", ("server", "env", index), f"the operator reserves {variable.name}; use another name"
    if spec.server.cache_size and not spec.server.cache_claim:
        yield (
            "cache-size",
            ("server", "cacheSize"),
            "server.cacheSize has no cache; set server.cacheClaim, or remove it",
        )
    for index, path in enumerate(spec.server.writable_paths):
        if why := _not_writable(path):
            yield "writable-path", ("server", "writablePaths", index), f"server.writablePaths has {path!r}, {why}"


def _not_writable(path: str) -> str | None:
    if not (path.startswith("/") and _is_inside(path[1:])):
        return "which is not a plain absolute path; write it like /opt/tritonserver/cache"
    for own in OWN_FOLDERS:
        if f"{path}/".startswith(f"{own}/") or own.startswith(f"{path}/"):
            return f"but the operator mounts {own}; have the backend write elsewhere, such as in /tmp"
    return None


def _pod_template(template: Json) -> Iterator[_Error]:
    def error(message: str, *path: str | int) -> _Error:
        return "pod-template", ("server", "podTemplate", *path), f"server.podTemplate {message}"

    for field, value in template.items():
        if field not in ("metadata", "spec") or not isinstance(value, dict):
            yield error(f"may have only metadata and spec, each a mapping; correct or move {field!r}", field)
            return
    for kind in ("labels", "annotations"):
        keys = template.get("metadata", {}).get(kind, {})
        if not isinstance(keys, dict) or any(map(_is_own_key, keys)):
            yield error(f"must have its {kind} as a mapping, with no key in {names.GROUP}/", "metadata", kind)
    for field in ("containers", "initContainers", "volumes"):
        items = template.get("spec", {}).get(field, [])
        if not is_list_of_objects(items):
            yield error(f"needs a list of objects in spec.{field}", "spec", field)
            continue
        for index, item in enumerate(items):
            for message in _reserved(field, item):
                yield error(message, "spec", field, index)


def _is_own_key(key: str) -> bool:
    return key.startswith(f"{names.GROUP}/") and key != names.RESTARTED_AT


def _reserved(field: str, item: Json) -> Iterator[str]:
    name = item.get("name")
    if field == "volumes" and name in OWN_VOLUMES:
        yield f"changes the operator's volume {name}; give yours another name"
    if field != "volumes" and name in (names.TRITON, names.AGENT):
        for own in sorted(_OWN_FIELDS.keys() & item.keys()):
            hint = _OWN_FIELDS[own] if name == names.TRITON else "the operator sets it"
            yield f"sets {own} of container {name}; remove it ({hint})"
        yield from (f"{message} of container {name}; {fix}" for message, fix in _lost_in_merge(item))


def _lost_in_merge(container: Json) -> Iterator[tuple[str, str]]:
    """What would replace or remove a part of the container that the operator needs, such as the control key."""
    for field in ("env", "volumeMounts") if container["name"] == names.TRITON else ("volumeMounts",):
        if not is_list_of_objects(container.get(field, [])):
            yield f"replaces the {field}", "give a list of objects"
    for variable in container["env"] if is_list_of_objects(container.get("env")) else ():
        if variable.get("name") in _OWN_VARIABLES:
            yield f"sets the operator's variable {variable['name']}", "use another name"
    amounts = container.get("resources") or {}
    if not (isinstance(amounts, dict) and all(isinstance(amounts.get(k) or {}, dict) for k in ("limits", "requests"))):
        yield "has malformed resources", "give limits and requests as mappings"


def _policy(spec: Spec) -> Iterator[_Error]:
    rollout = spec.rollout
    if not pod_count(rollout.max_surge, 100) and not pod_count(rollout.max_unavailable, 100):
        yield ("rollout-pace", ("rollout",), "with maxSurge 0 no pod could be replaced; set maxUnavailable to 1")
    for field, value in (("loadTimeout", rollout.load_timeout), ("progressDeadline", rollout.progress_deadline)):
        if not seconds(value):
            yield ("rollout-time", ("rollout", field), f"rollout.{field} is 0, which no rollout can meet; raise it")


def _shadow(spec: Spec) -> Iterator[_Error]:
    def error(message: str, *path: str | int) -> _Error:
        return "shadow", ("rollout", "shadow", *path), f"rollout.shadow.{message}"

    if (policy := spec.rollout.shadow) is None:
        return
    fix = f"use one of: {', '.join(spec.models)}"
    for index, name in enumerate(policy.exclude):
        if name not in spec.models:
            yield error(f"exclude has {name!r}, which is not a model; {fix}", "exclude", index)
    for name, compare in policy.compare.items():
        causes = {
            f"which is not a model; {fix}": name not in spec.models,
            "which is also in exclude; remove it from one of them": name in policy.exclude,
            f"but {K_RULE}": (compare.k is None) == (compare.metric == "topK"),
            f"but {THRESHOLD_RULE}": compare.threshold is not None and compare.metric is None,
        }
        for cause in filter(causes.get, causes):
            yield error(f"compare has {name!r}, {cause}", "compare", name)


def _autoscaling(spec: Spec) -> Iterator[_Error]:
    def error(message: str, *path: str) -> _Error:
        return "autoscaling", ("autoscaling", *path), f"autoscaling{message}"

    if (policy := spec.autoscaler) is None:
        return
    if not (policy.max_instances or policy.max_replicas):
        yield error(" has no limit to scale up to; set maxInstances or maxReplicas, or scaleToZero")
    if not seconds(policy.target_queue_time):
        yield error(".targetQueueTime is 0, which no server can meet; raise it", "targetQueueTime")
    for name in policy.max_instances:
        if name not in spec.models:
            fix = f"use one of: {', '.join(spec.models)}"
            yield error(f".maxInstances has {name!r}, which is not a model; {fix}", "maxInstances", name)
        elif "ensemble_scheduling" in spec.models[name].config:
            cause = "an ensemble has no instances; name its members"
            yield error(f".maxInstances has {name}, but {cause}", "maxInstances", name)


def sleep_errors(spec: Spec) -> Iterator[_Error]:
    if (policy := spec.scale_to_zero) is None:
        return
    path = ("autoscaling", "scaleToZero")
    for field, value in (("idleAfter", policy.idle_after), ("wakeTimeout", policy.wake_timeout)):
        if seconds(value) < 1:
            yield "scale-to-zero", (*path, field), f"scaleToZero.{field} is under a second; raise it"
    if spec.service.headless:
        yield "scale-to-zero", path, HEADLESS_RULE
    if seconds(spec.rollout.drain) < 1:
        yield (
            "scale-to-zero",
            path,
            "scaleToZero moves clients to the activator within rollout.drain; give it 1s or more",
        )
    if groups := flags.restricted_reads(spec.server.args):
        cause = f"server.args puts {', '.join(groups)} behind a key, which the activator cannot check"
        yield "scale-to-zero", path, f"scaleToZero cannot be used while {cause}; restrict only inference"


def level_error(model: str, location: SourceLocation, listing: Listing, *, has_versions: bool) -> str | None:
    """Detect a URI above or below the model's folder. `has_versions` includes what the model's `files` add."""
    uri, paths = location.parsed, listing.entries.keys()
    if "" in paths:
        return _lone_file(uri)
    if has_versions:
        return None
    below = _models_below(model, paths)
    if below and location.unpack and uri.is_archive:
        return f"{uri} has no model in its root folder, but has one in {below[0]}/. Archive only that folder."
    if below and CONFIG not in paths:
        choices = " or ".join(str(uri.below(folder)) for folder in below[:MAX_SUGGESTIONS])
        more = f", or one of {len(below) - MAX_SUGGESTIONS} more" if len(below) > MAX_SUGGESTIONS else ""
        return f"{uri} is above the model's folder. Use {choices}{more}."
    if uri.name.isdecimal() and CONFIG not in paths:
        return f"{uri} is a version's folder. Use {uri.parent}, with version: {int(uri.name)}."
    return None


def _lone_file(uri: Uri) -> str:
    folder = uri.parent.parent if uri.parent.name.isdecimal() else uri.parent if uri.name == CONFIG else None
    use = f"Use {folder}, or name" if folder and not uri.is_url else "Name"
    return f"{uri} is one file, not a model's folder or an archive. {use} it under files, such as 1/{uri.name}."


def _models_below(model: str, paths: Collection[str]) -> list[str]:
    folders = {match[1] for path in paths if (match := _MODEL_BELOW.match(path))}
    named = [folder for folder in folders if folder.rpartition("/")[2] == model]
    return sorted(named or folders, key=lambda folder: (folder.count("/"), folder))
