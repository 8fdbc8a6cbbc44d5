"""Finds the Service by which clients reach the Deployment, and reports what else selects its pods."""

from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.api.resource import InferenceModel
from triton_operator.cli.import_.server_flags import ServerFlags
from triton_operator.cli.import_.workload import Workload, keys_of, name_of, selector_of
from triton_operator.workloads import adoption, target_ports


def service_spec(workload: Workload, read: ServerFlags, name: str, *, adopt: bool) -> Json:
    def rank(service: Json) -> tuple[int, bool, bool]:
        inference = _targets(workload, service) & {read.ports["http"], read.ports["grpc"]}
        return len(inference), name_of(service) == workload.name, service["spec"].get("clusterIP") != "None"

    selector = f"{{{names.NAME}: {name}}}"
    _report_policies(workload, selector)
    services = sorted(workload.selecting("Service"), key=rank, reverse=True)
    if not services:
        report = workload.error if adopt else workload.warn
        fix = "If there is one, check that it selects by no label that the new pods have, and take it over with"
        report((), f"no Service was found that selects the pods. {fix} `service: {{name: NAME, adopt: true}}`.")
        return {}
    main, *others = services
    for other in others:
        fix = f"Before you delete the Deployment, change its selector to {selector}"
        workload.warn((), f"the Service {name_of(other)} also selects the old pods, and is not taken over. {fix}.")
    affinity = {"sessionAffinity": "ClientIP"} if main["spec"].get("sessionAffinity") == "ClientIP" else {}
    if adopt and _is_from_helm(main):
        cause = f"Helm manages the Service {name_of(main)}, so uninstalling the release deletes it, adopted or not"
        fix = "First give it the annotation helm.sh/resource-policy: keep in the chart, and upgrade"
        workload.warn((), f"{cause}. {fix}.")
    if adopt:
        return {"name": name_of(main), "adopt": True} | affinity
    cause = f"the Service {name_of(main)} stays with the old pods, and the new ones get the Service {name}"
    fix = f"To take it over once they are ready, pass --adopt, or add `service: {{name: {name_of(main)}, adopt: true}}`"
    workload.warn((), f"{cause}. {fix}.")
    return affinity


def _is_from_helm(service: Json) -> bool:
    labels, annotations = (service["metadata"].get(kind, {}) for kind in ("labels", "annotations"))
    is_kept = annotations.get("helm.sh/resource-policy") == "keep"
    return "Helm" in (labels.get(names.MANAGED_BY), labels.get("heritage")) and not is_kept


def check_adoption(workload: Workload, resource: InferenceModel) -> None:
    """Says now what the operator would say once the pods are ready."""
    for service in workload.selecting("Service"):
        if resource.spec.service.adopt and name_of(service) == resource.service_name:
            try:
                adoption.plan(service, resource, [workload.deployment["spec"]["template"]])
            except adoption.CannotAdoptError as error:
                workload.error((), str(error))


def _targets(workload: Workload, service: Json) -> set[object]:
    """The numbers of the pods' ports that it leads to."""
    ports = [port for container in workload.pod["containers"] for port in container.get("ports", [])]
    numbers = {port.get("name"): port["containerPort"] for port in ports}
    targets = map(target_ports.target_of, service["spec"].get("ports", []))
    return {numbers.get(target, target) for target in targets}


def _report_policies(workload: Workload, selector: str) -> None:
    for budget in workload.selecting("PodDisruptionBudget"):
        fix = "The operator writes one for the new pods, so delete yours with the Deployment"
        workload.warn((), f"the PodDisruptionBudget {name_of(budget)} covers only the old pods. {fix}.")
    for policy in workload.selecting("NetworkPolicy"):
        if keys_of(selector_of(policy)) & workload.selector_keys:
            fix = f"Copy it for {selector}, and let the operator reach ports {names.GRPC_PORT} and {names.AGENT_PORT}"
            workload.warn((), f"the NetworkPolicy {name_of(policy)} covers only the old pods. {fix}.")
