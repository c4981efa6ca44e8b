import ast
import graphlib
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from minitransformer.course import handout

from .helpers import ROOT, command, copy_project, spawn

# Each entry imports only from those before it.
LAYERS = [
    *("support", "autograd", "nn", "models", "optim", "decoding", "kernels", "data", "runs"),
    *("hub", "inference", "training", "checking", "micro", "__init__", "explain", "course"),
    *("cli", "__main__"),
]
PACKAGE = ROOT / "minitransformer"


def imported_by(path):
    """The package's files that it names, relatively or not, and also inside a function."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        assert not re.search(r"\b(torch|transformers|gc)\b", ast.unparse(node))
        assert "pickle" not in ast.unparse(node) or path.name == "state.py"  # which only writes
        start = path.parents[node.level - 1] if getattr(node, "level", 0) else ROOT
        for alias in node.names:
            parts = [*(getattr(node, "module", None) or "").split("."), *alias.name.split(".")]
            places = [start.joinpath(*parts[:n]) for n in (len(parts), len(parts) - 1)]
            files = [
                x for place in places for x in (place.with_suffix(".py"), place / "__init__.py")
            ]
            yield from [x for x in files if x.is_file() and x.is_relative_to(PACKAGE)][:1]


def test_imports_point_down_and_make_no_cycle():
    def layer(path):
        return LAYERS.index(path.relative_to(PACKAGE).with_suffix("").parts[0])

    imports = {path: set(imported_by(path)) for path in PACKAGE.rglob("*.py")}
    assert PACKAGE / "__init__.py" in imports[PACKAGE / "course/solutions/gpt.py"]
    for path, others in imports.items():
        assert not [x for x in others if layer(x) > layer(path)], path
    graphlib.TopologicalSorter(imports).prepare()


def test_the_reading_path_trains_and_decodes_with_the_rest_taken_away(tmp_path):
    for name in LAYERS[: LAYERS.index("kernels")]:
        shutil.copytree(PACKAGE / name, tmp_path / "alone" / name)
    program = """
import numpy as np
from alone.decoding.decoder import CachedDecoder
from alone.decoding.greedy import greedy
from alone.models.config import Config
from alone.models.transformer import Transformer
from alone.optim import Adam
from alone.support.streams import manual_seed
manual_seed(0)
model = Transformer(Config.preset("toy", vocab_size=9))
adam = Adam(model.parameters(), 0.01)
for _ in range(30):
    adam.zero_grad()
    model.loss([[5, 6, 2]], [[1, 7, 8]], [[7, 8, 2]]).backward()
    adam.step()
print(greedy(CachedDecoder(model, [[5, 6, 2]]), np.array([9])))
"""
    done = spawn([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert done.stdout == "[[7, 8]]\n", done.stderr


def test_float16_is_summed_in_float32_with_the_kernels_taken_away(tmp_path):
    for name in LAYERS[: LAYERS.index("kernels")]:
        shutil.copytree(PACKAGE / name, tmp_path / "alone" / name)
    program = """
import numpy as np
from alone.nn import functional as F
x = np.float16([300, -300, 100])
print(F.layer_norm(x, np.ones_like(x), None).numpy().astype(float).round(2).tolist())
"""
    done = spawn([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert done.stdout == "[1.07, -1.34, 0.27]\n", done.stderr


@pytest.mark.parametrize("packed", ["in a zip", "as .pyc files"])
def test_the_package_runs_without_its_source_files(tmp_path, packed):
    copy = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name)
    if packed == "in a zip":
        path = shutil.make_archive(tmp_path / "all", "zip", tmp_path, PACKAGE.name)
        shutil.rmtree(copy)
    else:
        spawn([sys.executable, "-m", "compileall", "-qb", copy])
        for source in copy.rglob("*.py"):
            source.unlink()
        path = tmp_path
    argv = command("copy", "--steps=2", "--d-model=8", "--device=cpu")
    done = spawn(argv, {"PYTHONPATH": str(path)}, cwd=tmp_path, text=True)
    assert done.returncode == 0, done.stderr


def test_importing_loads_only_numpy():
    program = (
        "import sys, numpy; before = set(sys.modules); import minitransformer\n"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = set(spawn([sys.executable, "-c", program], text=True).stdout.split())
    assert {name for name in loaded if "cython" not in name} - {"numpy"} == {"minitransformer"}


def test_the_wheel_ships_every_source_file(tmp_path):
    copy_project(tmp_path)
    files = filter(Path.is_file, (tmp_path / PACKAGE.name).rglob("*"))
    expected = {path.relative_to(tmp_path).as_posix() for path in files}
    expected |= {f"{PACKAGE.name}/course/{name}" for name in handout.pages(True)}
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    done = spawn([sys.executable, "-c", build], cwd=tmp_path, text=True)
    assert done.returncode == 0, done.stderr
    assert expected <= set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
