"""Fetch an artifact's files into a staging folder, and add it to the store once it is complete.

The files come from the first place that has them: another artifact, a mirror, or the source.
A file that another artifact has is copied, not linked: a hard link would change its ctime and make Triton reload.
"""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_operator.agent import external_data
from triton_operator.agent.artifact_request import ArtifactRequest
from triton_operator.agent.cache import Cache
from triton_operator.agent.checksums import Checksummer, low_priority_thread, unhashed_list
from triton_operator.agent.disk import DiskBudget
from triton_operator.agent.early_copies import PartialDownload
from triton_operator.agent.errors import NoSpaceError, SourceError, SourceNotFoundError, source_changed
from triton_operator.agent.mirrors import (
    EARLY_COPIES,
    Mirror,
    StagedFiles,
    checked_list,
    staging_folder,
    verified_files,
)
from triton_operator.agent.normalize import ListingBudget
from triton_operator.agent.pvc import file_info
from triton_operator.agent.sources import FetchTask, SourceReader
from triton_operator.agent.store import TRIAL_COPY, ArtifactIndex, ArtifactStore
from triton_operator.protocol import contents
from triton_operator.protocol.contents import SHARED, ArtifactSpec, FileTree, Listing, SourceFile
from triton_operator.protocol.siblings import ChecksumList

COPY_CHUNK = 4 * 2**20


