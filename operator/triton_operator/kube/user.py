"""A user's connection to a cluster, found the way that kubectl finds it.

The library's own loader lets the last file of KUBECONFIG choose the context, where kubectl lets the first,
and goes on anonymously when a credential plugin fails. So files are merged and plugins are run here, and the
library gets one cluster and one user.
"""

import asyncio
import base64
import json
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration

from triton_operator.api.base import Json
from triton_operator.kube.client import TIMEOUT, ApiError, HttpTransport, KubeClient
from triton_operator.kube.kinds import POD, Kind, Selector
from triton_operator.kube.tunnel import PROTOCOL, tunnel

MANAGER = "kubectl-triton"  # never the operator's name: these writes are the user's
POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

MAX_LINE_BYTES = 2**20

_JSON_PATCH = "application/json-patch+json"
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


class KubeconfigError(Exception):
    """The kubeconfig or its credential plugin cannot be used."""


class ForwardRefusedError(ApiError):
    """The API server did not allow a port-forward."""


class UserClient(KubeClient):
    """A client with the user's own credentials, for tritonctl."""

    def __init__(self, loaded: Any, namespace: str) -> None:
        # Certificates are still verified, but may lack extensions that kubectl does not ask for either.
        loaded.disable_strict_ssl_verification = True
        super().__init__(transport := HttpTransport(loaded, MANAGER))
        self._api = transport.api
        self.server: str = loaded.host
        self.namespace = namespace

    async def read(self, kind: Kind, namespace: str, name: str) -> Json:
        return await self._json("GET", kind.path(namespace, name))

    async def read_all(self, kind: Kind, namespace: str, selector: str) -> list[Json]:
        return [item async for items, _ in self.list_pages(kind, namespace, Selector(selector)) for item in items]

    async def try_spec(self, kind: Kind, namespace: str, name: str, spec: Json, *, exists: bool) -> Json:
        """The spec as the API server would store it. Nothing is written."""
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        if exists:
            patch, headers = [{"op": "replace", "path": "/spec", "value": spec}], {"Content-Type": _JSON_PATCH}
            return dict((await self._json("PATCH", kind.path(namespace, name), patch, query, headers))["spec"])
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "spec": spec}
        return dict((await self._json("POST", kind.path(namespace), body, query))["spec"])

    @property
    def _options(self) -> Json:
        """For a request that lasts, which would take a connection from the library's limited pool."""
        rest = self._api.rest_client
        return {"ssl": rest.ssl_context, "server_hostname": rest.configuration.tls_server_name, "proxy": rest.proxy}

    async def log_lines(self, namespace: str, pod: str, query: Json) -> AsyncIterator[str]:
        """Yields each line as it arrives, with its time in front. The rest of a very long line is dropped."""
        path, given = f"{POD.path(namespace, pod)}/log", [(key, value) for key, value in query.items() if value]
        _, url, headers, *_ = await self._api.param_serialize(
            "GET", path, query_params=[*given, ("timestamps", True)], auth_settings=["BearerToken"]
        )
        timeout = aiohttp.ClientTimeout(connect=TIMEOUT, sock_read=None if query.get("follow") else TIMEOUT)
        try:
            async with (
                aiohttp.ClientSession(trust_env=True, timeout=timeout) as http,
                http.get(url, headers=headers, **self._options) as response,
            ):
                if not response.ok:
                    raise ApiError(response.status, _message_of(await response.text(errors="replace")))
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (line[:MAX_LINE_BYTES] for line in (rest + chunk).split(b"\n"))
                    for line in lines:
                        yield line.decode(errors="backslashreplace")
                if rest:
                    yield rest.decode(errors="backslashreplace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"GET {path}: {error!r}") from error

    @asynccontextmanager
    async def forward(self, namespace: str, pod: str, port: int) -> AsyncIterator[str]:
        """Yields a local address that leads to the pod's port."""
        path, options = f"{POD.path(namespace, pod)}/portforward", self._options

        async def dial() -> aiohttp.ClientWebSocketResponse:
            _, url, headers, *_ = await self._api.param_serialize(
                "GET", path, query_params=[("ports", port)], auth_settings=["BearerToken"]
            )
            try:
                async with asyncio.timeout(TIMEOUT):
                    return await http.ws_connect(url, headers=headers, protocols=[PROTOCOL], max_msg_size=0, **options)
            except aiohttp.WSServerHandshakeError as error:
                raise ForwardRefusedError(error.status, f"the port-forward to pod {pod} was refused") from error
            except (aiohttp.ClientError, TimeoutError) as error:
                raise ApiError(0, f"GET {path}: {error!r}") from error

        async with aiohttp.ClientSession(trust_env=True) as http, tunnel(dial) as address:
            yield address


def _message_of(answer: str) -> str:
    try:
        return str(json.loads(answer)["message"])
    except _MALFORMED:
        return answer


async def connect(kubeconfig: Path | None, context: str | None) -> UserClient:
    """With fresh credentials each time. With no kubeconfig at all, a pod uses its service account."""
    paths = [kubeconfig] if kubeconfig else _default_paths()
    present = list(filter(os.path.exists, paths))
    loaded = Configuration()
    try:
        if present:
            chosen = _choose(present, context)
            await config.load_kube_config_from_dict(await chosen.as_kubeconfig(), client_configuration=loaded)
            return UserClient(loaded, chosen.namespace)
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context):
            config.load_incluster_config(client_configuration=loaded)
            return UserClient(loaded, POD_NAMESPACE.read_text().strip())  # noqa: ASYNC240
    except (config.ConfigException, aiohttp.ClientError, OSError, *_MALFORMED) as error:
        where = _joined(present) or "this pod's service account"
        raise KubeconfigError(f"{where} cannot be used: {error}. Check it with `kubectl version`.") from error
    raise KubeconfigError(f"there is no kubeconfig at {_joined(paths)}. Set KUBECONFIG or --kubeconfig.")


