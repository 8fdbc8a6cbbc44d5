"""List and read sources. A `pvc://` URI is a path in a claim that the pod mounts."""

import base64
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from triton_operator.protocol.contents import CONFIG, HOOKS, Entry, Listing, mentioned, split_uri
from triton_operator.protocol.manifest import Survey
from triton_operator.protocol.page import Findings, Problem

MOST_ENTRIES = 50_000
LARGEST_TEXT = 2**20  # of a config.pbtxt, and of a Python file that is searched
NO_PART_OF_A_MODEL = ("__pycache__", "lost+found")


class SourceError(Exception):
    def __init__(self, reason: str, message: str, *, lasting: bool = True) -> None:
        super().__init__(message)
        self.problem = Problem(reason=reason, message=message, lasting=lasting)


@contextmanager
def reading(uri: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        name = Path(error.filename).name
        raise SourceError("SourceNotFound", f"{uri}: {name} does not exist. Mend the URI, or upload it.") from None
    except PermissionError as error:
        mend = "Make it readable, or set runAsUser or supplementalGroups in server.podTemplate"
        message = f"{uri}: user {os.getuid()} may not read {Path(error.filename).name}. {mend}."
        raise SourceError("SourceUnreadable", message) from None
    except OSError as error:
        raise SourceError("SourceUnavailable", f"{uri}: {error.strerror}. Trying again.", lasting=False) from None


class Sources:
    def __init__(self, claims: Path) -> None:
        self._claims = claims

    def path(self, uri: str, below: str = "") -> Path:
        claim, path = split_uri(uri)
        return self._claims / claim / path / below

    def listing(self, uri: str) -> Listing:
        entries = {}
        with reading(uri):
            for path, entry in self._walk(uri, "", ()):
                entries[path] = entry
                if len(entries) > MOST_ENTRIES:
                    message = f"{uri} holds over {MOST_ENTRIES} files. Point it at one model's folder."
                    raise SourceError("SourceTooLarge", message)
        return Listing(entries=entries)

    def _walk(self, uri: str, below: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Entry]]:
        """Links are followed, as a Hugging Face cache needs, but only inside the claim."""
        real = Path(os.path.realpath(self.path(uri, below)))
        if not real.is_relative_to((self._claims / split_uri(uri)[0]).resolve()) or real in above:
            message = f"{uri}: {below or 'it'} is a link out of the claim, or back to itself. Put the files there."
            raise SourceError("SourceUnreadable", message)
        status = real.stat()
        if stat.S_ISREG(status.st_mode):
            yield below, Entry(size=status.st_size, stamp=str(status.st_mtime_ns))
        elif stat.S_ISDIR(status.st_mode):
            if below:
                yield f"{below}/", Entry(size=0, stamp="")
            for name in sorted(child.name for child in real.iterdir()):
                if not name.isprintable():
                    raise SourceError("SourceUnreadable", f"{uri}: the name {name!a} is not text. Rename it.")
                if name not in NO_PART_OF_A_MODEL:
                    yield from self._walk(uri, f"{below}/{name}" if below else name, (*above, real))

    def survey(self, survey: Survey) -> Findings:
        try:
            return Findings(id=survey.id, listings={uri: self._surveyed(uri, survey) for uri in survey.uris})
        except SourceError as error:
            return Findings(id=survey.id, problem=error.problem)

    def _surveyed(self, uri: str, survey: Survey) -> Listing:
        listing, config = self.listing(uri), None
        mentions: set[str] = set()
        hooks: set[str] = set()
        with reading(uri):
            for path, entry in listing.entries.items():
                if path == CONFIG or (not path and uri.endswith(".pbtxt")):
                    if entry.size > LARGEST_TEXT:
                        raise SourceError("SourceTooLarge", f"{uri}: its config is over 1 MiB. Is it the right file?")
                    config = base64.b64encode(self.path(uri, path).read_bytes()).decode()
                elif (path or uri).endswith(".py") and entry.size <= LARGEST_TEXT:
                    code = self.path(uri, path).read_text(errors="replace")
                    mentions.update(mentioned(code, survey.models))
                    hooks.update(hook for hook in HOOKS if hook in code)
        return listing.but(config=config, mentions=sorted(mentions), hooks=sorted(hooks))
