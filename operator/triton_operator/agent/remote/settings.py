"""From a Secret's keys, under the names that each ecosystem gives them, to each store's settings. Pure."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

Keys = Mapping[str, str]
Settings = dict[str, Any]

_S3 = {
    "access_key_id": ("AWS_ACCESS_KEY_ID", "accesskey"),
    "secret_access_key": ("AWS_SECRET_ACCESS_KEY", "secretkey"),
    "session_token": ("AWS_SESSION_TOKEN",),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AWS_S3_ENDPOINT", "S3_ENDPOINT"),
    "virtual_hosted_style_request": ("AWS_VIRTUAL_HOSTED_STYLE_REQUEST",),
    "request_payer": ("AWS_REQUEST_PAYER",),
    "skip_signature": ("AWS_SKIP_SIGNATURE",),
}
_GCS = {
    "base_url": ("STORAGE_EMULATOR_HOST", "GOOGLE_BASE_URL"),
    "bearer_token": ("GOOGLE_OAUTH_ACCESS_TOKEN",),
    "skip_signature": ("GOOGLE_SKIP_SIGNATURE",),
}
_AZURE = {
    "account_name": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT", "AccountName"),
    "account_key": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCESS_KEY", "AccountKey"),
    "sas_key": ("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY", "SharedAccessSignature"),
    "endpoint": ("AZURE_STORAGE_ENDPOINT", "BlobEndpoint"),
    "client_id": ("AZURE_CLIENT_ID",),
    "client_secret": ("AZURE_CLIENT_SECRET",),
    "tenant_id": ("AZURE_TENANT_ID",),
    "authority_host": ("AZURE_AUTHORITY_HOST",),
    "skip_signature": ("AZURE_SKIP_SIGNATURE",),
}
_HUB = {"token": ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "token"), "endpoint": ("HF_ENDPOINT",)}

CREDENTIALS = {"access_key_id", "service_account_key", "bearer_token", "account_key", "sas_key", "client_secret"}


class SettingsError(Exception):
    """Its message names a key, and never a value."""


def _line(key: str, value: str) -> str:
    """Files and `echo` leave a newline behind a value."""
    if not re.fullmatch("[ -~]*", value := value.strip()):
        raise SettingsError(f"{key} must be one line of ASCII")
    return value


def _picked(names: Mapping[str, tuple[str, ...]], *layers: Keys) -> Settings:
    """The first layer that has a setting wins."""
    settings: Settings = {}
    for setting, keys in names.items():
        values = (_line(key, layer.get(key, "")) for layer in layers for key in keys)
        if value := next(filter(None, values), None):
            settings[setting] = value
    for setting in {"endpoint", "base_url"} & settings.keys():
        address = settings[setting].rstrip("/")
        settings[setting] = address = address if "://" in address else f"https://{address}"
        if not re.fullmatch(r"https?://[-.:\[\]\w]+(/[^\s?#]*)?", address):
            raise SettingsError("the endpoint must be a URL without a user or a query")
    return settings


def s3(secret: Keys, environment: Keys) -> Settings:
    settings = _picked(_S3, secret, environment)
    if ("access_key_id" in settings) != ("secret_access_key" in settings):
        raise SettingsError("give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
    return settings


def gcs(secret: Keys, environment: Keys) -> Settings:
    """The key file is told by its content, since every tool has a name of its own for it."""
    settings = _picked(_GCS, secret, environment)
    for _, text in sorted(secret.items()):
        if (text := text.lstrip("\ufeff \r\n\t")).startswith("{"):
            try:
                kind = json.loads(text).get("type")
            except ValueError:
                kind = None
            if kind != "service_account":
                raise SettingsError("its JSON is no service account's key; download that again")
            settings["service_account_key"] = text
    return settings


def azure(secret: Keys, environment: Keys) -> Settings:
    fields = (field.partition("=") for field in secret.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    connection = {name.strip(): value for name, _, value in fields}
    if {"AccountName", "EndpointSuffix"} <= connection.keys():
        host = f"{connection['AccountName']}.blob.{connection['EndpointSuffix']}"
        connection.setdefault("BlobEndpoint", host)
    settings = _picked(_AZURE, secret, connection, environment)
    if "account_name" not in settings and "endpoint" in settings:
        settings["account_name"] = settings["endpoint"].partition("://")[2].partition(".")[0]
    if "account_name" not in settings:
        raise SettingsError("name the storage account, in AZURE_STORAGE_ACCOUNT_NAME or a connection string")
    return settings


def hub(secret: Keys, environment: Keys) -> Settings:
    return _picked(_HUB, secret, environment)


def web_headers(secret: Keys) -> dict[str, str]:
    """Never from the environment: a URL can name any host."""
    if "username" in secret:
        pair = f"{secret['username'].strip()}:{secret.get('password', '').strip()}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    if token := _line("token", secret.get("token", "")):
        return {"Authorization": f"Bearer {token}"}
    return {"Authorization": value} if (value := _line("Authorization", secret.get("Authorization", ""))) else {}


def certificates(secret: Keys) -> str | None:
    """Authorities to trust besides the image's own, as PEM."""
    text = secret.get("ca.crt") or secret.get("AWS_CA_BUNDLE") or ""
    found = re.findall("-----BEGIN CERTIFICATE-----[ -~\r\n]*?-----END CERTIFICATE-----", text)
    if text and not found:
        raise SettingsError("ca.crt or AWS_CA_BUNDLE must hold the certificates themselves, as PEM")
    return "\n".join(found) or None
