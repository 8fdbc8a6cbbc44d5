"""A real Argo CD: its application controller and repository server, with Redis and local Git repositories."""

import json
import os
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from itertools import groupby

import yaml

import triton_sandbox
from tests.cluster.harness import ROOT, eventually
from tests.cluster.stand_ins import installed, stand_in_crd

PACKAGES = "argocd-cli==3.4.3", "redis-server==8.8.0"
GROUP = "argoproj.io"
# Like the real ones, they have no status subresource.
STAND_INS = [
    stand_in_crd(GROUP, "v1alpha1", kind, f"{kind.lower()}s", has_status=False)
    for kind in ("Application", "AppProject")
]
# On the sandbox's network, so only one Argo CD can run at a time.
REDIS_PORT, REPO_SERVER_PORT = 16379, 18081
LISTENS = "import socket, sys; [socket.create_connection(('127.0.0.1', port)) for port in sys.argv[1:]]"


def settings(cluster, folder, components):
    """What a kustomization that installs Argo CD gives, of which only the settings are needed here."""
    shutil.copytree(ROOT / "gitops", folder / "triton-operator/gitops")
    labels = {"app.kubernetes.io/part-of": "argocd"}
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm", "labels": labels}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argocd-secret", "labels": labels}}
        | {"stringData": {"server.secretkey": "only the API server of Argo CD uses it"}},
    ]
    (install := folder / "install").mkdir()
    (install / "argocd.yaml").write_text(yaml.safe_dump_all(objects))
    (install / "kustomization.yaml").write_text(f"resources: [argocd.yaml]\n{components}")
    return cluster.run("kustomize", "build", str(install)).stdout


@contextmanager
def argo_cd(sandbox, cluster, namespace, folder, components):
    """Run it, with its settings and Applications in a new namespace."""
    programs = triton_sandbox.programs("argocd", *PACKAGES) / "bin"
    env = {
        "PATH": sandbox.env["PATH"],
        "HOME": str(folder),
        "TMPDIR": str(folder),
        **sandbox.client_settings,
        "ARGOCD_FAKE_IN_CLUSTER": "true",
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_ASK_PASS_SOCK": "ask-pass.sock",  # relative, because a socket's path must be short
    }
    shared = f"--redis=127.0.0.1:{REDIS_PORT}", "--metrics-port=0", "--logformat=text", "--loglevel=warn"

    @contextmanager
    def running(name, program, *arguments):
        command, log = sandbox.command([str(programs / program), *arguments]), folder / f"{name}.log"
        options = {"env": env | {"ARGOCD_BINARY_NAME": name}, "cwd": folder, "start_new_session": True}
        with log.open("w") as out, subprocess.Popen(command.argv, stdout=out, stderr=out, **options) as process:
            try:
                yield
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                print(f"{name}:\n{log.read_text()[-3000:]}")  # pytest shows it only if the test failed

    with ExitStack() as stack:
        stack.enter_context(installed(cluster, STAND_INS))
        cluster.create_namespace(namespace)
        stack.callback(cluster.kubectl, "delete", "namespace", namespace, "--wait=false")
        cluster.kubectl("apply", "-n", namespace, "-f=-", stdin=settings(cluster, folder, components))
        stack.enter_context(running("redis", "redis-server", "--bind", "127.0.0.1", "--port", str(REDIS_PORT)))
        listen = "--address=127.0.0.1", f"--port={REPO_SERVER_PORT}", "--metrics-address=127.0.0.1", "--disable-tls"
        stack.enter_context(running("argocd-repo-server", "argocd", *shared, *listen))
        probe = sandbox.command(["python3", "-c", LISTENS, str(REDIS_PORT), str(REPO_SERVER_PORT)])
        eventually(lambda: cluster.run(*probe.argv, check=False).returncode == 0, "Argo CD's repository server")
        controller = f"--namespace={namespace}", f"--repo-server=127.0.0.1:{REPO_SERVER_PORT}"
        controller += "--repo-server-plaintext", "--persist-resource-health"
        stack.enter_context(running("argocd-application-controller", "argocd", *shared, *controller))
        yield


