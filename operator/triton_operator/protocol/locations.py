"""Where files are, in the form that manifests and revisions store.

A URL's query may be a credential, so a location has only its digest. The queries reach the agent in a Secret.
"""

from collections.abc import Iterable
from functools import cached_property

from triton_operator.api import uris
from triton_operator.api.base import Record, digest
from triton_operator.api.models import File, ModelSpec, Source


class SourceLocation(Record):
    """A URI, with the Secret, checksum and options that are needed to read it."""

    uri: str  # without its query
    query: str = ""  # a digest
    signed: bool = False
    secret: str = ""
    sha256: str = ""
    unpack: bool = False  # if it is one file. A registry's artifact is, when all that it has is an archive.
    commit: str = ""  # of a Hugging Face repository, or a registry's manifest digest, once a revision has pinned it

    @cached_property
    def parsed(self) -> uris.Uri:
        return uris.parse(self.uri)

    @cached_property
    def key(self) -> str:
        """The key of its listing in a ListingResult."""
        terms = [self.query, self.secret, self.sha256, self.unpack]
        return f"{self.uri}#{digest(terms)}" if any(terms) else self.uri

    @property
    def pvc(self) -> str | None:
        return self.parsed.top if self.parsed.scheme == "pvc" else None

    @property
    def is_local(self) -> bool:
        """Whether its files can be used where they are, so that pods have no reason to share them."""
        return bool(self.pvc) and not self.unpack


def location_of(written: Source | File) -> SourceLocation:
    assert written.uri is not None
    uri = uris.parse(written.uri)
    return SourceLocation(
        uri=str(uri),
        query=_query_key(uri.query) if uri.query else "",
        signed=uri.is_signed,
        secret=written.secret_ref.name if written.secret_ref else "",
        sha256=(written.sha256 or "").lower(),
        unpack=isinstance(written, Source) and (uri.is_archive or (uri.is_oci and not uri.path)),
    )


def locations_of(models: Iterable[ModelSpec]) -> list[SourceLocation]:
    locations = (location_of(written) for model in models for written in model.references())
    return [location for _, location in sorted({location.key: location for location in locations}.items())]


def uses_registry(models: Iterable[ModelSpec]) -> bool:
    return any(uris.parse(uri).is_oci for model in models for uri in model.uris())


def queries_of(models: Iterable[ModelSpec]) -> dict[str, str]:
    queries = (uris.parse(uri).query for model in models for uri in model.uris())
    return {_query_key(query): query for query in queries if query}


def _query_key(query: str) -> str:
    return digest(query, 16)
