"""Find the user's credentials where `docker login` and `oras login` keep them."""

import json
import os
import subprocess
from pathlib import Path

from triton_operator.api.uris import DOCKER_HUB
from triton_operator.cli import files
from triton_operator.registry import CredentialsError, credentials
from triton_operator.registry.credentials import Credentials

HELPER_TIMEOUT = 120  # A helper may wait for the user to unlock a keychain.
DOCKER_HUB_SERVER = "https://index.docker.io/v1/"


def find_credentials(repository: str, config_file: Path | None) -> Credentials:
    file = config_file or Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    config = credentials.parse_config(files.read(file).decode("utf-8-sig", "replace").strip() if file.exists() else "")
    helpers, registry = config.get("credHelpers") or {}, repository.partition("/")[0]
    key = credentials.matching_key(helpers, repository)
    if helper := helpers[key] if key else config.get("credsStore"):
        server = DOCKER_HUB_SERVER if registry == DOCKER_HUB else registry
        return _ask(f"docker-credential-{helper}", server) or credentials.from_config(config, repository)
    return credentials.from_config(config, repository)


def _ask(program: str, server: str) -> Credentials | None:
    """Its output is never quoted, because it may have the secret."""
    try:
        done = subprocess.run([program, "get"], input=server.encode(), stdout=subprocess.PIPE, timeout=HELPER_TIMEOUT)
        if done.returncode and b"credentials not found" in done.stdout:
            return None
        answer = json.loads(done.stdout)
        username, secret = str(answer["Username"]), str(answer["Secret"])
    except OSError as error:
        raise CredentialsError(f"{program} cannot be run: {error.strerror}. Install it, or put it on PATH") from None
    except (KeyError, TypeError, ValueError, subprocess.TimeoutExpired):
        raise CredentialsError(f"{program} gave no credentials. See why with `echo {server} | {program} get`") from None
    return Credentials(identity_token=secret) if username == "<token>" else Credentials(username, secret)
