"""A long step shows what it does and how far it is, with no logger set up."""

import io
import sys
import threading
import types

import pytest

from tfops.base import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal=False):
        super().__init__()
        self.is_terminal, self.has_count = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        written = super().write(text)
        if "[2/3 layers]" in text:
            self.has_count.set()
        return written


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_IN_LOG", 0.01)
    monkeypatch.setattr(progress, "_SECONDS_IN_NOTEBOOK", 0.01)
    monkeypatch.setenv("TERM", "xterm")


def work(screen):
    with progress.showing("[bold]model\x1b.tflite"), progress.showing("rounding"):
        for layer in progress.counted("abc", "layers"):
            assert layer != "b" or screen.has_count.wait(30)


@pytest.mark.parametrize("is_terminal", [True, False], ids=["terminal", "log"])
def test_the_line_has_the_count_and_the_steps_as_plain_text(is_terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    work(screen)
    assert r"[2/3 layers] [bold]model\x1b.tflite: rounding" in screen.getvalue()


def test_a_notebook_gets_one_line_that_is_redrawn_and_then_cleared(monkeypatch):
    screen, calls = Screen(), []

    class DisplayHandle:
        def display(self, bundle, raw, call="display"):
            calls.append((call, bundle["text/plain"]))
            screen.write(bundle["text/plain"])

        def update(self, bundle, raw):
            self.display(bundle, raw, "update")

    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(DisplayHandle=DisplayHandle))
    work(screen)
    assert [call for call, _ in calls] == ["display", *["update"] * (len(calls) - 1)]
    assert calls[-1] == ("update", "")


def test_a_short_step_prints_nothing_into_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_IN_LOG", 60)
    with progress.showing("writing"):
        assert list(progress.counted("abc", "layers")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")
