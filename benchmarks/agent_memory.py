"""The agent's memory on the largest sources that it accepts, and on those that it must refuse before they fill it.

Each case has a new agent, with its supervisor and worker, and a fake store on loopback. It needs no cluster, and 3 GiB
of free disk: `python -m benchmarks.agent_memory [WORD]` runs the cases whose titles have the word.
"""

import io
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import psutil
from urllib3.exceptions import HTTPError

from tests.agent.process import AgentProcess
from tests.cluster import harness
from tests.cluster.models import check, config
from tests.revisions.building import resource, revision
from tests.stores.fake_hub import FakeHub, ranged
from tests.stores.fakes import FakeWeb
from tests.stores.packing import pax_header, tar_of_blocks, tgz, zip_with_entries, zipped
from triton_operator.protocol.agent_status import LISTING_PATH
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import layout_of

MIB = 2**20
LIMIT = 512 * MIB
TMPFS = 2 * MIB  # The folder that is shared with Triton, and the ConfigMap, are at most 1 MiB each.
ENTRIES, PATH_BYTES = 49_990, 8 * MIB - 20_000
CODE = {"1/model.py": {"inline": ""}}


def most_files(tag=""):
    """As many files as a source may have, with the longest paths that so many may have. One in 50 is not empty."""
    length = PATH_BYTES // ENTRIES
    return {f"{tag}{n:05}".ljust(length, "x"): b"" if n % 50 else b"%d" % n for n in range(ENTRIES)}


