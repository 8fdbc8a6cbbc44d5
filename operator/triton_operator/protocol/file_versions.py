"""A file version is a string that changes when the file does. With these prefixes, it identifies the content.

This is a module of its own so that the agent's download worker does not have to import pydantic.
"""

SHA256 = "sha256:"
GIT = "git:"  # a blob's id
ETAG = "etag:"  # from S3 or GCS. Equal ones mean equal bytes, but with encryption it is no MD5.


def names_content(file_version: str) -> bool:
    return file_version.startswith((SHA256, GIT, ETAG))


def is_checksum(file_version: str) -> bool:
    return file_version.startswith((SHA256, GIT))