def _default_paths() -> list[Path]:
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return listed or [Path("~/.kube/config").expanduser()]


@dataclass(frozen=True)
class _Context:
    cluster: Json
    user: Json
    namespace: str

    async def as_kubeconfig(self) -> Json:
        """A kubeconfig of this context alone, with its plugin's answer in place of the plugin."""
        user = {key: value for key, value in self.user.items() if key != "exec"}
        if self.user.get("tokenFile"):
            user["token"] = (await asyncio.to_thread(Path(self.user["tokenFile"]).read_text)).strip()
        if self.user.get("exec"):
            user |= await _credentials(self.user["exec"], self.cluster)
        return {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": self.cluster}],
            "users": [{"name": "it", "user": user}],
        }


def _choose(paths: Sequence[Path], context: str | None) -> _Context:
    """The first file that sets something wins."""
    known: dict[str, dict[str, Json]] = {"context": {}, "cluster": {}, "user": {}}
    for path in paths:
        try:
            document = yaml.safe_load(path.read_bytes()) or {}
            context = context or document.get("current-context")
            for section, entries in known.items():
                for entry in document.get(f"{section}s") or []:
                    entries.setdefault(entry["name"], _with_absolute_paths(entry.get(section) or {}, path.parent))
        except (yaml.YAMLError, *_MALFORMED) as error:  # whose text could quote a token
            raise KubeconfigError(f"{path} is not a kubeconfig. Check it with `kubectl config view`.") from error

    if not context or context not in known["context"]:
        lack = f'no context "{context}"' if context else "no current context"
        choices = ", ".join(known["context"]) or "it has none"
        raise KubeconfigError(f"{_joined(paths)} has {lack}. Name one with --context: {choices}.")
    chosen = known["context"][context]
    cluster = known["cluster"].get(chosen.get("cluster", ""), {})
    if not cluster.get("server"):
        raise KubeconfigError(f'context "{context}" names no cluster with a server. Fix {_joined(paths)}.')
    return _Context(cluster, known["user"].get(chosen.get("user", ""), {}), chosen.get("namespace") or "default")


def _with_absolute_paths(entry: Json, folder: Path) -> Json:
    """Paths are relative to the file that contains them. A command is a path only if it has a separator."""
    entry = entry | {key: str(folder.absolute() / entry[key]) for key in _FILE_FIELDS if entry.get(key)}
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        entry["exec"] = plugin | {"command": str(folder.absolute() / plugin["command"])}
    return entry


async def _credentials(plugin: Json, cluster: Json) -> Json:
    """Run a credential plugin. It keeps the terminal, where it may ask the user to sign in."""
    command = plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    spec = {"interactive": interactive} | ({"cluster": cluster} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    env = {each["name"]: each["value"] for each in plugin.get("env") or []}
    try:
        process = await asyncio.create_subprocess_exec(
            command,
            *plugin.get("args") or [],
            env={**os.environ, **env, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=sys.stdin if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        fix = plugin.get("installHint") or "Install it, or fix the kubeconfig."
        raise KubeconfigError(f"credential plugin {command} cannot run: {error.strerror}. {fix}") from error
    answer, _ = await process.communicate()
    if process.returncode:
        raise KubeconfigError(f"credential plugin {command} exited with {process.returncode}. Sign in again.")
    try:
        status = json.loads(answer)["status"]
        if status.get("token"):
            return {"token": status["token"]}
        pair = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
        return {key: base64.b64encode(status[field].encode()).decode() for key, field in pair.items()}
    except _MALFORMED as error:
        raise KubeconfigError(f"credential plugin {command} gave no credentials. Sign in again.") from error


def _joined(paths: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, paths))
