"""The Colab notebook: installing a wheel, and then every other cell, on the CPU."""

import json
import shlex
import shutil
import sys
import types

import pytest

from docs import refresh

from .helpers import ROOT, copy_project, run, spawn

CELLS = json.loads((ROOT / "docs/colab.ipynb").read_text("utf-8"))["cells"]
MICRO, RUN_MICRO, INSTALL, *REST = (
    "".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "code"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the package, with its wheel in dist/."""
    folder = tmp_path_factory.mktemp("project")
    copy_project(folder)
    build = "from setuptools import build_meta as b; b.build_wheel('dist')"
    done = spawn([sys.executable, "-c", build], cwd=folder, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the cell that installs with the real pip, but offline and into a folder of its own."""
    monkeypatch.chdir(tmp_path)
    options = {"TARGET": "installed", "NO_DEPS": "1", "NO_INDEX": "1", "NO_COMPILE": "0"}
    for name, value in (options | {"NO_BUILD_ISOLATION": "0"}).items():  # pip reads 0 as "off"
        monkeypatch.setenv(f"PIP_{name}", value)

    def first_cell(address=""):
        exec(INSTALL.replace('ADDRESS = ""', f"ADDRESS = {address!r}", 1), {})
        return (tmp_path / "installed/minitransformer/kernels/cuda/common.cu").exists()

    return first_cell


def test_it_installs_an_uploaded_wheel_that_the_browser_renamed(project, install, monkeypatch):
    (wheel,) = project.glob("dist/*.whl")
    files = types.SimpleNamespace(upload=lambda: shutil.copy(wheel, f"{wheel.stem} (1).whl"))
    monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace(files=files))
    assert install()


def test_with_nothing_to_install_it_says_what_to_do(install, tmp_path):
    with pytest.raises(SystemExit, match="Upload a wheel"):
        install()
    with pytest.raises(SystemExit, match="pip could not install"):
        install("file://localhost/absent;touch${IFS}ran")
    assert not (tmp_path / "ran").exists()


def test_the_other_cells_run(tmp_path, capsys, monkeypatch):
    """With no GPU, `--device auto` takes the CPU."""
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for source in REST:
        if source.startswith("!minitransformer"):
            assert run(*shlex.split(source)[1:]) == 0
        else:
            exec(source, names)
    assert "['3 1 4 1 5']" in capsys.readouterr().out
    assert (tmp_path / "attention.png").exists()


def test_it_begins_with_todays_micro_py():
    assert refresh.COLAB.read_text("utf-8") == refresh.refreshed_colab(), (
        "run: python -m docs.refresh"
    )
    assert MICRO.startswith("%%writefile micro.py\n") and RUN_MICRO.startswith("!python micro.py")
