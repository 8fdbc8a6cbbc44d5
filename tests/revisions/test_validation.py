import pytest

from tests.cluster.models import check, model
from tests.revisions.building import resource
from triton_operator.api.checks import Check
from triton_operator.revisions.checks import OutputTensor, wrong_answer
from triton_operator.revisions.validation import spec_findings


def with_input(**fields):
    return {"m": model(2, checks=[check(2) | {"inputs": [check(2)["inputs"][0] | fields]}])}


def with_file(path, **file):
    return {"m": model(2) | {"files": model(2)["files"] | {path: file}}}


def pod(**spec):
    return {"podTemplate": {"spec": spec}}


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"models": {"*": model(2)}}, "model-name"),
        ({"models": {"m\n": model(2)}}, "model-name"),
        ({"models": {"m": model(2, version=1, config={"version_policy": {"all": {}}})}}, "version-twice"),
        ({"models": with_file("../other/1/model.py", inline="")}, "file-path"),
        ({"models": with_file("1/" + "é" * 128, inline="")}, "file-path"),
        ({"models": with_file("1/" + "x" * 255, inline="")}, None),
        ({"models": with_file("1/" + "x/" * 600 + "x", uri="s3://bucket/x")}, "file-path"),
        ({"models": with_file("x", uri="pvc://claim/" + "x" * 300)}, "uri-path"),
        ({"server": {"args": ["--exit-timeout-secs=2147483647"]}}, None),
        ({"server": {"args": ["--exit-timeout-secs", "2147483648"]}}, "server-flag"),
        ({"server": {"args": ["--exit-timeout-secs=" + "9" * 5000]}}, "server-flag"),
        ({"server": pod(containers=[{"name": "triton", "env": [{"name": "TRITON_OPERATOR_KEY"}]}])}, "pod-template"),
        ({"server": pod(containers=[{"name": "triton", "env": None}])}, "pod-template"),
        ({"server": pod(containers=[{"name": "triton", "env": ["A=1"]}])}, "pod-template"),
        ({"server": pod(containers=[{"name": "triton", "volumeMounts": None}])}, "pod-template"),
        ({"server": pod(initContainers=[{"name": "agent", "resources": {"limits": 1}}])}, "pod-template"),
        ({"server": pod(containers=[{"name": "triton", "env": [{"name": "A", "value": "1"}]}])}, None),
        ({"server": {"env": [{"name": "TRITON_OPERATOR_POD_IP"}]}}, "server-env"),
        *(
            ({"server": {"writablePaths": [path]}}, "writable-path")
            for path in ("/", "cache", "/a/../models", "/a/", "/models", "/models/m", "/run", "/claims/x")
        ),
        ({"server": {"writablePaths": ["/opt/tritonserver/cache", "/models-cache", "/tmp"]}}, None),
        ({"server": {"cacheSize": "1Gi"}}, "cache-size"),
        ({"server": {"cacheClaim": "cache", "cacheSize": "1Gi"}}, None),
        ({"models": with_file("/etc/x", inline="")}, "file-path"),
        ({"models": with_file("1", inline="")}, "file-path"),
        ({"models": with_file("config.pbtxt/x", inline="")}, "file-path"),
        ({"models": with_input(data=[[1, 2], [3, {}]])}, "check-data"),
        ({"models": with_input(data=[[1, 2, 3, 4]])}, None),
        ({"models": with_file("x")}, "file-origin"),
        ({"models": with_file("x", uri="pvc://claim/../other")}, "uri-path"),
        ({"models": with_file("x", uri="s3://bucket/a//b")}, "uri-path"),
        ({"models": with_file("x", uri="https://host/a//b")}, None),
        ({"models": with_file("x", uri="http://host/x")}, "uri-plain-http"),
        ({"models": with_file("x", uri="http://host/x", sha256="0" * 64)}, None),
        ({"models": with_file("x", uri="pvc://claim/x", secretRef={"name": "keys"})}, "uri-secret"),
        ({"models": with_file("x", uri="oci://r.io/m:7/x", sha256="0" * 64)}, "uri-sha256"),
        ({"models": with_file("x", uri="oci://r.io/m:7/../x")}, "uri-path"),
        ({"models": with_file("x", inline="", sha256="0" * 64)}, "file-origin"),
        ({"models": with_file("x", inline="é" * 140_000)}, "inline-size"),
        ({"models": with_input(shape=[1, 5])}, "check-data"),
        ({"models": with_input(datatype="UINT8", data=[1, 2, 3, 256])}, "check-data"),
        ({"models": with_input(datatype="INT32", data=[1, 2, 3, 0.5])}, "check-data"),
        ({"models": with_input(datatype="BYTES")}, "check-data"),
        ({"server": {"args": ["--model-control-mode", "poll"]}}, "server-flag"),
        ({"server": {"args": ["--http-restr=x"]}}, "server-flag"),
        ({"server": {"args": ["--allow-sagemaker=true"]}}, "server-flag"),
        ({"server": {"args": ["--grpc-http2-min-recv-ping-interval-without-data=300000"]}}, "server-flag"),
        ({"server": {"env": [{"name": "TRITON_OPERATOR_KEY", "value": "x"}]}}, "server-env"),
        ({"server": {"podTemplate": {"tolerations": []}}}, "pod-template"),
        ({"server": {"podTemplate": {"metadata": {"labels": {"triton-operator.dev/name": "x"}}}}}, "pod-template"),
        ({"server": pod(containers=[{"name": "triton", "args": []}])}, "pod-template"),
        ({"server": pod(containers="triton")}, "pod-template"),
        ({"server": pod(volumes=[{"name": "operator-data"}])}, "pod-template"),
        ({"service": {"headless": True, "type": "NodePort"}}, "service-headless"),
        ({"service": {"labels": {"triton-operator.dev/name": "x"}}}, "service-label"),
        ({"service": {"labels": {"my team": "x"}}}, "service-label"),
        ({"service": {"labels": {"team": "a/b"}}}, "service-label"),
        ({"service": {"labels": {"example.com/team": "a_b", "empty": ""}}}, None),
        ({"service": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}, "service-range"),
        ({"service": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.1"]}}, "service-range"),
        ({"service": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/33"]}}, "service-range"),
        ({"service": {"adopt": True, "loadBalancerSourceRanges": ["10.0.0.0/8", "fd00::/8"]}}, None),
        ({"rollout": {"maxSurge": "0%"}}, "rollout-pace"),
        ({"autoscaling": {}}, "autoscaling"),
        ({"autoscaling": {"maxInstances": {"other": 2}}}, "autoscaling"),
        ({"autoscaling": {"maxReplicas": 2, "targetQueueTime": "0s"}}, "autoscaling"),
        ({"rollout": {"loadTimeout": "0s"}}, "rollout-time"),
        ({"rollout": {"shadow": {"exclude": ["other"]}}}, "shadow"),
        ({"rollout": {"shadow": {"compare": {"other": {}}}}}, "shadow"),
        ({"rollout": {"shadow": {"compare": {"m": {}}, "exclude": ["m"]}}}, "shadow"),
        ({"rollout": {"shadow": {"compare": {"m": {"metric": "topK"}}}}}, "shadow"),
        ({"rollout": {"shadow": {"compare": {"m": {"threshold": 0.9}}}}}, "shadow"),
        ({"server": {"args": ["--grpc-max-connection-age-grace=9", "--log-verbose", "1", "--allow-http=0"]}}, None),
        ({"server": pod(containers=[{"name": "triton", "env": []}, {"name": "proxy", "image": "x"}])}, None),
        ({"models": with_input(datatype="INT8", data=[-128, 127, 0, 1.0])}, None),
    ],
)
def test_errors_outside_the_configs(settings, rule):
    spec = resource(**{"models": {"m": model(2)}} | settings).spec
    assert [finding.rule for finding in spec_findings(spec)] == ([rule] if rule else [])


@pytest.mark.parametrize(
    ("wanted", "got", "words"),
    [
        ({"data": [1, 2000]}, [1.000001, 2000.01], None),
        ({"data": [1, 2]}, [1.0, 2.001], "2.001 at index 1, not 2"),
        ({"data": [1]}, [float("nan")], "nan at index 0"),
        ({"data": [2**53 + 1]}, [2**53], "at index 0"),
        ({"data": ["a"]}, ["b"], "'b' at index 0, not 'a'"),
        ({"data": ["1"]}, [1.0], "at index 0"),
        ({"data": [1]}, [1, 1], "2 values, not 1"),
        ({"shape": [1, 2]}, [5, 6], "shape [2], not [1, 2]"),
        ({"shape": [2]}, [5, 6], None),
        ({"name": "OTHER"}, [1], "missing; the answer has ['OUT']"),
    ],
)
def test_answers(wanted, got, words):
    asked = Check.model_validate(check(0) | {"outputs": [{"name": "OUT"} | wanted]})
    wrong = wrong_answer(asked, {"OUT": OutputTensor([len(got)], got)})
    assert wrong is None if words is None else words in wrong