class ArtifactBuilder:
    """A builder of artifacts from downloads, files on PVCs, inline texts, and files that the pod already has."""

    def __init__(
        self,
        store: ArtifactStore,
        sources: SourceReader,
        staging: Path,
        disk: DiskBudget,
        mirrors: Sequence[Mirror] = (),
        cache: Cache | None = None,
    ) -> None:
        self._store, self._sources, self._staging, self._disk = store, sources, staging, disk
        self.mirrors, self.cache = [cache, *mirrors] if cache else mirrors, cache
        self._mirror_thread = low_priority_thread()
        self.checksummer = Checksummer(store)
        self.download: PartialDownload | None = None

    def prune(self, keep: Collection[str]) -> None:
        """Remove the staging folders of failed tries, except those that a retry can resume from."""
        for folder in self._staging.glob("*"):
            if folder.stem not in keep:
                shutil.rmtree(folder, ignore_errors=True)

    def build(self, request: ArtifactRequest, task: FetchTask) -> None:
        """Add the artifact to the store. If its files have changed since they were pinned, mark it as drifted.

        The controller fails a candidate that has drifted. For the last good revision, serving changed files is
        better than serving nothing, and the pinned files replace them in the store if they come back.
        """
        if request.is_shared and self._mirror_thread.submit(self._build_from_mirrors, request, task).result():
            return
        earlier = list(self._staging.glob(f"{request.id}.*"))
        cache = self.cache if request.is_shared and not request.list_digest else None  # Only that list is trusted.
        try:
            self._build_from_source(request, task, cache)
        except NoSpaceError:
            if not (earlier or cache):
                raise
            for folder in earlier:  # What the mirrors left may have taken the space that an archive needs.
                shutil.rmtree(folder, ignore_errors=True)
            self._build_from_source(request, task, None)

    def copy_for_trial(self, request: ArtifactRequest, task: FetchTask) -> None:
        """Add a copy of the artifact's ONNX external data to the store, for a hidden model beside the serving one."""
        what, copy = f"a copy of the ONNX external data of {request.name} for its trial", request.id + TRIAL_COPY
        paths, staging = self._store.external_data(request.id), self._staging / copy
        copies = {staging / path: self._store.path(request.id) / path for path in paths}
        try:
            self._disk.reserve(what, {target: source.stat().st_size for target, source in copies.items()})
            _copy(f"making {what}", copies, task)
            self._store.add(copy, staging, ArtifactIndex(), paths, drifted=False)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _build_from_mirrors(self, request: ArtifactRequest, task: FetchTask) -> bool:
        """Return False if the source is needed. The files that were verified then stay in the staging folder."""
        texts = (text for mirror in self.mirrors for text in mirror.lists(request, task))
        checksums = next(filter(None, (checked_list(text, request) for text in texts)), None)
        if checksums is None or (tree := self._local_files(request, checksums, task)) is None:
            return False
        with self._staging_folder(request, request.id) as staging:
            (files := StagedFiles(request, checksums, staging, task)).take_early_copies()
            self._reserve(files)
            stored = self._store.files({file.identity for file in files.missing.values()})
            for path, file in list(files.missing.items()):
                if file.identity in stored:
                    with suppress(FileNotFoundError), stored[file.identity].open("rb") as reader:
                        files.write(path, reader)
            for mirror in self.mirrors:
                if files.missing:
                    mirror.fill(files, task)
            if files.missing:
                return False
            staged = {path: file.identity for path, file in checksums.files.items()}
            index, data_files = self._stage(request, tree, staged, staging, task)
        self._add(request, staging, index, data_files, checksums)
        return True

    def _local_files(self, request: ArtifactRequest, checksums: ChecksumList, task: FetchTask) -> FileTree | None:
        """Return the list's folders and the files that no mirror has, or None if one of them has changed."""
        folders = dict.fromkeys(checksums.folders, SourceFile(None, "", 0, ""))
        for spec in request.specs:
            with suppress(SourceError):
                tree = self._list(request, spec.local_part(), task) if checksums.local else {}
                if all(path in tree and tree[path].identity == identity for path, identity in checksums.local.items()):
                    return folders | {path: tree[path] for path in checksums.local}
        return None

    def _build_from_source(self, request: ArtifactRequest, task: FetchTask, cache: Cache | None) -> None:
        spec, tree = self._choose_spec(request, task)
        drifted = (actual_id := request.id_of(tree)) != request.id
        if drifted and self._store.has(request.id):
            return
        with self._staging_folder(request, actual_id) as staging:
            shutil.rmtree(staging / EARLY_COPIES, ignore_errors=True)
            download = PartialDownload(self._store, request.id, staging, tree)
            self.download = None if drifted else download
            if cache:
                self._copy_cached_files(cache, request, tree, staging, task)
            staged = {path: tree[path].identity for path in verified_files(staging) if path in tree}
            index, data_files = self._stage(request, tree, staged, staging, task)
            unverified = any(file.location and not file.checksum for file in tree.values())
            if unverified and request.id_of(self._list(request, spec, task)) != actual_id:
                raise source_changed(request.name)
        task.raise_if_cancelled()
        download.read_journal()  # Its siblings may go on copying while it is hashed, when the journal is gone.
        checksums = unhashed_list(request.id, tree) if request.is_shared and not drifted else None
        self._add(request, staging, index, data_files, checksums, drifted=drifted)

    def _copy_cached_files(
        self, cache: Cache, request: ArtifactRequest, tree: FileTree, staging: Path, task: FetchTask
    ) -> None:
        """Stage the files that the artifact shares with one that is in the cache, and not on the pod."""
        wanted = unhashed_list(request.id, tree).files
        identities = {file.identity for file in wanted.values()}
        sha256 = cache.checksums_of(request, identities - self._store.files(identities).keys(), task)
        known = {path: f._replace(sha256=sha256[f.identity]) for path, f in wanted.items() if f.identity in sha256}
        checksums = ChecksumList(artifact=request.id, files=known)
        cache.fill(self._reserve(StagedFiles(request, checksums, staging, task)), task)

    def _reserve(self, files: StagedFiles) -> StagedFiles:
        self._disk.reserve(files.request.name, {files.target(path): file.size for path, file in files.missing.items()})
        return files

    @contextmanager
    def _staging_folder(self, request: ArtifactRequest, actual_id: str) -> Iterator[Path]:
        staging = staging_folder(self._staging, request.id, actual_id)
        for earlier in set(self._staging.glob(f"{request.id}.*")) - {staging}:
            shutil.rmtree(earlier)
        try:
            yield staging
        except SourceError as error:
            self._sources.listed.by_url.clear()  # Their bodies may be gone, and the files may change before a retry.
            if not error.resumable:
                shutil.rmtree(staging, ignore_errors=True)
            raise

    def _add(
        self,
        request: ArtifactRequest,
        staging: Path,
        index: ArtifactIndex,
        data_files: Sequence[str],
        checksums: ChecksumList | None,
        *,
        drifted: bool = False,
    ) -> None:
        for record in filter(Path.is_file, list(staging.iterdir())):  # They must not outlive the files.
            record.unlink()
        with self._store.lock:
            self._store.add(request.id, staging / "files", index, data_files, drifted=drifted)
            self.checksummer.add(request.id, checksums)
        shutil.rmtree(staging)

    def _choose_spec(self, request: ArtifactRequest, task: FetchTask) -> tuple[ArtifactSpec, FileTree]:
        """Revisions that share an artifact may name different Secrets or PVCs, and this pod may mount only some."""
        drifted, errors = [], []
        for spec in request.specs:
            try:
                tree = self._list(request, spec, task)
            except SourceError as error:
                errors.append(error)
                continue
            if request.id_of(tree) == request.id:
                return spec, tree
            self._sources.listed.clear()  # The revision may be newer than a listing that was kept.
            if any(tree) or request.folder == SHARED:
                drifted.append(spec)
        if drifted:
            return drifted[0], self._list(request, drifted[0], task)
        gone = SourceNotFoundError(f"{request.name} is gone from its source. Upload it again.")
        raise min(errors, key=lambda error: error.permanent, default=gone)

    def _list(self, request: ArtifactRequest, spec: ArtifactSpec, task: FetchTask) -> FileTree:
        budget, listings = ListingBudget(request.name), dict[str, Listing]()
        for location in spec.files.values():
            if location.key not in listings:
                listings[location.key] = self._sources.listing(location, task, budget)
                continue
            for path in listings[location.key].entries:  # The same URI at another path makes as many files again.
                budget.spend(path)
        if spec.source and spec.source.key not in listings:
            listings[spec.source.key] = self._sources.listing(spec.source, task, budget, request.folder)
        return contents.artifact_files(contents.assemble(spec, listings, request.texts), request.folder)

    def _stage(
        self, request: ArtifactRequest, tree: FileTree, staged: Mapping[str, str], staging: Path, task: FetchTask
    ) -> tuple[ArtifactIndex, list[str]]:
        """Return the index, and the paths of the ONNX external data. `staged` has the identities of finished files."""
        root, sources = staging / "files", self._sources
        files = {path: file for path, file in tree.items() if path and not path.endswith("/")}
        for folder in {root, *(root / p for p in tree.keys() - files.keys()), *((root / p).parent for p in files)}:
            folder.mkdir(parents=True, exist_ok=True)

        on_pvc = {path: sources.verified_pvc_path(f, task) for path, f in files.items() if sources.is_on_pvc(f)}
        links = {p: target for p, target in on_pvc.items() if not request.must_copy_from_pvc(p, files[p].size)}
        for path, target in links.items():
            (root / path).unlink(missing_ok=True)
            (root / path).symlink_to(target)

        written = {path: file for path, file in files.items() if path not in links and path not in staged}
        self._write(
            request.name, request, {root / path: file for path, file in written.items()}, staging / "journal", task
        )
        data_files = external_data.find(root, files.keys() | staged.keys(), task.raise_if_cancelled)
        from_pvc = {path: files[path] for path in data_files if links.pop(path, None)}
        for path in from_pvc:
            (root / path).unlink()
        what = f"the ONNX external data of {request.name}"
        self._write(what, request, {root / path: file for path, file in from_pvc.items()}, staging / "journal", task)
        index = ArtifactIndex(
            files={identity: path for path, identity in staged.items()}
            | {file.identity: path for path, file in (written | from_pvc).items() if file.location},
            links={str(target): file_info(target) for target in links.values()},
        )
        return index, data_files

    def _write(
        self, what: str, request: ArtifactRequest, files: dict[Path, SourceFile], journal: Path, task: FetchTask
    ) -> None:
        if not files:
            return
        identities = {file.identity for file in files.values() if file.location}
        stored = self._store.files(identities) if identities else {}
        copies, downloads, first_targets = {}, {}, dict[str, Path]()
        for target, file in files.items():
            if self._sources.listed.take(file, target):
                first_targets[file.identity] = target
            elif file.location and (source := stored.get(file.identity) or self._sources.local_path(file, task)):
                copies[target] = source
            elif file.location and (first := first_targets.setdefault(file.identity, target)) is not target:
                copies[target] = first
            elif file.location:
                downloads[target] = file
        self._disk.reserve(what, {target: file.size for target, file in files.items()})
        for target, file in files.items():
            target.chmod(0o755)  # Object stores keep no modes, and a model may include programs.
            if file.location is None:
                target.write_bytes(request.texts[file.path].encode())
        self._sources.download(what, downloads, journal, task)
        _copy(f"copying {what}", copies, task)


def _copy(activity: str, sources: Mapping[Path, Path], task: FetchTask) -> None:
    """The targets, which are the keys, already have their full size."""
    done, total = 0, sum(target.stat().st_size for target in sources)
    for target, source in sources.items():
        with source.open("rb") as reader, target.open("r+b") as writer:
            while chunk := reader.read(COPY_CHUNK):
                task.report(activity, total, done := done + writer.write(chunk))