def deepest_files(tag=""):
    return {f"{'d/' * 490}{tag}{n:05}": b"" for n in range((PATH_BYTES - 500**2) // 990)}


class Case:
    """One agent, and the stores and measurements around it."""

    def __init__(self, pod, stack):
        self.pod, self._stack, self.peak = pod, stack, 0

    def watch(self):
        """Add up the peaks of the processes that are alive together, so pages that they share count more than once."""
        top = psutil.Process(self.pod.process.pid)
        while top.is_running():
            with suppress(psutil.Error, OSError, IndexError):
                texts = [Path(f"/proc/{each.pid}/status").read_text() for each in (top, *top.children(True))]
                self.peak = max(self.peak, TMPFS + sum(int(t.split("VmHWM:")[1].split()[0]) * 1024 for t in texts))
                if self.peak > 3 * LIMIT:
                    self.pod.__exit__()
            time.sleep(0.02)

    def s3(self, objects):
        keys = sorted(objects)

        def answer(request):
            url = urlsplit(request.path)
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            if not query:
                data = objects[unquote(url.path).split("/", 2)[2]]
                status, _, body = ranged(request, memoryview(data))
                span = request.headers.get("Range", "").replace("=", " ")
                headers = {"ETag": f'"{len(data) + 1:032x}"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
                return status, headers | {"Content-Range": f"{span}/{len(data)}" if span else None}, body
            prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
            found = [key for key in keys if key.startswith(prefix)]
            page = "".join(
                f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size><ETag>{len(objects[key]) + 1:032x}</ETag>"
                "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                for key in found[start : start + 1000]
            )
            more = f"<NextContinuationToken>{start + 1000}</NextContinuationToken>" * (start + 1000 < len(found))
            return 200, {}, f"<ListBucketResult>{page}{more}</ListBucketResult>".encode()

        web = self._stack.enter_context(FakeWeb(answer))
        return self.pod.mount_secret(
            {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_ENDPOINT_URL": web.url}
        )

    def folders(self, kind, *trees):
        """Models with a subfolder for each tree, each from a URI of its own. A large tree gets a model to itself."""
        files = {f"{n}/{path}": data for n, tree in enumerate(trees) for path, data in tree.items()}
        if kind == "pvc":
            for path, data in files.items():
                (self.pod.pvc / path).parent.mkdir(parents=True, exist_ok=True)
                (self.pod.pvc / path).write_bytes(data)
            top, secret = "pvc://models", {}
        elif kind == "hub":
            top, secret = "hf://org/repo", self.pod.mount_secret(self._stack.enter_context(FakeHub(files)).secret)
        else:
            top, secret = "s3://bucket", self.s3(files)
        models = {}
        for n, tree in enumerate(trees):
            model = models.setdefault(f"m{n if len(tree) > 1 else n // 255}", {"files": dict(CODE)})
            model["files"][f"1/{n}"] = {"uri": f"{top}/{n}", **secret}
        return models

    def archives(self, *archives):
        self.pod.pvc.mkdir()
        for number, data in enumerate(archives):
            (self.pod.pvc / f"{number}.tar").write_bytes(data)
        return {f"m{n}": {"source": {"uri": f"pvc://models/{n}.tar"}, "files": CODE} for n in range(len(archives))}

    def run(self, models):
        """Serve the models, and then list them again and try a change, while eight clients read the listing."""
        pod, good = self.pod, None
        models = {name: model | {"config": config(), "checks": [check(1)]} for name, model in models.items()}
        for text in ("", "changed"):
            models["m0"]["files"] = models["m0"]["files"] | {"1/model.py": {"inline": text}}
            if failure := (result := pod.list_sources(models, good)).failure:
                return f"refused: {failure.reason}"
            with ThreadPoolExecutor(8) as clients:
                list(clients.map(pod.get, [LISTING_PATH] * 8))
            candidate = revision(models, good, sources=result.listings)
            if good is None:
                pod.publish(good := candidate)
                pod.start_triton()
                continue
            tried = trial.on_serving_pod(resource(models).spec, candidate, good, layout_of(good)).rendered
            pod.publish(good, candidate, layouts=[tried])
            pod.lay_out(tried.layout)
        return "served"


def records(tag):
    """Just under 1 MiB of PAX records."""
    return b"".join(b"1000 %06d.%04d=%s\n" % (tag, n, b"v" * 982) for n in range(1000))


def member(number):
    return tarfile.TarInfo(f"1/{number}").tobuf()


def sparse_tar():
    info = tarfile.TarInfo("1/sparse")
    info.pax_headers, info.size = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}, 200 * MIB
    return tar_of_blocks([info.tobuf(), b"%d\n" % (20 * MIB), *[b"1000\n" * MIB] * 40])


def zip_of_zeros(method):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive, archive.open("1/zeros", "w") as file:
        for _ in range(600):
            file.write(bytes(MIB))
    return packed.getvalue()


def numbered(files):
    return {f"1/{path[:-2]}": data for path, data in files.items()}


CASES = {
    "one small file": lambda c: c.folders("s3", {"file": b"x"}),
    "S3, 1 GiB in 8 streams": lambda c: c.folders("s3", {"weights": bytes(1024 * MIB)}),
    "hub, 1 GiB in 8 streams": lambda c: c.folders("hub", {"weights": bytes(1024 * MIB)}),
    "S3, the most files": lambda c: c.folders("s3", most_files("a"), most_files("b")),
    "hub, the most files": lambda c: c.folders("hub", most_files("a"), most_files("b")),
    "PVC, the most files": lambda c: c.folders("pvc", most_files("a"), most_files("b")),
    "S3, the deepest paths": lambda c: c.folders("s3", deepest_files("a"), deepest_files("b")),
    "S3, 1,020 URIs": lambda c: c.folders("s3", *({"file": bytes(n)} for n in range(1020))),
    "hub, 1,020 URIs": lambda c: c.folders("hub", *({"file": bytes(n)} for n in range(1020))),
    "tar.gz and zip, the most files": lambda c: c.archives(*(pack(numbered(most_files())) for pack in (tgz, zipped))),
    "zip, 600 MiB of zeros": lambda c: c.archives(zip_of_zeros(zipfile.ZIP_DEFLATED)),
    "tar, 1 MiB of headers for each file": lambda c: c.archives(
        tar_of_blocks(pax_header(tarfile.XHDTYPE, records(n)) + member(n) for n in range(600))
    ),
    "tar, 1 MiB of global headers for each file": lambda c: c.archives(
        tar_of_blocks(pax_header(tarfile.XGLTYPE, records(n)) + member(n) for n in range(200))
    ),
    "over: 50,000 paths of 1,000 bytes": lambda c: c.folders(
        "s3", {f"{'😀' + 'x' * 240}/" * 4 + str(n): b"" for n in range(ENTRIES)}
    ),
    "over: 500 folders for each file": lambda c: c.folders("s3", {f"{n}/{'d/' * 500}f": b"" for n in range(8000)}),
    "over: ten sources with the most files": lambda c: c.folders("s3", *[most_files()] * 10),
    "over: tar, a chain of headers": lambda c: c.archives(
        tar_of_blocks([*(pax_header(tarfile.XHDTYPE, records(n)) for n in range(250)), member(0)])
    ),
    "over: tar, a sparse file's map": lambda c: c.archives(sparse_tar()),
    "over: zip, 3 million entries": lambda c: c.archives(zip_with_entries(3_000_000)),
    "zip of zeros, bzip2": lambda c: c.archives(zip_of_zeros(zipfile.ZIP_BZIP2)),
    "zip of zeros, LZMA": lambda c: c.archives(zip_of_zeros(zipfile.ZIP_LZMA)),
}


def measure(title):
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        case = Case(
            stack.enter_context(AgentProcess(root, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)), stack
        )
        threading.Thread(target=case.watch, daemon=True).start()
        models, began = CASES[title](case), time.monotonic()
        try:
            outcome = case.run(models)
        except (AssertionError, HTTPError):
            if case.peak <= 3 * LIMIT:
                raise
            outcome = "stopped"
        verdict = "" if case.peak <= LIMIT else "  OVER THE LIMIT"
        print(f"{title:44}{case.peak / MIB:5.0f} MiB{time.monotonic() - began:5.0f} s  {outcome}{verdict}", flush=True)
    return case.peak


def main():
    harness.TIMEOUT = 900
    peak = max(measure(title) for title in CASES if " ".join(sys.argv[1:]) in title)
    print(f"at most {peak / MIB:.0f} MiB (limit {LIMIT // MIB}: {'met' if peak <= LIMIT else 'MISSED'})")


if __name__ == "__main__":
    main()
