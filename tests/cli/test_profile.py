"""`tritonctl profile`: its progress bar, and `--write`, which must change nothing else in the user's file."""

import io
import json
import sys

import pytest

from tests.cluster.models import manifest
from tests.profiler.fake_measurer import FakeMeasurer, tune
from tests.profiler.sleeping_models import Curve
from triton_operator.cli.output import CommandError
from triton_operator.cli.profile import display
from triton_operator.cli.profile.write import ManifestEditor
from triton_operator.profiler.measurements import ProfileProgress

MANIFEST = """\
# The speech team's
kind: Namespace
---
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata: {name: web}
spec:
    models:
        m:  # größer
            config:
                instance_group:
                -   kind: KIND_CPU
                    count: 1  # measured in May

            version: 2
"""


@pytest.fixture(scope="module")
def result():
    return tune(FakeMeasurer(Curve(0, 100), max_batch_size=0), run_config_search_max_instance_count=3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_write_keeps_the_files_encoding_line_endings_and_mode(tmp_path, result, encoding, newline):
    file, link = tmp_path / "web.yaml", tmp_path / "link.yaml"
    file.write_text(MANIFEST, encoding, newline=newline)
    file.chmod(0o640)
    link.symlink_to(file)

    assert ManifestEditor(link, None).write([result])

    assert file.read_bytes() == MANIFEST.replace("count: 1", "count: 3").replace("\n", newline).encode(encoding)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert not ManifestEditor(link, None).write([result])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps({"kind": "Pod"}), "has no InferenceModel"),
        (f"{MANIFEST}---\n{MANIFEST}", "more than one"),
        (MANIFEST + "    server: {resources: {limits: {nvidia.com/gpu: 1}}}", "--cpu would move its models"),
        (MANIFEST.replace("config:", "config: &c") + "        n: {config: *c}", "anchors"),
    ],
)
def test_a_manifest_that_cannot_be_edited_is_refused_before_the_run(tmp_path, text, words):
    (tmp_path / "web.yaml").write_text(text)
    with pytest.raises(CommandError, match=words):
        ManifestEditor(tmp_path / "web.yaml", None).check(["m"], cpu=True)


@pytest.mark.parametrize(
    ("curve", "batcher"),
    [
        (Curve(10, 1), {"preferred_batch_size": [], "max_queue_delay_microseconds": 0}),
        (Curve(0, 100), {"preferred_batch_size": [1], "max_queue_delay_microseconds": 0}),
    ],
)
def test_the_measured_batcher_overrides_the_manifests(tmp_path, capsys, curve, batcher):
    own = {
        "dynamic_batching": {"preferred_batch_size": [2], "max_queue_delay_microseconds": 99},
        "default_model_filename": "x",
    }
    (file := tmp_path / "web.json").write_text(json.dumps(manifest({"m": {"config": own}})))

    ManifestEditor(file, None).write([tune(FakeMeasurer(curve), run_config_search_max_model_batch_size=8)])

    assert json.loads(file.read_text())["spec"]["models"]["m"]["config"]["dynamic_batching"] == batcher
    assert "m differs from the measured config in default_model_filename" in capsys.readouterr().err


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_progress_bar_that_ignores_markup(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := FakeTerminal())
    for name, value in {"TERM": "xterm", "COLUMNS": "100", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}.items():
        monkeypatch.setenv(name, value)
    with display.progress() as show:
        show(ProfileProgress("m", "[bold]m_config_0", done=1, expected=2))
    assert "[bold]m_config_0" in screen.getvalue()
    assert "0:00:" in screen.getvalue()  # Only the bar has a clock.
