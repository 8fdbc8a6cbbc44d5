"""Hand-written Triton Deployments, and what `tritonctl import --from-deployment` makes of them."""

from dataclasses import dataclass

import yaml

from tests.cli.commands import lint, tritonctl
from triton_operator.workloads.merge import merge

IMAGE = "registry.example.com/nvidia/tritonserver:25.02-py3"
LABELS = {"app": "triton", "release": "prod"}
PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
PVC = {"name": "repository", "persistentVolumeClaim": {"claimName": "models"}}
ON_PVC = {"name": "repository", "mountPath": "/models"}


def named(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def deployment(*flags, name="triton", pod=None, spec=None, labels=LABELS, **container):
    """By default it loads the model `m` from a PVC. `pod` and `spec` are merged over its parts, and None removes."""
    flags = flags or ("--model-repository=/models", "--model-control-mode=explicit", "--load-model=m")
    triton = {
        "name": "server",
        "image": IMAGE,
        "args": ["tritonserver", *flags],
        "ports": [{"name": port, "containerPort": number} for port, number in PORTS.items()],
        "volumeMounts": [ON_PVC],
    }
    triton = {key: value for key, value in (triton | container).items() if value is not None}
    template = {"metadata": {"labels": labels}, "spec": merge({"containers": [triton], "volumes": [PVC]}, pod or {})}
    whole = merge({"selector": {"matchLabels": LABELS}, "template": template}, spec or {})
    return named("Deployment", name, "apps/v1", spec=whole)


def from_bucket(uri, **container):
    flags = (f"--model-repository={uri}", "--model-control-mode=explicit", "--load-model=m")
    pod = {"volumes": None} | container.pop("pod", {})
    return deployment(*flags, pod=pod, **{"volumeMounts": None} | container)


def service(name="triton", ports=PORTS, selector=LABELS, **spec):
    listed = [{"name": target, "port": port, "targetPort": target} for target, port in ports.items()]
    return named("Service", name, spec={"selector": selector, "ports": listed, **spec})


def from_secret(name, secret, key=None):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key or name}}}


def chart(repository, *flags, volume=None, others=(), service_spec=None, **container):
    """What NVIDIA's charts have in common: the command in `args`, probes, user 1000, and a metrics Service."""
    name = "example-triton-inference-server"
    probes = {
        f"{kind}Probe": {"httpGet": {"path": f"/v2/health/{path}", "port": "http"}}
        for kind, path in (("liveness", "live"), ("readiness", "ready"))
    }
    pod = {"securityContext": {"runAsUser": 1000, "fsGroup": 1000}, "volumes": None} | container.pop("pod", {})
    container = {
        "imagePullPolicy": "IfNotPresent",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}] if volume else None,
        **probes,
        **container,
    }
    triton = deployment(repository, *flags, name=name, pod=pod, spec={"replicas": 1}, **container)
    if volume:
        triton["spec"]["template"]["spec"]["volumes"] = [{"name": "models", **volume}]
    triton["metadata"] |= {"namespace": "default", "labels": LABELS | {"heritage": "Helm"}}
    metrics = service(f"{name}-metrics", {"metrics": 8080})
    monitor = named("ServiceMonitor", f"{name}-monitor", "monitoring.coreos.com/v1", spec={})
    main = service(name, **service_spec or {"type": "LoadBalancer"}) | {"metadata": triton["metadata"]}
    return [*others, metrics, main, triton, monitor]


POLL = ("--model-control-mode=poll", "--repository-poll-secs=5")
AWS = ("DEFAULT_REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY")
_TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "example-triton-inference-server"}
_PROXY = {"name": "proxy", "image": "traefik:v2", "args": ["--entryPoints.triton-http.address=:18000"]}

# Written for these tests, in the shapes of the charts under deploy/ in triton-inference-server/server.
CHARTS = {
    "aws": chart(
        "--model-store=s3://bucket/model_repository",
        *POLL,
        env=[from_secret(f"AWS_{key}", "aws-credentials") for key in AWS],
        others=[named("Secret", "aws-credentials", data={"AWS_SECRET_ACCESS_KEY": "aHVudGVyMg=="})],
    ),
    "gcp": chart("--model-store=gs://bucket/model_repository"),
    "oci": chart(
        "--model-store=s3://https://tenant.compat.objectstorage.example.com:443/bucket",
        *POLL,
        env=[from_secret(f"AWS_{key}", "oci-credentials", f"OCI_{key}") for key in AWS],
    ),
    "fleetcommand": chart(
        "--model-repository=s3://bucket/model_repository",
        env=[from_secret(f"AWS_{key}", "aws-credentials") for key in (*AWS, "SESSION_TOKEN")],
        service_spec={"type": "NodePort"},
    ),
    "k8s-onprem": chart(
        "--model-repository=/models",
        volume={"nfs": {"server": "nfs.example.com", "path": "/srv/models", "readOnly": False}},
        pod={"serviceAccountName": "example-triton-inference-server"},
        startupProbe={"httpGet": {"path": "/v2/health/ready", "port": "http"}, "failureThreshold": 30},
        service_spec={"clusterIP": "None"},
        others=[
            deployment(name="example-traefik", labels={"app": "traefik"}, pod={"containers": None})
            | {
                "spec": {
                    "selector": {"matchLabels": {"app": "traefik"}},
                    "template": {"spec": {"containers": [_PROXY]}},
                }
            },
            named("HorizontalPodAutoscaler", "triton-hpa", "autoscaling/v2", spec={"scaleTargetRef": _TARGET}),
        ],
    ),
    "gke-marketplace-app": chart(
        "--model-store=gs://bucket/25.02",
        "--strict-model-config=False",
        "--log-verbose=0",
        "--allow-gpu-metrics=True",
        env=[{"name": "LD_PRELOAD", "value": None}],
        pod={"securityContext": None},
        securityContext={"runAsUser": 1000},
    ),
}


@dataclass
class Imported:
    """What the command printed."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def documents(self):
        return list(yaml.safe_load_all(self.stdout))

    @property
    def spec(self):
        return self.documents[-1]["spec"]

    @property
    def server(self):
        return self.spec["server"]

    @property
    def pod(self):
        return self.server.get("podTemplate", {}).get("spec", {})

    def container(self, name):
        containers = self.pod.get("containers", []) + self.pod.get("initContainers", [])
        return next((each for each in containers if each["name"] == name), {})

    @property
    def sources(self):
        return {name: model.get("source") for name, model in self.spec["models"].items()}

    def says(self, severity, *words):
        lines = [line for line in self.stderr.splitlines() if f": {severity}: " in line]
        return any(all(word in line for word in words) for line in lines)


def imported(objects, *flags, exit_code=0):
    """Imports from standard input. What it prints must pass lint, also where a person has to complete it."""
    text = yaml.safe_dump_all(objects if isinstance(objects, list) else [objects])
    result = tritonctl("import", "--from-deployment", "-", *flags, stdin=text)
    assert result.exit_code == exit_code, result.output
    assert [each for each in lint(stdin=result.stdout) if each["severity"] == "error"] == []
    return Imported(result.exit_code, result.stdout, result.stderr)
