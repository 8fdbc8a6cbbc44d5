"""Azure against Azurite. Google's storage, and every cloud's identity, against fakes in front of MinIO."""

import base64
import json
import secrets
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from azure.storage.blob import BlobServiceClient, generate_container_sas
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.agent.test_s3 import from_bucket
from tests.stores.fakes import FakeWeb, relayed
from tests.stores.servers import Azurite

FILES = {"1/model.py": b"code", "1/with space \xe9%": b"weights"}
TOMORROW = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.mark.download
def test_azure(new_pod, azurite):
    with BlobServiceClient.from_connection_string(azurite.connection_string) as service:
        container = service.create_container(name := f"c{secrets.token_hex(4)}")
        for path, data in (FILES | {"1": b""}).items():
            container.upload_blob(f"m/{path}", data)
    account = {"AZURE_STORAGE_ACCOUNT": azurite.account, "AZURE_STORAGE_ENDPOINT": azurite.endpoint}
    token = generate_container_sas(azurite.account, name, azurite.key, permission="rl", expiry=TOMORROW)

    for secret in (
        {"AZURE_STORAGE_CONNECTION_STRING": azurite.connection_string},
        account | {"AZURE_STORAGE_KEY": azurite.key},
        account | {"AZURE_STORAGE_SAS_TOKEN": f"?{token}"},
    ):
        pod = new_pod()
        pod.serve(from_bucket(f"az://{name}/m", pod.mount_secret(secret)))
        assert pod.files() == FILES

    forged = token.replace("sp=rl", "sp=rwl")
    for uri, secret, reason in (
        (f"az://{name}/absent", {"AZURE_STORAGE_KEY": azurite.key}, "SourceNotFound"),
        (f"az://{name}/m", {"AZURE_STORAGE_KEY": base64.b64encode(b"wrong").decode()}, "SourceForbidden"),
        (f"az://{name}/m", {"AZURE_STORAGE_SAS_TOKEN": forged}, "SourceForbidden"),
        (f"az://{name}/m", {}, "NoCredentials"),
    ):
        pod = new_pod()
        failure = pod.first_failure(from_bucket(uri, pod.mount_secret(account | secret)))
        assert (failure.reason, "sig=" in failure.message) == (reason, False)


def fake_gcs(minio, accepts):
    """Google's XML API is S3's, apart from the sign-in."""

    def answer(request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        request.path = request.path.replace("%2D", "-")  # MinIO takes no escapes in a bucket's name
        return relayed(request, minio.url) if accepts(token) else (401, {}, b"<Code>AuthenticationRequired</Code>")

    return FakeWeb(answer)


def service_account():
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    fields = {"private_key": pem.decode(), "private_key_id": "1", "client_email": "models@example.invalid"}

    def has_signed(token):
        text, _, signature = token.rpartition(".")
        signed = key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
        return base64.urlsafe_b64encode(signed).decode().rstrip("=") == signature

    return json.dumps({"type": "service_account", **fields}), has_signed


def test_google_with_a_service_accounts_key(new_pod, minio, bucket):
    bucket.put(FILES)
    bucket.make_public()
    (key, has_signed), (other, _) = service_account(), service_account()
    right, wrong = new_pod(), new_pod()
    with fake_gcs(minio, has_signed) as gcs:
        uri, endpoint = f"gs://{bucket.name}/m", {"STORAGE_EMULATOR_HOST": gcs.url}
        right.serve(from_bucket(uri, right.mount_secret(endpoint | {"key.json": key})))
        failure = wrong.first_failure(from_bucket(uri, wrong.mount_secret(endpoint | {"key.json": other})))
    assert (right.files(), failure.reason) == (FILES, "SourceForbidden")


def test_google_with_an_object_that_it_would_decompress(pod, minio, bucket):
    bucket.put(FILES)
    bucket.make_public()

    def answer(request):
        request.path = request.path.replace("%2D", "-")
        status, headers, body = relayed(request, minio.url)
        return status, headers | ({} if "?" in request.path else {"Content-Length": None}), body

    with FakeWeb(answer) as gcs:
        credentials = pod.mount_secret({"STORAGE_EMULATOR_HOST": gcs.url, "GOOGLE_SKIP_SIGNATURE": "true"})
        failure = pod.first_failure(from_bucket(f"gs://{bucket.name}/m", credentials))
    assert (failure.permanent, "Content-Encoding" in failure.message) == (True, True)


def test_google_with_workload_identity(pod, minio, bucket, monkeypatch):
    bucket.put(FILES)
    bucket.make_public()
    grant = json.dumps({"access_token": "the-pods-token", "expires_in": 3600}).encode()
    with FakeWeb(lambda _: (200, {}, grant)) as metadata, fake_gcs(minio, "the-pods-token".__eq__) as gcs:
        monkeypatch.setenv("GCE_METADATA_HOST", metadata.address)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.url)
        pod.serve(from_bucket(f"gs://{bucket.name}/m", {}))
    assert pod.files() == FILES


def test_amazon_with_pod_identity(pod, minio, bucket, monkeypatch, tmp_path):
    bucket.put(FILES)
    (tmp_path / "token").write_text("the-pods-token")
    grant = {
        "AccessKeyId": minio.user,
        "SecretAccessKey": minio.password,
        "Token": "",
        "Expiration": TOMORROW.isoformat(),
    }

    def answer(request):
        return (200 if request.headers["Authorization"] == "the-pods-token" else 403, {}, json.dumps(grant).encode())

    with FakeWeb(answer) as agent:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{agent.url}/v1/credentials")
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", minio.url)
        pod.serve(from_bucket(f"{bucket.uri}/m", {}))
    assert pod.files() == FILES


def test_amazon_with_a_role_for_the_service_account(new_pod, minio, bucket, monkeypatch, tmp_path, authority):
    bucket.put(FILES)
    grant = f"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
        <AccessKeyId>{minio.user}</AccessKeyId><SecretAccessKey>{minio.password}</SecretAccessKey>
        <SessionToken></SessionToken><Expiration>{TOMORROW.isoformat()}</Expiration>
        </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""

    def answer(request):
        token = parse_qs(urlsplit(request.path).query)["WebIdentityToken"]
        return (200, {}, grant.encode()) if token == ["the-pods-token"] else (403, {}, b"")

    right, wrong = new_pod(), new_pod()
    secret = {"AWS_ENDPOINT_URL": minio.url, **authority.secret}
    with FakeWeb(answer, authority) as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.url)
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/models")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        (tmp_path / "token").write_text("the-pods-token")
        right.serve(from_bucket(f"{bucket.uri}/m", right.mount_secret(secret)))
        (tmp_path / "token").write_text("a-strangers-token")
        failure = wrong.first_failure(from_bucket(f"{bucket.uri}/m", wrong.mount_secret(secret)))
    assert right.files() == FILES
    assert (failure.reason, "strangers" in failure.message) == ("NoCredentials", False)


def test_with_no_identity_only_a_public_bucket_is_read(new_pod, minio, bucket, monkeypatch):
    bucket.put(FILES)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.url)
    failure = new_pod().first_failure(from_bucket(f"{bucket.uri}/m", {}))
    assert (failure.reason, "Name a Secret in secretRef" in failure.message) == ("NoCredentials", True)
    bucket.make_public()
    assert new_pod().first_failure(from_bucket(f"{bucket.uri}/misspelt", {})).reason == "SourceNotFound"
    (pod := new_pod()).serve(from_bucket(f"{bucket.uri}/m", {}))
    assert pod.files() == FILES
