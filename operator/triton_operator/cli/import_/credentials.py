"""Passes the Deployment's cloud credentials on to the agent. No Secret is read: only references to them are copied."""

import re
from collections.abc import Collection, Mapping

from triton_operator.api.base import Json
from triton_operator.cli.import_.command import STORES_WITH_SECRETS
from triton_operator.cli.import_.command_line import CommandLine, environment
from triton_operator.cli.import_.shell import UNKNOWN
from triton_operator.cli.import_.storage import Storage, fillers
from triton_operator.cli.import_.workload import Workload
from triton_operator.workloads.flags import literal

_CREDENTIALS = {
    "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "gs": (),
    "az": ("AZURE_STORAGE_KEY",),
}
_SETTINGS = {
    "s3": ("AWS_DEFAULT_REGION", "AWS_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    "az": ("AZURE_STORAGE_ACCOUNT",),
}
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_UNREAD = ("TRITON_CLOUD_CREDENTIAL_PATH", "AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE")
_CERTIFICATES = re.compile("_CA_BUNDLE$|^SSL_CERT_|^/etc/(ssl|pki)|/ca-certificates")
_NEW_SECRET = "Create a Secret with the store's credentials, and pass --secret"


def find_credentials(workload: Workload, line: CommandLine, storage: Storage, secret: str | None) -> None:
    """Fills in `storage`. `secret` takes the place of whatever the Deployment has."""
    schemes = [scheme for scheme in _CREDENTIALS if any(str(uri).startswith(f"{scheme}://") for uri in storage.uris)]
    if not schemes:
        if secret and (scheme := str(storage.uris[0]).partition("://")[0]) in STORES_WITH_SECRETS:
            storage.secrets[scheme] = secret
        elif secret:
            workload.warn((), "--secret is not used, since the models are in no bucket. Leave it out.")
        return
    exported = {name: value for name, value in line.exported.items() if UNKNOWN not in value}
    entries = environment(workload) | {name: {"name": name, "value": literal(text)} for name, text in exported.items()}
    whole_secrets = [each for each in workload.container.get("envFrom", []) if "secretRef" in each]
    for container in fillers(workload, storage):  # The agent takes over their work, and so needs their credentials.
        entries |= {each["name"]: each for each in container.get("env", [])}
        whole_secrets += [each for each in container.get("envFrom", []) if "secretRef" in each]

    for scheme in schemes:
        if scheme == "gs":
            found = _from_key_file(workload, line, storage, secret)
        else:
            given = [entries[name] for name in (*_CREDENTIALS[scheme], *_SETTINGS[scheme]) if name in entries]
            found = secret or _named_secret(given) or _whole_secret(workload, storage, given, whole_secrets)
            _pass_variables(workload, storage, given, found)
        storage.secrets |= {scheme: found} if found else {}
    for proxy in (entry for name, entry in entries.items() if name.upper() in _PROXIES):
        storage.give_agent(proxy)
    _pass_referred_variables(storage, entries)
    _report_certificates(workload, entries)

    at = (*workload.at_container, "env")
    unread = [name for name in _UNREAD if name in entries]
    unread += [each["mountPath"] for each in workload.container.get("volumeMounts", []) if "/.aws" in each["mountPath"]]
    if unread and not secret:
        workload.error(at, f"the agent does not read {' or '.join(unread)}. {_NEW_SECRET}.")
    if moved := ", ".join(sorted(storage.moved_variables & line.variables.keys())):
        fix = "If a model's own code needs them, add them to server.env"
        workload.warn(at, f"the agent reads the store now, so Triton no longer gets {moved}. {fix}.")


def _pass_referred_variables(storage: Storage, entries: Mapping[str, Json]) -> None:
    """The kubelet expands $(NAME) only from an earlier variable of the same container."""
    for name, entry in reversed(list(entries.items())):
        given = storage.agent.get("env", [])
        if any(f"$({name})" in each.get("value", "") for each in given):
            storage.agent["env"] = [entry, *(each for each in given if each["name"] != name)]


def _report_certificates(workload: Workload, entries: Collection[str]) -> None:
    mounts = (each["mountPath"] for each in workload.container.get("volumeMounts", []))
    if found := next(filter(_CERTIFICATES.search, (*entries, *mounts)), None):
        fix = "If the store needs that certificate authority, add it to the sources' Secret as ca.crt"
        workload.warn(workload.at_container, f"the agent reads the store now, and does not get {found}. {fix}.")


def _is_credential(entry: Json) -> bool:
    return any(entry["name"] in names for names in _CREDENTIALS.values())


def _secret_of(entry: Json) -> str | None:
    """A secretRef can stand for a variable only if the Secret's key has the variable's name."""
    reference = entry.get("valueFrom", {}).get("secretKeyRef", {})
    return reference["name"] if reference.get("key") == entry["name"] else None


def _named_secret(given: list[Json]) -> str | None:
    secrets = {_secret_of(entry) for entry in given if _is_credential(entry)}
    return secrets.pop() if len(secrets) == 1 else None


def _whole_secret(workload: Workload, storage: Storage, given: list[Json], sources: list[Json]) -> str | None:
    """With no variable for them, the credentials may be in any Secret of `envFrom`."""
    if not sources or any(map(_is_credential, given)):
        return None
    names = [each["secretRef"]["name"] for each in sources]
    cause = f"the agent also gets the Secret {' and '.join(names)}, which may have the store's credentials"
    workload.warn((*workload.at_container, "envFrom"), f"{cause}. To name the right one, pass --secret.")
    if sources == [{"secretRef": {"name": names[0]}}]:
        return str(names[0])
    storage.agent["envFrom"] = sources
    return None


def _pass_variables(workload: Workload, storage: Storage, given: list[Json], secret: str | None) -> None:
    """What the secretRef does not cover goes into the agent's environment, unless the repository's URL said it."""
    from_url = {each["name"] for each in storage.agent.get("env", [])}
    for entry in given:
        name = entry["name"]
        storage.moved_variables |= {name} if _is_credential(entry) else set()
        if name in from_url or (secret and (_is_credential(entry) or _secret_of(entry) == secret)):
            continue
        storage.give_agent(entry)
        if _is_credential(entry) and "value" in entry:
            workload.warn((*workload.at_container, "env"), f"{name} is in the manifest as text. {_NEW_SECRET}.")


def _from_key_file(workload: Workload, line: CommandLine, storage: Storage, secret: str | None) -> str | None:
    if _KEY_FILE not in line.variables:
        return secret
    mounted = workload.mount_of(line.variables[_KEY_FILE])
    found: str | None = mounted[1].get("secret", {}).get("secretName") if mounted else None
    if mounted and found:
        storage.moved_variables.add(_KEY_FILE)
        storage.replaced_volumes.add(mounted[0]["name"])
    elif not secret:
        workload.error((*workload.at_container, "env"), f"{_KEY_FILE} is not a file of a Secret. {_NEW_SECRET}.")
    return secret or found