class Watch:
    """Records every state of one object in `states`."""

    def __init__(self, cluster, collection, name):
        path = f"{collection}?watch=1&resourceVersion=0&fieldSelector=metadata.name={name}"
        self._process = subprocess.Popen(["kubectl", "get", "--raw", path], env=cluster.env, stdout=subprocess.PIPE)
        self.states = []
        threading.Thread(target=self._record, daemon=True).start()

    def _record(self):
        with self._process as process:
            for line in process.stdout:
                if line.endswith(b"\n"):
                    self.states.append(json.loads(line)["object"])

    def close(self):
        self._process.kill()


class Application:
    """An Application that syncs, prunes and heals by itself."""

    def __init__(self, ns, argo_namespace, folder, *, server_side, project=None):
        self._ns, self._at, self.folder = ns, ("-n", argo_namespace), folder
        self.name, self.commits = f"{ns.name}-{folder.name}", []
        folder.mkdir()
        self._git("init", "--initial-branch=main")
        destination = {"server": "https://kubernetes.default.svc", "namespace": ns.name}
        everything = {"sourceRepos": ["*"], "destinations": [destination]}
        everything["clusterResourceWhitelist"] = [{"group": "*", "kind": "*"}]
        self._apply("AppProject", everything | (project or {}))
        self.spec = {
            "project": self.name,
            "source": {"repoURL": folder.as_uri(), "path": ".", "targetRevision": "main"},
            "destination": destination,
            "syncPolicy": {
                "automated": {"prune": True, "selfHeal": True},
                "syncOptions": ["ServerSideApply=true"] * server_side,
            },
        }
        self._watch = Watch(ns.cluster, f"/apis/{GROUP}/v1alpha1/namespaces/{argo_namespace}/applications", self.name)

    @property
    def history(self):
        """Every status that Argo CD has given it."""
        return [each["status"] for each in list(self._watch.states) if "sync" in each.get("status", {})]

    def close(self):
        self._watch.close()
        self._ns.cluster.kubectl("delete", "applications", self.name, "--ignore-not-found", *self._at)
        steps = groupby((each["sync"].get("revision", "")[:7], *verdict(each)) for each in self.history)
        print(*(step for step, _ in steps), *self.history[-1:], sep="\n")

    def _apply(self, kind, spec):
        body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": kind, "metadata": {"name": self.name}, "spec": spec}
        self._ns.cluster.apply(body, *self._at)

    def _git(self, *args):
        author = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
        return self._ns.cluster.run("git", "-C", str(self.folder), *author, *args).stdout.strip()

    def commit(self, *objects):
        """Make these the content of the repository, beside any files that the test has put there."""
        if objects:
            (self.folder / "objects.yaml").write_text(yaml.safe_dump_all(objects))
        self._git("add", "--all")
        self._git("commit", "--message=Change")
        return self._pushed()

    def revert(self):
        self._git("revert", "--no-edit", "HEAD")
        return self._pushed()

    def _pushed(self):
        self.commits.append(self._git("rev-parse", "HEAD"))
        self._apply("Application", self.spec)
        self.refresh()
        return self

    def refresh(self):
        """Have Argo CD compare now, as Git's webhook does, and return the status afterwards."""
        annotation, cluster = "argocd.argoproj.io/refresh", self._ns.cluster
        cluster.kubectl("annotate", "applications", self.name, f"{annotation}=normal", "--overwrite", *self._at)

        def refreshed():
            body = cluster.get("applications", self.name, *self._at)
            return annotation not in body["metadata"].get("annotations", {}) and body["status"]

        return eventually(refreshed, "Argo CD to compare")

    def since_synced(self, commit=None):
        """The statuses at a commit, from the first in which it is synced."""
        at_commit = [each for each in self.history if each["sync"].get("revision") == (commit or self.commits[-1])]
        first = next((n for n, each in enumerate(at_commit) if each["sync"]["status"] == "Synced"), len(at_commit))
        return at_commit[first:]

    def wait_for(self, health):
        """Wait until the last commit is synced and has this health, also in a new comparison. Return that status."""

        def confirmed():
            is_seen = [*map(verdict, self.since_synced()[-1:])] == [("Synced", health)]
            return is_seen and verdict(status := self.refresh()) == ("Synced", health) and status

        return eventually(confirmed, health)

    def drifts(self):
        """The commits that were out of sync again after they had been in sync."""
        return [c for c in self.commits if any(verdict(each)[0] != "Synced" for each in self.since_synced(c))]


def verdict(status):
    return status["sync"]["status"], status.get("health", {}).get("status")
