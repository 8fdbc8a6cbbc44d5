"""The reconcile of an InferenceModel: observe, decide, act and report, once each and in that order.

Whatever a reconciler remembers between reconciles can be read back or done again, so any leader can take over.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from pydantic import ValidationError

from triton_operator.api import names
from triton_operator.api.base import Json, epoch
from triton_operator.api.resource import InferenceModel, Metadata
from triton_operator.api.sleep import SleepPhase
from triton_operator.api.status import FORMAT, Failure, Phase
from triton_operator.autoscaling.meter import Meter
from triton_operator.controller.activators import Activators
from triton_operator.controller.context import ControllerContext
from triton_operator.controller.control_keys import ControlSecret, Keys, Seeds
from triton_operator.controller.failure_logs import with_failure_logs
from triton_operator.controller.orders import NumberedConfigMap
from triton_operator.controller.owned import RESTORE_WAIT, NameTakenError, OwnedObjects
from triton_operator.controller.pod_control import PodControl
from triton_operator.controller.reporter import Reporter
from triton_operator.controller.revision_store import NewerFormatError, RevisionStore
from triton_operator.controller.service_control import ServiceControl
from triton_operator.controller.shadow_control import ShadowControl
from triton_operator.controller.sleep_control import SleepControl
from triton_operator.kube import kinds
from triton_operator.kube.cache import Owner
from triton_operator.kube.client import ApiError
from triton_operator.protocol.siblings import Siblings
from triton_operator.rollout import pod_status, siblings
from triton_operator.rollout.activity import Activity
from triton_operator.rollout.decide import POLL_ACTIVE, POLL_IDLE, Plan, decide
from triton_operator.rollout.observed import Blocks, ObservedService, ObservedSleep, ObservedState, WriteError
from triton_operator.rollout.state import Event
from triton_operator.rollout.status import PartlyReadStatus, unreadable_status
from triton_operator.workloads import objects
from triton_operator.workloads.adoption import CannotAdoptError

_Write = Callable[[], Awaitable[None]]


class ModelReconciler:
    """Reconciles one InferenceModel."""

    def __init__(
        self,
        context: ControllerContext,
        owner: Owner,
        uid: str,
        seeds: Seeds,
        activators: Activators,
        requeue: Callable[[], None],
    ) -> None:
        """`requeue` asks for another reconcile at once."""
        self.uid, self.reporter = uid, Reporter(context, owner.kind)
        self._context, self._owner, self._seeds, self._requeue = context, owner, seeds, requeue
        self._owned = OwnedObjects(context, owner, uid)
        self._revisions = RevisionStore(self._owned)
        self._service = ServiceControl(context, owner, self._owned)
        self._sleep = SleepControl(context, owner, self._owned, activators)
        self._shadow = ShadowControl(context, owner, self._owned)
        self._secret = ControlSecret(context, owner)
        self._config_map = NumberedConfigMap(context, owner.key)
        self._pods = PodControl(context, owner, requeue)
        self._keys, self._meter, self._activity = Keys(), Meter(), Activity()
        self._siblings: Siblings | None = None  # as in the ConfigMap, which only the first reconcile reads
        self._write_errors: dict[int, list[WriteError]] = {}  # of the last reconcile, by the resource's generation

    async def close(self) -> None:
        await self._pods.close()

    async def reconcile(self, body: Json) -> float | None:
        try:
            observed = await self._observe(_read(body))
        except (ValidationError, NewerFormatError) as error:
            await self.reporter.report_status(body, _unreadable(body, error, self._context.clock()))
            return None if await self._sleep.wake_unreadable(body) else POLL_ACTIVE

        plan = await self._context.compute(partial(decide, observed))
        plan = await with_failure_logs(self._context, observed, plan)

        self._activity = plan.activity
        errors = await (self._write_for_sleep if observed.read_only else self._write_objects)(observed, plan)
        generation = observed.resource.metadata.generation
        if not _were_expected(errors, observed):
            # The plan assumed other results, so its status is untrue. The next decision observes these.
            blocking = [error for error in observed.write_errors if error.blocks is Blocks.ATTEMPT]
            self._write_errors = {generation: [*blocking, *errors]}
            self._requeue()
            return None
        # A call only carries out an assignment that a pod was given earlier, so it need not wait for the status.
        self._pods.start_calls(plan.actions, observed.spec)
        # The status is saved before a pod is annotated or deleted, so that the next leader knows why.
        await self.reporter.save_status(body, plan.status)
        await self._pods.close_idle_connections(plan.sleep.stopping, self._keys)
        self._meter, self._write_errors = plan.meter, {generation: errors}
        self._pods.watch_queues(observed.spec.autoscaler if plan.meter.paused else None)
        self._revisions.release(plan.status, idle=plan.requeue_after >= POLL_IDLE)
        applied = await self._pods.apply(plan.actions, self._config_map.saved() if plan.actions else {})
        applied += [] if observed.read_only else await self._pods.apply_settings(observed.pods, observed.spec)

        repairs = [Event("Mended", message, warning=True) for message in self._owned.take_repairs()]
        await self.reporter.post_events(body, [*plan.events, *self._service.take_events(), *repairs, *applied])
        if not observed.read_only:
            await self._shadow.apply(observed.resource, plan.shadow)
        await self._pods.await_prompt_agents(plan.actions)
        return plan.requeue_after

    async def _observe(self, resource: InferenceModel) -> ObservedState:
        revisions, name, deployment = self._revisions.read(resource.status), resource.metadata.name, None
        awaits_restore = not any(each.succeeded_as for each in revisions.values()) and self._is_being_restored(resource)
        errors = list(self._write_errors.get(resource.metadata.generation, ()))
        service = ObservedService()
        try:  # Nothing is written while any of the names belongs to somebody else.
            deployment = await self._owned.get(kinds.DEPLOYMENT, name)
            resource = self._with_original_uid(resource, deployment)
            self._keys = Keys() if awaits_restore else await self._seeds.keys_of(self._owner, resource)
            service = await self._service.observe(resource)
            await self._owned.check_name(kinds.CONFIG_MAP, names.config_map(name))
            if self._siblings is None:
                config_map = await self._owned.get(kinds.CONFIG_MAP, names.config_map(name))
                self._siblings = siblings.stored_in((config_map or {}).get("data", {}))
            await self._owned.check_name(kinds.DISRUPTION_BUDGET, name)
        except (NameTakenError, ApiError) as error:
            errors = [_as_write_error(error, Blocks.EVERYTHING)]
        last_good = revisions.get(resource.status.current_revision)
        # Before the pods, so that Triton's counters include every copy that the proxy has counted.
        shadow = await self._shadow.observe(resource, last_good.revision if last_good else None, self._keys)
        pods, evictions = await self._pods.observe(resource, deployment, self._keys)
        sleep = ObservedSleep()
        if not awaits_restore and (deployment or not any(error.blocks is Blocks.EVERYTHING for error in errors)):
            sleep = await self._sleep.observe(
                resource, deployment, service, has_ready_pod=any(pod.ready for pod in pods)
            )
        return ObservedState(
            resource=resource,
            now=self._context.clock(),
            pod_defaults=self._context.defaults_in(resource.metadata.namespace),
            revisions=revisions,
            all_pods=pods,
            leading_since=self._context.leading_since,
            awaits_restore=awaits_restore,
            write_errors=errors,
            evictions=evictions,
            replica_failure=pod_status.replica_failure_of(deployment or {}),
            service=service,
            meter=self._meter,
            sleep=sleep,
            shadow=shadow,
            activity=self._activity,
            siblings=self._siblings or Siblings(),
        )

    def _is_being_restored(self, resource: InferenceModel) -> bool:
        """A restore skips an object that exists, so whatever the operator created too early would stay."""
        if self._context.clock() > epoch(resource.metadata.creation_timestamp or 0) + RESTORE_WAIT:
            return False
        return names.RESTORE_NAME in resource.metadata.labels or bool(self._owned.orphans(*kinds.OWNED))

    def _with_original_uid(self, resource: InferenceModel, deployment: Json | None) -> InferenceModel:
        """A restored resource goes on with the pods and the key that it had, and so needs no spare GPU."""
        if deployment is None or (resource.status.current_revision and not self._owned.is_orphan(deployment)):
            return resource
        uid = deployment["spec"]["template"]["metadata"]["labels"].get(names.OWNER)
        return resource.replace(status=resource.status.replace(original_uid=None if uid == self.uid else uid))

    async def _write_for_sleep(self, observed: ObservedState, plan: Plan) -> list[WriteError]:
        """A resource that is suspended, or stalled by a name that is taken, goes on serving. So it must still wake."""
        if not observed.sleep.port:
            return []
        try:
            if plan.status.sleep and plan.status.sleep.phase is SleepPhase.WAKING:
                attempt = plan.status.rollout.attempt
                if observed.spec.suspend and plan.deployment and attempt and attempt.phase is Phase.ROLLING_BACK:
                    # It was suspended while it woke on a candidate, which would now never start.
                    deployment = objects.deployment(observed.resource, plan.deployment, self._keys.control)
                    await self._owned.apply(kinds.DEPLOYMENT, deployment)
                await self._sleep.start_pods(plan.sleep.min_replicas)
            await self._sleep.apply(observed.resource, plan.sleep)
        except ApiError as error:
            return [_as_write_error(error, Blocks.NOTHING)]
        return []

    async def _write_objects(self, observed: ObservedState, plan: Plan) -> list[WriteError]:
        """Write the owned objects in order. A rollout stops at its first error, but a rollback writes all it can."""
        resource, apply, errors = observed.resource, self._owned.apply, []
        has_served = bool(plan.status.current_revision)

        async def config_map() -> None:
            data = self._config_map.numbered(plan.config_map, observed.pods)
            await self._owned.apply_config_map(objects.config_map(resource, data, self._secret.digest))
            self._siblings = siblings.stored_in(plan.config_map)

        independent: list[_Write] = [
            partial(self._secret.apply, resource, self._keys, plan.queries, observed.pods),
            partial(
                self._service.apply,
                resource,
                has_served=has_served,
                pods_are_ready=plan.pods_are_ready,
                is_diverted=plan.sleep.is_diverted,
            ),
            partial(self._sleep.apply, resource, plan.sleep),
            partial(apply, kinds.DISRUPTION_BUDGET, objects.disruption_budget(resource)),
        ]
        of_rollout: list[_Write] = [partial(self._revisions.write, resource, plan.revisions), config_map]
        if plan.deployment:
            deployment = objects.deployment(resource, plan.deployment, self._keys.control)
            of_rollout.append(partial(apply, kinds.DEPLOYMENT, deployment))
        for write in [*independent, *of_rollout]:
            try:
                await write()
            except NameTakenError as error:
                return [_as_write_error(error, Blocks.EVERYTHING)]
            except CannotAdoptError as error:
                errors.append(WriteError(Failure(reason="CannotAdopt", message=str(error)), Blocks.NOTHING))
            except ApiError as error:
                stops = plan.advancing and write in of_rollout
                blocks = Blocks.ATTEMPT if stops and resource.spec.replicas else Blocks.NOTHING
                errors.append(_as_write_error(error, blocks))
                if stops:
                    break
        return errors


def _as_write_error(error: NameTakenError | ApiError, blocks: Blocks) -> WriteError:
    """An error that may go away by itself is raised again, so that the reconcile is retried."""
    if isinstance(error, NameTakenError) and not error.is_temporary:
        return WriteError(Failure(reason="NameTaken", message=str(error)), blocks)
    if isinstance(error, ApiError) and error.is_permanent:
        message = f"the API server rejected an object that this resource needs: {error}"
        return WriteError(Failure(reason=pod_status.REJECTED, message=message), blocks)
    raise error


def _were_expected(errors: Iterable[WriteError], observed: ObservedState) -> bool:
    """A plan avoids the writes that block something, and repeats the others, expecting the same errors again."""
    expected = [error.blocks for error in observed.write_errors if error.blocks is Blocks.NOTHING]
    return [error.blocks for error in errors] == expected


def _read(body: Json) -> InferenceModel:
    for field in ("rollout", "autoscaling", "sleep"):
        if (found := body.get("status", {}).get(field, {}).get("format", FORMAT)) != FORMAT:
            raise NewerFormatError(f"status.{field} has format {found}, which is from a newer operator")
    return InferenceModel.model_validate(body)


def _unreadable(body: Json, error: Exception, now: float) -> PartlyReadStatus:
    message = f"{error}. Upgrade the operator."
    if isinstance(error, ValidationError):
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        message = f"the operator cannot read {cause}. Correct that, or upgrade the operator to match its CRD."
    metadata, status = (
        Metadata.model_validate(body["metadata"]),
        PartlyReadStatus.model_validate(body.get("status", {})),
    )
    return unreadable_status(metadata, status, Failure(reason="Unreadable", message=message), now)
