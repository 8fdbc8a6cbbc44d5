"""Compares manifests with the resources in a cluster, or with other manifests."""

import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel, Spec
from triton_operator.api.status import Status
from triton_operator.cli.connection import Connection, Snapshot
from triton_operator.cli.diff import describe
from triton_operator.cli.diff.applying import LAST_APPLIED, applied_spec, spec_of
from triton_operator.cli.diff.forecast import forecast
from triton_operator.cli.diff.manifests import Manifest
from triton_operator.cli.diff.redaction import without_queries
from triton_operator.cli.diff.report import ResourceDiff
from triton_operator.cli.diff.service import check_objects, service_notes
from triton_operator.cli.output import CommandError
from triton_operator.cli.pods import list_pods
from triton_operator.cli.rollout.history import read_history
from triton_operator.kube.client import ApiError
from triton_operator.kube.kinds import INFERENCE_MODEL
from triton_operator.revisions.revision import StoredRevision
from triton_operator.rollout.pod_status import is_ready
from triton_operator.rollout.pods import Pod

_METADATA = ("labels", "annotations")


def compare(
    old: InferenceModel | None, new: InferenceModel, revisions: Mapping[str, StoredRevision], pods: Sequence[Pod]
) -> ResourceDiff:
    """`new` has the status of `old`."""
    result, changes = forecast(new, revisions, pods, time.time()), describe.field_changes(old, new) if old else []
    refusal = result.refusal and result.refusal.replace(message=without_queries(result.refusal.message))
    return ResourceDiff(
        name=new.metadata.name,
        namespace=new.metadata.namespace or None,
        action="create" if old is None else "update" if changes else "none",
        changes=changes,
        rollout=describe.planned_rollout(result, new.spec.replicas),
        refusal=refusal,
        notes=list(describe.rollout_notes(result, new.spec)),
        assumptions=result.assumed.assumptions if result.assumed else [],
    )


async def with_cluster(connection: Connection, manifests: Sequence[Manifest]) -> list[ResourceDiff]:
    return [await _with_live(connection, each) for each in manifests]


async def _with_live(connection: Connection, manifest: Manifest) -> ResourceDiff:
    connection.select(manifest.name, manifest.namespace)
    written, live = _resource_of(manifest, connection.namespace), await _read(connection)
    spec = applied_spec(live.body, manifest.body["spec"]) if live else spec_of(manifest.body)
    admitted = await _admitted(connection, spec, exists=live is not None)
    if live is None:
        old, new = None, written.replace(spec=admitted)
        diff = compare(old, new, {}, [])
    else:
        old = InferenceModel.model_validate(live.body)
        merged = {field: getattr(old.metadata, field) | getattr(written.metadata, field) for field in _METADATA}
        new = old.replace(metadata=old.metadata.replace(**merged), spec=admitted)
        diff = compare(old, new, await _revisions(connection, live), await _pods(connection, live))
    notes, refusal = await check_objects(connection, old, new)
    notes += describe.kept_fields(written.spec, Spec.model_validate(spec))
    return diff.replace(notes=[*diff.notes, *notes], refusal=refusal or diff.refusal)


async def _read(connection: Connection) -> Snapshot | None:
    try:
        return await connection.read()
    except ApiError as error:
        if connection.is_missing(error):
            return None
        raise


async def _admitted(connection: Connection, spec: Json, *, exists: bool) -> Json:
    """The spec after the cluster's own policies and webhooks, if the user may ask for a dry run."""
    name, namespace = connection.name, connection.namespace
    try:
        return await connection.client.try_spec(INFERENCE_MODEL, namespace, name, spec, exists=exists)
    except ApiError as error:
        if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY) or " denied " in str(error):
            raise CommandError(f"the API server would reject {name}: {without_queries(str(error))}") from error
        if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):  # The namespace may be in the same file.
            return spec
        raise


async def _revisions(connection: Connection, live: Snapshot) -> dict[str, StoredRevision]:
    return {
        each.revision.id: StoredRevision(
            each.revision,
            each.number,
            {names.OUTCOME: each.outcome, names.CAUSE: each.cause, names.SUCCEEDED_AS: str(each.succeeded_as)},
        )
        for each in await read_history(connection, live)
    }


async def _pods(connection: Connection, live: Snapshot) -> list[Pod]:
    return [
        Pod(body["metadata"]["name"], body["metadata"]["labels"].get(names.TEMPLATE, ""), ready=is_ready(body))
        for body in await list_pods(connection, live)
        if "deletionTimestamp" not in body["metadata"]
    ]


def with_manifests(manifests: Sequence[Manifest], baseline: Sequence[Manifest]) -> list[ResourceDiff]:
    """Each resource of the baseline is taken to be rolled out, with no earlier revision."""
    unmatched, diffs = list(baseline), []
    for manifest in manifests:
        named = [each for each in unmatched if each.name == manifest.name]
        same = [each for each in named if each.namespace == manifest.namespace]
        old = next(iter(same or [each for each in named if not (each.namespace and manifest.namespace)]), None)
        unmatched = [each for each in unmatched if each is not old]
        diffs.append(_with_baseline(_resource_of(old) if old else None, _resource_of(manifest)))
    note = "Applying deletes nothing. A tool that prunes, such as Argo CD, Flux or Helm, deletes it with its pods."
    absent = (
        ResourceDiff(name=each.name, namespace=each.namespace or None, action="absent", notes=[note])
        for each in unmatched
    )
    return [*diffs, *absent]


def _with_baseline(old: InferenceModel | None, new: InferenceModel) -> ResourceDiff:
    notes = list(service_notes(old, new, bool(old and old.spec.service.adopt), new.spec.service.adopt))
    if old and (served := forecast(old, {}, [], time.time()).rollout.candidate):
        revisions = {served.id: StoredRevision(served, 1, {names.OUTCOME: "Succeeded"})}
        pods = [Pod("", served.template.id, ready=True)]
        diff = compare(old, new.replace(status=Status(current_revision=served.id)), revisions, pods)
    else:
        diff = compare(old, new, {}, [])
        notes += ["The operator would refuse the baseline, so this starts from no revision."] if old else []
    return diff.replace(notes=[*diff.notes, *notes])


def _resource_of(manifest: Manifest, namespace: str = "") -> InferenceModel:
    metadata: Json = {"name": manifest.name, "namespace": manifest.namespace or namespace}
    for field in _METADATA:
        written = manifest.body["metadata"].get(field) or {}
        if not (isinstance(written, dict) and all(isinstance(value, str | None) for value in written.values())):
            raise CommandError(
                f"{manifest.name}: metadata.{field} must map names to strings. Put the values in quotes."
            )
        metadata[field] = {key: value or "" for key, value in written.items() if key != LAST_APPLIED}
    return InferenceModel.model_validate({"metadata": metadata, "spec": spec_of(manifest.body)})
