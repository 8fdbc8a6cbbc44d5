import csv
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.cluster.harness import INTERRUPTIBLE
from tests.profiler.sleeping_models import write_model, write_tritonserver

SHORT_WINDOWS = {"shape": "spec:80,140", "measurement-request-count": 5, "measurement-interval": 50, "max-trials": 3}


@dataclass
class Workdir:
    """A user's working directory, with a real Triton on PATH."""

    folder: Path
    env: dict

    def model(self, name, code, settings=None):
        return write_model(self.folder / "model_repository", name, code, settings)

    def job(self, flags=None, **keys):
        job = {"model_repository": "model_repository", "perf_analyzer_flags": SHORT_WINDOWS | (flags or {}), **keys}
        (self.folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))

    def start(self, *args):
        command, pipe = [*INTERRUPTIBLE, "profile", "-f", "job.yaml", *args], subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, stdout=pipe, stderr=subprocess.STDOUT, text=True
        )

    def profile(self, *args, code=0):
        with self.start(*args) as process:
            output = process.communicate(timeout=600)[0]
        assert (process.returncode, "Traceback" in output) == (code, False), output
        return output

    def rows(self, under=""):
        with (self.folder / under / "results/metrics-model-inference.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def best(self, under=""):
        return json.loads((self.folder / under / "results/best.json").read_text())


@pytest.fixture
def workdir(tmp_path):
    programs = write_tritonserver(tmp_path / "bin").parent
    (tmp_path / "scratch").mkdir()
    env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "TMPDIR": str(tmp_path / "scratch")}
    return Workdir(tmp_path, os.environ | env)
