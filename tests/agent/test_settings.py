import pytest

from triton_operator.agent.remote import settings


@pytest.mark.parametrize(
    ("read", "secret", "environment", "wanted"),
    [
        (settings.s3, {"accesskey": "a\n", "secretkey": "b"}, {}, {"access_key_id": "a", "secret_access_key": "b"}),
        (settings.s3, {"AWS_DEFAULT_REGION": "here"}, {"AWS_REGION": "there"}, {"region": "here"}),
        (settings.s3, {"AWS_S3_ENDPOINT": "minio:9000/"}, {}, {"endpoint": "https://minio:9000"}),
        (
            settings.gcs,
            {"any": '\ufeff{"type": "service_account"}'},
            {},
            {"service_account_key": '{"type": "service_account"}'},
        ),
        (
            settings.azure,
            {"AZURE_STORAGE_CONNECTION_STRING": "AccountName=a;AccountKey=k==;EndpointSuffix=core.chinacloudapi.cn"},
            {},
            {"account_name": "a", "account_key": "k==", "endpoint": "https://a.blob.core.chinacloudapi.cn"},
        ),
        (
            settings.azure,
            {
                "AZURE_STORAGE_CONNECTION_STRING": "BlobEndpoint=https://a.blob.example/;SharedAccessSignature=sv=1&sig=x"
            },
            {},
            {"account_name": "a", "sas_key": "sv=1&sig=x", "endpoint": "https://a.blob.example"},
        ),
        (settings.azure, {}, {"AZURE_STORAGE_ACCOUNT": "a"}, {"account_name": "a"}),
        (
            settings.hub,
            {"HUGGING_FACE_HUB_TOKEN": "t"},
            {"HF_ENDPOINT": "http://m"},
            {"token": "t", "endpoint": "http://m"},
        ),
    ],
)
def test_settings_are_read_under_the_names_that_common_tools_use(read, secret, environment, wanted):
    assert read(secret, environment) == wanted


@pytest.mark.parametrize(
    ("read", "secret"),
    [
        (settings.s3, {"AWS_SECRET_ACCESS_KEY": "hush"}),
        (settings.s3, {"AWS_ENDPOINT_URL": "https://user:hush@host"}),
        (settings.gcs, {"key.json": '{"hush"'}),
        (settings.azure, {"AZURE_STORAGE_KEY": "hush"}),
        (settings.hub, {"HF_TOKEN": "hush\nhush"}),
    ],
)
def test_an_error_never_quotes_a_value(read, secret):
    with pytest.raises(settings.StoreSettingsError, match=r"^(?!.*hush)"):
        read(secret, {})
