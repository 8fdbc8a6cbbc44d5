"""Translate a Secret and the environment into each store's settings, accepting the names that common tools use."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

Variables = Mapping[str, str]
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


class StoreSettingsError(Exception):
    """An invalid setting. Its message may name a key of the Secret, but never a value."""


def _one_line(key: str, value: str) -> str:
    """Strip the newline that editors and `echo` leave after a value, and check that one line is left."""
    if not re.fullmatch("[ -~]*", value := value.strip()):
        raise StoreSettingsError(f"{key} must be one line of ASCII")
    return value


def _collect(names: Mapping[str, tuple[str, ...]], *layers: Variables) -> Settings:
    """Take each setting from the first layer that has it."""
    settings: Settings = {}
    for setting, keys in names.items():
        values = (_one_line(key, layer.get(key, "")) for layer in layers for key in keys)
        if value := next(filter(None, values), None):
            settings[setting] = value
    for setting in {"endpoint", "base_url"} & settings.keys():
        address = settings[setting].rstrip("/")
        settings[setting] = address = address if "://" in address else f"https://{address}"
        if not re.fullmatch(r"https?://[-.:\[\]\w]+(/[^\s?#]*)?", address):
            raise StoreSettingsError("the endpoint must be a URL without a user or a query")
    return settings


def s3(secret: Variables, environment: Variables) -> Settings:
    settings = _collect(_S3, secret, environment)
    if ("access_key_id" in settings) != ("secret_access_key" in settings):
        raise StoreSettingsError("give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither")
    return settings


def gcs(secret: Variables, environment: Variables) -> Settings:
    """The key file is recognised by its content, because every tool has its own name for it."""
    settings = _collect(_GCS, secret, environment)
    for _, text in sorted(secret.items()):
        if (text := text.lstrip("\ufeff \r\n\t")).startswith("{"):
            try:
                key_type = json.loads(text).get("type")
            except ValueError:
                key_type = None
            if key_type != "service_account":
                raise StoreSettingsError("the JSON is not a service account key; download the key again")
            settings["service_account_key"] = text
    return settings


def azure(secret: Variables, environment: Variables) -> Settings:
    fields = (field.partition("=") for field in secret.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    connection = {name.strip(): value for name, _, value in fields}
    if {"AccountName", "EndpointSuffix"} <= connection.keys():
        host = f"{connection['AccountName']}.blob.{connection['EndpointSuffix']}"
        connection.setdefault("BlobEndpoint", host)
    settings = _collect(_AZURE, secret, connection, environment)
    if "account_name" not in settings and "endpoint" in settings:
        settings["account_name"] = settings["endpoint"].partition("://")[2].partition(".")[0]
    if "account_name" not in settings:
        raise StoreSettingsError("name the storage account, in AZURE_STORAGE_ACCOUNT_NAME or a connection string")
    return settings


def hub(secret: Variables, environment: Variables) -> Settings:
    return _collect(_HUB, secret, environment)


def http_headers(secret: Variables) -> dict[str, str]:
    """Credentials for a URL never come from the environment, because a URL can name any host."""
    if "username" in secret:
        pair = f"{secret['username'].strip()}:{secret.get('password', '').strip()}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    if token := _one_line("token", secret.get("token", "")):
        return {"Authorization": f"Bearer {token}"}
    return {"Authorization": value} if (value := _one_line("Authorization", secret.get("Authorization", ""))) else {}


def ca_certificates(secret: Variables) -> str | None:
    """Return the CAs to trust besides the image's own, as PEM."""
    text = secret.get("ca.crt") or secret.get("AWS_CA_BUNDLE") or ""
    found = re.findall("-----BEGIN CERTIFICATE-----[ -~\r\n]*?-----END CERTIFICATE-----", text)
    if text and not found:
        raise StoreSettingsError("ca.crt or AWS_CA_BUNDLE must contain the certificates themselves, as PEM")
    return "\n".join(found) or None
