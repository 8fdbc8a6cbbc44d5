"""A client of OCI registries, with which the agent pulls and `tritonctl push` pushes.

The agent's worker imports it, so nothing here imports pydantic.
"""


class RegistryError(Exception):
    """An answer or an artifact that cannot be used. Its message has the cause and the fix, and no credentials."""


class WrongDigestError(RegistryError):
    """What the registry sent does not have the digest that names it."""


class CredentialsError(RegistryError):
    """The credentials are malformed, or cannot be sent safely."""


class StatusError(RegistryError):
    """The registry, or its token server, answered with an error. Only its code is kept, as its text may be anything."""

    def __init__(self, status: int, code: str) -> None:
        super().__init__(f"the registry answered {status} {code}".strip())
        self.status, self.code = status, code
