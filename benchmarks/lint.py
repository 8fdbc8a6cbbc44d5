"""Time `tritonctl lint`, start-up included, on a repository of 20 models and on its imported manifests."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = 20
TENSORS = 16
RUNS = 11
TRITONCTL = Path(sys.executable).with_name("tritonctl")


def config() -> str:
    tensors = [
        f'{side} {{ name: "{side}_{number}" data_type: TYPE_FP32 dims: [-1, 128] }}'
        for side in ("input", "output")
        for number in range(TENSORS)
    ]
    return "\n".join(['backend: "python"', "max_batch_size: 8", "dynamic_batching {}", *tensors])


def seconds(target: Path) -> float:
    start = time.perf_counter()
    subprocess.run([TRITONCTL, "lint", "--strict", target], check=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        repository, manifests = Path(scratch, "repository"), Path(scratch, "manifests.yaml")
        for number in range(MODELS):
            folder = repository / f"model_{number}"
            (folder / "1").mkdir(parents=True)
            (folder / "1/model.py").write_text("class TritonPythonModel:\n    pass\n")
            (folder / "config.pbtxt").write_text(config())
        manifests.write_bytes(subprocess.check_output([TRITONCTL, "import", repository, "--image=triton"]))
        for target in (repository, manifests):
            times = [seconds(target) for _ in range(RUNS)]
            print(f"{target.name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
