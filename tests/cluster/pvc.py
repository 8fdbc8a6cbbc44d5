"""A PersistentVolumeClaim with model files on it."""

import json

from tests.cluster.models import CLIENT_IMAGE

WRITE = """
import json, pathlib, sys
for name, text in json.load(sys.stdin).items():
    path = pathlib.Path("/claim", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
"""


class Pvc:
    """A PVC with a pod that writes to it. Without a StorageClass, as in the sandbox, it is a folder on the node."""

    def __init__(self, ns, name="models"):
        self.ns, self.name, self._volume = ns, name, None
        size = {"storage": "1Gi"}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}
        if not ns.cluster.get("storageclasses")["items"]:
            self._volume = f"{ns.name}-{name}"
            folder = {"path": f"/var/lib/test-volumes/{self._volume}", "type": "DirectoryOrCreate"}
            volume = {"accessModes": spec["accessModes"], "capacity": size, "hostPath": folder}
            ns.cluster.apply(_object("PersistentVolume", self._volume, volume))
            spec["volumeName"] = self._volume
        ns.apply(_object("PersistentVolumeClaim", name, spec))

        mount = {"name": "claim", "mountPath": "/claim"}
        container = {"name": "writer", "image": CLIENT_IMAGE, "command": ["sleep", "3600"], "volumeMounts": [mount]}
        pod = {
            "containers": [container],
            "securityContext": {"runAsUser": 0},
            "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "claim", "persistentVolumeClaim": {"claimName": name}}],
        }
        level = "pod-security.kubernetes.io/enforce"
        ns.cluster.kubectl("label", "namespace", ns.name, "--overwrite", f"{level}=baseline")
        ns.apply(_object("Pod", "writer", pod))
        ns.cluster.kubectl("label", "namespace", ns.name, "--overwrite", f"{level}=restricted")
        ns.kubectl("wait", "pod/writer", "--for=condition=Ready", "--timeout=180s")

    def python(self, code, stdin=""):
        self.ns.kubectl("exec", "-i", "writer", "--", "python3", "-c", code, stdin=stdin)

    def write(self, files):
        self.python(WRITE, json.dumps(files))

    def close(self):
        if self._volume:
            self.ns.cluster.kubectl("delete", "pv", self._volume, "--wait=false")


def _object(kind, name, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
