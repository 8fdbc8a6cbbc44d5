"""A stand-in for OpenShift's restricted-v2 SecurityContextConstraints.

A webhook gives a pod that names no user the first id of its namespace's range, as OpenShift's admission plugin does.
The API server's own admission policy then refuses any pod that has an id outside the range.
"""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from tests.cluster.harness import eventually

UID = 54321  # OpenShift's start at 1000000000, which a sandbox without root cannot map.
NAME = "restricted-v2"
GROUP = "security.openshift.io"
ADMISSION = "admissionregistration.k8s.io/v1"
PODS = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
VOLUMES = ("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "persistentVolumeClaim", "projected", "secret")
RULES = {
    "the ids must be in the namespace's range": (
        "([object.spec] + object.spec.containers + object.spec.?initContainers.orValue([])).all(each,"
        f" ['runAsUser', 'fsGroup'].all(id, each.?securityContext[?id].orValue({UID}) == {UID}))"
    ),
    "this type of volume is not allowed": (
        f"object.spec.?volumes.orValue([]).all(volume, {' || '.join(f'has(volume.{each})' for each in VOLUMES)})"
    ),
}


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        context = {"runAsUser": UID, "fsGroup": UID} | request["object"]["spec"].get("securityContext", {})
        patch = json.dumps([{"op": "add", "path": "/spec/securityContext", "value": context}])
        response = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": response | {"uid": request["uid"]}}).encode())

    def log_message(self, *_):
        pass


def _objects(namespaces, url, authority):
    def named(api_version, kind, name=NAME, **fields):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}

    selector = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]}
    webhook = {
        "name": f"scc.{GROUP}",
        "clientConfig": {"url": url, "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode()},
        "rules": [PODS],
        "namespaceSelector": selector,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [PODS], "namespaceSelector": selector},
        "validations": [{"expression": rule, "message": message} for message, rule in RULES.items()],
    }
    api = {
        "group": GROUP,
        "scope": "Cluster",
        "names": {"kind": "SecurityContextConstraints", "plural": "securitycontextconstraints"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    }
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [
        named("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"securitycontextconstraints.{GROUP}", spec=api),
        named(ADMISSION, "MutatingWebhookConfiguration", webhooks=[webhook]),
        named(ADMISSION, "ValidatingAdmissionPolicy", spec=policy),
        named(ADMISSION, "ValidatingAdmissionPolicyBinding", spec=binding),
    ]


def try_a_pod(cluster, namespace, **context):
    """Returns kubectl's result for a pod that meets the restricted Pod Security level, and has these ids."""
    container = {"name": "any", "image": "any"}
    container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"containers": [container], "securityContext": context}
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "any"}, "spec": spec})
    return cluster.run(
        "kubectl", "create", "-n", namespace, "-f=-", "--dry-run=server", "-o=json", stdin=pod, check=False
    )


@contextmanager
def enforced(cluster, listener, namespaces):
    host, port = listener.getsockname()
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(tls)
    objects = json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": _objects(namespaces, f"https://{host}:{port}", authority)}
    )
    with ThreadingHTTPServer((host, port), _Webhook, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = tls.wrap_socket(listener, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            cluster.kubectl("apply", "-f=-", stdin=objects)
            cluster.kubectl("wait", "--for=condition=Established", f"crd/securitycontextconstraints.{GROUP}")
            eventually(lambda: str(UID) in try_a_pod(cluster, namespaces[0]).stdout, "the webhook")
            eventually(lambda: "range" in try_a_pod(cluster, namespaces[0], runAsUser=1000).stderr, "the policy")
            yield
        finally:
            cluster.kubectl("delete", "--ignore-not-found", "-f=-", stdin=objects)
            server.shutdown()
