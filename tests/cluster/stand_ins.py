"""Stand-ins for the CRDs of programs that the tests run. No package that the project installs has the real ones.

They have no schema, so the API server neither validates their objects nor gives them defaults.
"""

import json
from contextlib import contextmanager

from tests.cluster.harness import TIMEOUT


def stand_in_crd(group, version, kind, plural, *, scope="Namespaced", has_status=True):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | ({"subresources": {"status": {}}} if has_status else {})],
        },
    }


@contextmanager
def installed(cluster, crds):
    """Only for the sandbox, since it deletes them afterwards, with all their objects."""
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": crds})
    cluster.kubectl("apply", "-f=-", stdin=listed)
    try:
        cluster.kubectl("wait", "-f=-", "--for=condition=Established", f"--timeout={TIMEOUT}s", stdin=listed)
        yield
    finally:
        cluster.kubectl("delete", "-f=-", stdin=listed)
