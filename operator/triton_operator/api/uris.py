"""The URIs that say where files are."""

import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

FORMS = (
    "s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH, hf://ORG/REPO@REVISION/PATH, pvc://NAME/PATH,"
    " oci://REGISTRY/REPO:TAG or oci://REGISTRY/REPO@sha256:DIGEST with the repository in lower case,"
    " or an https:// or http:// URL without a user, a password or a #fragment"
)
DOCKER_HUB = "docker.io"

_PORT = r"(:[0-9]{1,5})?"
_REGISTRY = rf"([-A-Za-z0-9.]+|\[[0-9A-Fa-f:.]+\]){_PORT}"
_NAME = r"[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*"
_TAG = r":[A-Za-z0-9_][-A-Za-z0-9._]{0,127}"
_REFERENCE = rf"{_TAG}|({_TAG})?@sha256:[0-9a-f]{{64}}"
_FORMS = (
    r"pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?",
    r"(s3|gs|az)://[A-Za-z0-9$][-A-Za-z0-9._]*(/.*)?",
    r"hf://[-A-Za-z0-9._]+/[-A-Za-z0-9._]+(@[^/]+)?(/.*)?",
    rf"oci://({_NAME}({_REFERENCE})?|({_REGISTRY}|{_NAME})(/{_NAME})+(({_REFERENCE})(/.*)?)?)",
    rf"https?://([-A-Za-z0-9._]+|\[[0-9A-Fa-f:.]+\]){_PORT}([/?][^#]*)?",
)
PATTERN = f"^({'|'.join(_FORMS)})$"
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")


@dataclass(frozen=True)
class Uri:
    """A parsed source URI."""

    scheme: str
    top: str  # the PVC, bucket, container, host, or repository with its registry
    path: str  # a URL's is as it was written; any other has no slash at either end
    revision: str = ""  # of a Hugging Face repository; in a registry, TAG, sha256:DIGEST or TAG@sha256:DIGEST
    query: str = ""  # of a URL. It may be a credential, so `str` leaves it out.

    def __str__(self) -> str:
        is_tag = self.is_oci and not self.revision.startswith("sha256:")
        revision = f"{':' if is_tag else '@'}{self.revision}" if self.revision else ""
        return f"{self.scheme}://{self.top}{revision}{'/' if self.path else ''}{self.path}"

    @property
    def is_url(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def is_oci(self) -> bool:
        return self.scheme == "oci"

    @property
    def is_signed(self) -> bool:
        """Then the query says who may read the file, and not which file it is."""
        return bool(re.search(r"(^|&)(x-amz-signature|x-goog-signature|signature|sig)=", self.query, re.IGNORECASE))

    @property
    def name(self) -> str:
        last = self.path.rpartition("/")[2]
        return unquote(last) if self.is_url else last

    @property
    def parent(self) -> "Uri":
        return replace(self, path=self.path.rpartition("/")[0])

    def below(self, path: str) -> "Uri":
        return replace(self, path="/".join(filter(None, (self.path, path))))

    @property
    def is_archive(self) -> bool:
        """This goes by the name, since model files such as model.pt are zips too. A URL is never a folder."""
        nameless = self.is_url and (bool(self.query) or "." not in self.name)
        return self.name.lower().endswith(ARCHIVES) or nameless


def parse(text: str) -> Uri:
    """For text that matches PATTERN."""
    scheme, _, rest = text.partition("://")
    if scheme in ("http", "https"):
        rest, _, query = rest.partition("?")
        host, _, path = rest.partition("/")
        return Uri(scheme, host, path, query=query)
    if scheme == "oci":
        return _parse_oci(rest)
    if scheme == "hf" and (match := re.fullmatch(r"([^/]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(.*)", rest)):
        return Uri(scheme, match[1], match[3].strip("/"), revision=match[2] or "")
    top, _, path = rest.partition("/")
    return Uri(scheme, top, path.strip("/"))


def _parse_oci(text: str) -> Uri:
    """Complete the name as docker does: `ranker` is docker.io/library/ranker:latest."""
    registry, slash, rest = text.partition("/")
    looks_like_host = re.search("[.:A-Z]|^localhost$", registry) and re.fullmatch(_REGISTRY, registry)
    if not (slash and looks_like_host):
        registry, rest = DOCKER_HUB, text
    name, tail = re.split("[:@]", rest, maxsplit=1) if re.search("[:@]", rest) else (rest, "latest")
    revision, _, path = tail.partition("/")
    if (registry := canonical_registry(registry)) == DOCKER_HUB and "/" not in name:
        name = f"library/{name}"
    return Uri("oci", f"{registry}/{name}", path.strip("/"), revision=revision)


def canonical_registry(host: str) -> str:
    return re.sub(r"^(index|registry-1)\.docker\.io$", DOCKER_HUB, host.lower())
