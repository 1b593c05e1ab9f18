"""`minitri copy` gives the whole course and all the examples, from a checkout and from where a wheel puts them."""

import shutil
import tomllib

import pytest
from support.kernels import ROOT, run_python

import minitri
from minitri.cli import main


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize("what", ["course", "examples"])
def test_the_wheels_data_is_complete_and_is_found(what, tmp_path, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    for folder, patterns in project["tool"]["setuptools"]["data-files"].items():
        (tmp_path / "venv" / folder).mkdir(parents=True, exist_ok=True)
        for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
            shutil.copy(path, tmp_path / "venv" / folder)
    monkeypatch.setattr(minitri, "__file__", str(tmp_path / "venv/lib/python3/site-packages/minitri/__init__.py"))
    assert main(["copy", what, str(tmp_path / "mine")]) == 0
    assert files_in(tmp_path / "mine") == files_in(ROOT / what)


def test_a_copy_works_by_itself_and_is_never_overwritten(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["copy", "course"]) == 0
    exercise = tmp_path / "course/exercises/first_kernel.py"
    shutil.copy(tmp_path / "course/solutions/first_kernel.py", exercise)
    done = exercise.read_bytes()
    assert main(["copy", "course"]) == 1
    assert "already there" in capsys.readouterr().err and exercise.read_bytes() == done
    run_python("grade.py", "1", cwd=tmp_path / "course", status=0)


def test_what_cannot_be_copied_gets_an_error(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    assert main(["copy", "examples", str(tmp_path / "file" / "inside")]) == 1
    assert "cannot copy to" in capsys.readouterr().err
    monkeypatch.setattr(minitri, "__file__", str(tmp_path / "minitri/__init__.py"))
    assert main(["copy", "examples", str(tmp_path / "mine")]) == 1
    assert "has no share/minitri/examples" in capsys.readouterr().err
