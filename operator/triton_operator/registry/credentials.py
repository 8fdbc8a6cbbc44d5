"""Find a repository's credentials in docker's config.json, which is also what a dockerconfigjson Secret has."""

import base64
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from triton_operator.api.uris import canonical_registry
from triton_operator.registry import CredentialsError


@dataclass(frozen=True)
class Credentials:
    """What a registry, or its token server, is given. They are all empty for an anonymous client."""

    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # an OAuth refresh token, which is exchanged for tokens
    registry_token: str = field(default="", repr=False)  # a token that the registry takes as it is

    @property
    def basic(self) -> str:
        """The value of an Authorization header, or nothing."""
        pair = f"{self.username}:{self.password}".encode(errors="replace")
        return f"Basic {base64.b64encode(pair).decode()}" if self.username or self.password else ""


ANONYMOUS = Credentials()


def parse_config(text: str) -> dict[str, Any]:
    try:
        config = json.loads(text or "{}")
    except (RecursionError, ValueError):
        config = None
    sections = ("auths", "credHelpers")
    if not isinstance(config, dict) or not all(isinstance(config.get(key) or {}, dict) for key in sections):
        raise CredentialsError("the docker config is not a JSON object with `auths`. Write it again")
    return config


def matching_key(keys: Iterable[str], repository: str) -> str | None:
    """Match as the kubelet does: a key may have a scheme, a port, a path and `*`, and the most specific key wins."""
    host, _, name = repository.partition("/")
    labels, ranks = host.removesuffix(":443").split("."), {}
    for key in keys:
        pattern, _, path = re.sub("^https?://", "", key).partition("/")
        patterns = canonical_registry(pattern).removesuffix(":443").replace("[", "[[]").split(".")
        path = re.sub("^v[12](/|$)", "", path).strip("/")
        is_host = len(patterns) == len(labels) and all(map(_label_matches, labels, patterns))
        if is_host and (not path or f"{name}/".startswith(f"{path}/")):
            ranks[key] = (len(path), "*" not in pattern)
    return max(ranks, key=ranks.__getitem__, default=None)


def _label_matches(label: str, pattern: str) -> bool:
    """A `*` does not match a port."""
    return label.count(":") == pattern.count(":") and fnmatchcase(label, pattern)


def from_config(config: dict[str, Any], repository: str) -> Credentials:
    auths = config.get("auths") or {}
    if (key := matching_key(auths, repository)) is None:
        return ANONYMOUS
    try:
        entry = {name.lower(): value.strip() for name, value in auths[key].items() if isinstance(value, str)}
        username, password = entry.get("username", ""), entry.get("password", "")
        if encoded := entry.get("auth"):
            username, password = base64.b64decode(f"{encoded}==").decode().rstrip("\r\n").split(":", 1)
    except (AttributeError, ValueError):
        cause = f"the docker config's entry for {repository.partition('/')[0]} is malformed"
        raise CredentialsError(f"{cause}. Give it `auth`, which is USER:PASSWORD in base64") from None
    return Credentials(username, password, entry.get("identitytoken", ""), entry.get("registrytoken", ""))
