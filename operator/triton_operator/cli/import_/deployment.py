"""Puts together the InferenceModel that takes the place of a hand-written Triton Deployment."""

import re
from dataclasses import replace
from itertools import count

import typer

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.cli.import_ import lifecycle, models
from triton_operator.cli.import_.command import Options
from triton_operator.cli.import_.command_line import read_command_line
from triton_operator.cli.import_.credentials import find_credentials
from triton_operator.cli.import_.pod import server_spec
from triton_operator.cli.import_.server_flags import read_flags
from triton_operator.cli.import_.services import check_adoption, service_spec
from triton_operator.cli.import_.storage import locate
from triton_operator.cli.import_.workload import RULE, Loaded, Workload, name_of, non_empty, triton_score
from triton_operator.cli.lint.code_paths import OLD_PATH
from triton_operator.cli.lint.manifests import lint_manifests
from triton_operator.documents import yaml_writer
from triton_operator.documents.diagnostics import DocumentError
from triton_operator.revisions.review import context_of
from triton_operator.workloads.merge import merge

OLDEST_RELEASE = "24.08"
_RELEASE = re.compile(r"/tritonserver:([0-9]{2}\.[0-9]{2})-")


def convert_deployment(workload: Workload, loaded: Loaded | None, options: Options) -> list[Json]:
    """Returns the InferenceModel, after any volumes that it needs."""
    _check_is_convertible(workload)
    name = _resource_name(workload, options.name)
    namespace = options.namespace or workload.deployment["metadata"].get("namespace")
    line = read_command_line(workload)
    read = read_flags(workload, line)
    read.config_name = options.config_name or read.config_name
    storage = locate(workload, read.repositories, options.uri, name, namespace, has_copy=bool(options.paths))
    find_credentials(workload, line, storage, options.secret)

    rollout = lifecycle.rollout(workload, read)
    server: Json = {"image": _image(workload, options.image)} | server_spec(workload, line, read, storage, name)
    if grace := lifecycle.grace_period(workload, read, rollout.get("drain")):
        server = merge(server, {"podTemplate": {"spec": grace}})
    if options.gpus is not None:
        server["resources"] = _with_gpus(server.get("resources", {}), options.gpus)
    lifecycle.report_metadata(workload)
    spec: Json = {"replicas": lifecycle.replicas(workload, name), "server": server}
    spec |= non_empty(service=service_spec(workload, read, name, adopt=options.adopt), rollout=rollout)
    metadata = non_empty(name=name, namespace=namespace)
    manifest = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}

    wanted = options.models or models.wanted_models(workload, read, loaded)
    if options.paths:
        # The models' findings point into the local copy, so the manifest is checked without them.
        resource = _lint(workload, manifest, {models.UNKNOWN_MODEL: {"source": {"uri": models.UNKNOWN_REPOSITORY}}})
        gpus = context_of(resource.spec).gpus if resource else None
        specs = models.from_copies(workload, read, wanted, storage.uris, options.paths, loaded or {}, gpus)
        if storage.keeps_old_paths:
            workload.diagnostics = [each for each in workload.diagnostics if each.rule != OLD_PATH]
        spec["models"] = storage.mounted.over(specs)
    else:
        is_whole = bool(options.models or loaded)
        if not wanted and not any(storage.uris):
            wanted, is_whole = sorted(storage.mounted.whole), True
        specs = models.from_names(workload, read, wanted, storage.uris, is_whole=is_whole)
        spec["models"] = storage.mounted.over(specs)
        resource = _lint(workload, manifest, spec["models"])
    if resource:
        check_adoption(workload, resource)
    if left_out := sorted(storage.mounted.specs.keys() - specs.keys()):
        workload.warn((), f"{', '.join(left_out)} is mounted in the repository, but is not imported. See --model.")
    models.report_unknown_sources(workload, spec["models"])
    models.add_secrets(spec["models"], storage.secrets)
    return [*storage.objects, manifest]


def _check_is_convertible(workload: Workload) -> None:
    if names.NAME in workload.pod_labels:
        owner = workload.pod_labels[names.NAME]
        cause = f"the operator made this Deployment. Its manifest is what `kubectl get im {owner} -o yaml` prints."
        raise DocumentError(workload.label, workload.line_of(()), RULE, cause)
    if not any(triton_score(workload.container)):
        cause = f"nothing shows that a container runs Triton, so {workload.container['name']} is taken for it"
        workload.warn(workload.at_container, f"{cause}. Check that this is the right Deployment.")


def _resource_name(workload: Workload, wanted: str | None) -> str:
    """The operator's objects are named after the resource, and it takes over none that exists."""

    def clash(name: str) -> str | None:
        needed = [(kind, name) for kind in ("Deployment", "Service", "PodDisruptionBudget")]
        return next((" ".join(each) for each in (*needed, ("ConfigMap", names.config_map(name))) if each in own), None)

    own = {
        (each["kind"], name_of(each))
        for each in (workload.deployment, *workload.neighbours)
        if each["metadata"].get("labels", {}).get(names.MANAGED_BY) != names.MANAGER  # as after an earlier import
    }
    if wanted and (taken := clash(wanted)):
        message = f"the operator's objects are named after the resource, and you have a {taken}. Choose another name."
        raise typer.BadParameter(message, param_hint="--name")
    stem = re.sub("[^a-z0-9]+", "-", workload.name.lower()).strip("-")
    stem = stem if stem[:1].isalpha() else f"triton-{stem}"
    suffixes = ("-models" if number == 1 else f"-models-{number}" for number in count(1))
    candidates = (stem[: 63 - len(suffix)].rstrip("-") + suffix for suffix in suffixes)
    return wanted or next(name for name in candidates if not clash(name))


def _image(workload: Workload, wanted: str | None) -> str:
    image: str = wanted or workload.container["image"]
    if (match := _RELEASE.search(image)) and match[1] < OLDEST_RELEASE:
        cause = f"the operator needs Triton's release {OLDEST_RELEASE} or later, and this is {match[1]}"
        workload.error((*workload.at_container, "image"), f"{cause}. Pass --image with a newer one.")
    return image


def _with_gpus(resources: Json, gpus: int) -> Json:
    amounts = {kind: {"nvidia.com/gpu": None} for kind in ("requests", "limits") if kind in resources}
    return merge(resources, amounts | ({"limits": {"nvidia.com/gpu": gpus}} if gpus else {}))


def _lint(workload: Workload, manifest: Json, specs: Json) -> InferenceModel | None:
    """Reports what `tritonctl lint` would, for the manifest with these models."""
    text = yaml_writer.dump([manifest | {"spec": manifest["spec"] | {"models": specs}}])
    resources, diagnostics = lint_manifests(workload.label, text.encode())
    workload.diagnostics += [replace(each, line=None, message=f"in the output, {each.message}") for each in diagnostics]
    return resources[0] if resources else None
