"""The activator's EndpointSlices, and its copies of a namespace's NetworkPolicies."""

import pytest

from tests.cluster.models import manifest, model
from triton_operator.api.resource import InferenceModel
from triton_operator.workloads import activation, gpus
from triton_operator.workloads.activation import Endpoint
from triton_operator.workloads.network_policies import ingress_rules

HTTP, GRPC = {"port": 10000}, {"port": 10001}
OPEN = [{"ports": [HTTP, GRPC]}]
BLOCK, TEAM = {"ipBlock": {"cidr": "10.0.0.0/8"}}, {"namespaceSelector": {"matchLabels": {"team": "a"}}}
OWN = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ns"}}}


def selecting(operator, *values, key="app"):
    return {"podSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


@pytest.mark.parametrize(
    ("specs", "rules"),
    [
        ([], OPEN),
        ([{}], []),
        ([{"policyTypes": ["Egress"]}], OPEN),
        ([{"podSelector": {"matchLabels": {"app": "other"}}}], OPEN),
        ([selecting("In", "web")], []),
        ([selecting("NotIn", "web")], OPEN),
        ([selecting("NotIn", "web", key="absent")], []),
        ([selecting("Exists")], []),
        ([selecting("DoesNotExist")], OPEN),
        ([{}, {"ingress": [{}]}], OPEN),
        ([{"ingress": [{"from": [BLOCK, TEAM]}]}], [{"ports": [HTTP, GRPC], "from": [BLOCK, TEAM]}]),
        (
            [{"ingress": [{"from": [{"podSelector": {}}]}]}],
            [{"ports": [HTTP, GRPC], "from": [{"podSelector": {}} | OWN]}],
        ),
        ([{"ingress": [{"ports": [{"port": "grpc"}, {"port": 8002}]}]}], [{"ports": [GRPC]}]),
        ([{"ingress": [{"ports": [{"port": 7000, "endPort": 8000}]}]}], [{"ports": [HTTP]}]),
        ([{"ingress": [{"ports": [{"protocol": "TCP"}]}]}], OPEN),
        ([{"ingress": [{"ports": [{"port": 8000, "protocol": "UDP"}, {"port": 8010}]}]}], []),
    ],
)
def test_the_activator_admits_whom_the_pods_admit(specs, rules):
    assert ingress_rules([{"spec": spec} for spec in specs], "ns", {"app": "web"}, 10000) == rules


def service(**spec):
    return {"metadata": {"name": "old"}, "spec": {"ports": [{"name": "api", "port": 80, "targetPort": 8001}]} | spec}


def test_slices_follow_the_services_port_names_and_families():
    resource, pods = InferenceModel.model_validate(manifest({"m": model(1)})), [Endpoint(("10.0.0.1", "fd00::1"), "n")]
    slices = activation.endpoint_slices(resource, service(ipFamilies=["IPv6", "IPv4"]), 10000, pods)
    assert [(each["ports"], each["endpoints"][0]["addresses"]) for each in slices] == [
        ([{"name": "api", "port": 10001}], [address]) for address in ("fd00::1", "10.0.0.1")
    ]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"clusterIP": "None"}, "headless"),
        ({"externalTrafficPolicy": "Local"}, "Set it to Cluster"),
        ({"ports": [{"port": 443, "targetPort": "tls"}]}, "sidecar"),
    ],
)
def test_services_that_cannot_lead_to_the_activator(spec, cause):
    assert (activation.why_unsupported(service()), cause in activation.why_unsupported(service(**spec))) == ("", True)


@pytest.mark.parametrize(
    ("limits", "count"),
    [({"cpu": 2}, 0), ({"nvidia.com/gpu": "2"}, 2), ({"nvidia.com/mig-1g.10gb": 1, "nvidia.com/gpumem": 3000}, 1)],
)
def test_gpus_are_counted_as_the_scheduler_does(limits, count):
    assert gpus.count({"spec": {"containers": [{"name": "triton", "resources": {"limits": limits}}]}}) == count
