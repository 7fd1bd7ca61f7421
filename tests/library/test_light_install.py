"""The install for predicting, stood in for by links to those of this environment's packages."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import tumorboard
from support.sandbox import PICTURES, read_table

ROOT = Path(__file__).parents[2]
FULL, LIGHT = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    for folder in (ROOT, ROOT / "deploy/predict")
)


@pytest.fixture(scope="module")
def installed():
    """By name, each distribution that the light install brings."""
    found, waiting = {}, list(LIGHT["dependencies"])
    while waiting:
        wanted = Requirement(waiting.pop())
        name = canonicalize_name(wanted.name)
        if name not in found and (not wanted.marker or wanted.marker.evaluate({"extra": ""})):
            found[name] = distribution(name)
            waiting += found[name].requires or ()
    return found


@pytest.fixture(scope="module")
def packages(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    places = {
        top: one.locate_file(top)
        for one in installed.values()
        for top in {file.parts[0] for file in one.files} - {"..", "__pycache__"}
    }
    for name, place in (places | {"tumorboard": Path(tumorboard.__file__).parent}).items():
        (folder / name).symlink_to(place)
    return folder


@pytest.fixture
def python(packages, tmp_path):
    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-S", *map(str, arguments)],
            cwd=tmp_path,
            env={"PYTHONPATH": str(packages), "TUMORBOARD_HOME": str(tmp_path / "home")},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


def test_it_is_a_part_of_the_full_install_and_stays_small(installed):
    assert set(LIGHT["dependencies"]) < set(FULL["dependencies"])
    assert LIGHT["version"] == f"{FULL['version']}+predict"
    assert all(LIGHT[key] == FULL[key] for key in ("name", "requires-python", "scripts"))
    assert not {"ray", "torch"} & installed.keys()
    files = (file.locate() for one in installed.values() for file in one.files)
    assert 5e8 < sum(file.stat().st_size for file in files if file.exists()) < 1.2e9


def test_it_has_what_the_readers_and_writers_import_late(packages):
    """Without one of these, a good scan would be refused as damaged."""
    folders = ("scans", "preprocess", "batch", "bundles", "storage")
    files = (file for name in folders for file in (packages / "tumorboard" / name).rglob("*.py"))
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    present = {path.name.partition(".")[0] for path in packages.iterdir()}
    assert "pydicom" in imported and imported - sys.stdlib_module_names - present == set()


@pytest.mark.parametrize("kind", ["pictures", "volumes"])
def test_it_predicts_from_an_exported_file(python, tmp_path, kind):
    released = PICTURES.with_name(kind)
    tumorboard.export_model(released / "store", tmp_path / "model")
    arguments = ("predict", "model", released / "scans", "--out", "out", "--explain")
    done = python("-m", "tumorboard", *arguments)
    assert done.returncode == 0, done.stderr
    rows = read_table(tmp_path / "out/predictions.csv")
    assert {row["status"] for row in rows} == {"ok"}
    assert all((tmp_path / "out" / row["mask"]).is_file() for row in rows)


def test_what_needs_more_says_what_to_install(python):
    for arguments in (["train", "--data", "."], ["serve", PICTURES / "store"]):
        done = python("-m", "tumorboard", *arguments)
        assert done.returncode == 1 and done.stderr.startswith("error: This needs the package")
        assert "`pip install .`" in done.stderr
    done = python("-c", "import tumorboard; tumorboard.train(data='.')")
    assert "TumorboardError: This needs the package" in done.stderr
