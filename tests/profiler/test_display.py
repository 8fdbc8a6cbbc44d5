import io
import sys

from triton_operator.cli.profiling import display
from triton_operator.profiler.measurements import ProfileProgress


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_in_which_names_stay_text(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := FakeTerminal())
    for name, value in {"TERM": "xterm", "COLUMNS": "100", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}.items():
        monkeypatch.setenv(name, value)
    with display.progress() as watch:
        watch(ProfileProgress("m", "[bold]m_config_0", done=1, expected=2))
    assert "[bold]m_config_0" in screen.getvalue()
    assert "0:00:" in screen.getvalue()  # the bar's clock, which plain lines lack
