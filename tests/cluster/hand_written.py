"""A Triton Deployment and Service as a team writes them without the operator. Both are named `triton`."""

from tests.cluster.harness import TIMEOUT
from tests.cluster.models import IMAGE
from triton_sandbox.traffic import client_pod

LABELS = {"app": "triton"}


def deployment(name, container, replicas=1, **pod):
    """Its pods pass the restricted Pod Security level."""
    confined = client_pod(name, IMAGE)["spec"]["containers"][0]["securityContext"]
    containers = [{"name": name, "image": IMAGE, "securityContext": confined, **container}]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **pod}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def triton(*flags, ports, replicas=1):
    """It serves the folder `repository` of the PVC `models`. `ports` has their numbers by name, with HTTP first."""
    container = {
        "args": ["tritonserver", "--model-repository=/mnt/models/repository", *flags],
        "ports": [{"name": name, "containerPort": number} for name, number in ports.items()],
        "readinessProbe": {"httpGet": {"path": "/v2/health/ready", "port": next(iter(ports))}, "periodSeconds": 1},
        "volumeMounts": [{"name": "models", "mountPath": "/mnt/models"}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    volumes = [
        {"name": "models", "persistentVolumeClaim": {"claimName": "models"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "512Mi"}},
    ]
    return deployment("triton", container, replicas, volumes=volumes)


def service(targets, **spec):
    """`targets` has the target port for each of the Service's ports."""
    ports = [{"name": f"port-{port}", "port": port, "targetPort": target} for port, target in targets.items()]
    spec = {"selector": LABELS, "ports": ports, **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "triton"}, "spec": spec}


def start(ns, body):
    ns.apply(body)
    ns.kubectl("rollout", "status", "deployment", body["metadata"]["name"], f"--timeout={TIMEOUT}s")
