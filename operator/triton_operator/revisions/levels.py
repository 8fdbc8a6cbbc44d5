"""Detect a source URI that points above or below the model's folder, and suggest the right one."""

import re
from collections.abc import Collection

from triton_operator.api.uris import Uri
from triton_operator.protocol.contents import CONFIG, Listing
from triton_operator.protocol.locations import SourceLocation

MAX_SUGGESTIONS = 3
_MODEL_BELOW = re.compile(r"(.+?)/(?:config\.pbtxt$|[0-9]+/)")


def level_error(model: str, location: SourceLocation, listing: Listing, *, has_versions: bool) -> str | None:
    """`has_versions` is about the whole model, whose `files` may add what the source lacks."""
    uri, paths = location.parsed, listing.entries.keys()
    if "" in paths:
        return _lone_file(uri)
    if has_versions:
        return None
    below = _models_below(model, paths)
    if below and location.unpack and uri.is_archive:
        return f"{uri} has no model at its top, but has one in {below[0]}/. Pack that folder alone."
    if below and CONFIG not in paths:
        choices = " or ".join(str(uri.below(folder)) for folder in below[:MAX_SUGGESTIONS])
        more = f", or one of {len(below) - MAX_SUGGESTIONS} more" if len(below) > MAX_SUGGESTIONS else ""
        return f"{uri} is above the model's folder. Use {choices}{more}."
    if uri.name.isdecimal() and CONFIG not in paths:
        return f"{uri} is a version's folder. Use {uri.parent}, with version: {int(uri.name)}."
    return None


def _lone_file(uri: Uri) -> str:
    folder = uri.parent.parent if uri.parent.name.isdecimal() else uri.parent if uri.name == CONFIG else None
    use = f"Use {folder}, or name" if folder and not uri.is_url else "Name"
    return f"{uri} is one file, not a model's folder or an archive. {use} it under files, such as 1/{uri.name}."


def _models_below(model: str, paths: Collection[str]) -> list[str]:
    folders = {match[1] for path in paths if (match := _MODEL_BELOW.match(path))}
    named = [folder for folder in folders if folder.rpartition("/")[2] == model]
    return sorted(named or folders, key=lambda folder: (folder.count("/"), folder))
