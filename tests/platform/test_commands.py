import json
import os
import re
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.version import Version

import autograd_lens as al
from autograd_lens.api.saving import package_version
from autograd_lens.cli import main
from autograd_lens.jupyter import commands
from autograd_lens.render import bundles

REPOSITORY = Path(__file__).resolve().parents[2]


def test_doctor_reports_a_healthy_install(capsys):
    assert commands.doctor() == 0
    report = capsys.readouterr().out
    assert torch.__version__ in report
    assert re.search(r"CPU backend +native", report) and re.search(r"extension .*enabled", report)


def test_doctor_names_what_is_missing_and_goes_on(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(bundles, "STATIC", tmp_path)
    monkeypatch.setattr(commands, "EXTENSION", "absent")
    assert commands.doctor() == 1
    problems = re.findall(r"(\w+) +PROBLEM: .*Install", capsys.readouterr().out)
    assert problems == ["views", "extension"]


def test_doctor_sees_a_disabled_extension(capsys, monkeypatch, tmp_path):
    (config := tmp_path / "labconfig" / "page_config.json").parent.mkdir()
    config.write_text(json.dumps({"disabledExtensions": {"autograd-lens": True}}))
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path))
    commands.doctor()
    assert re.search(r"extension .*disabled", capsys.readouterr().out)


def test_doctor_refuses_an_anywidget_that_cannot_draw_the_lens(capsys, monkeypatch, tmp_path):
    (manifest := tmp_path / "labextensions" / "anywidget" / "package.json").parent.mkdir(
        parents=True
    )
    manifest.write_text(json.dumps({"name": "anywidget", "version": "0.8.1", "jupyterlab": {}}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("jupyterlab_server.config.get_page_config", lambda folders: {})
    assert commands.doctor() == 1
    assert "has only anywidget 0.8.1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "folder", "passed_on"),
    [
        ("--port 8899", "autograd-lens-lessons", "--port 8899"),
        ("--port 8899 mine --ip ::1", "mine", "--port 8899 --ip ::1"),
        ("--no-browser mine", "mine", "--no-browser"),
        ("--port=1 mine", "mine", "--port=1"),
    ],
)
def test_demo_tells_its_folder_from_jupyterlabs_values(monkeypatch, words, folder, passed_on):
    monkeypatch.setattr(commands, "demo", lambda *given: given)
    assert main(["demo", *words.split()]) == (folder, passed_on.split())


def test_copying_the_lessons_keeps_the_readers_work(tmp_path):
    first = commands.copy_lessons(tmp_path / "new" / "lessons")[0]
    assert first.read_bytes() == (REPOSITORY / "notebooks" / "01-tour.ipynb").read_bytes()
    first.write_text("my answers")
    commands.copy_lessons(first.parent)
    assert first.read_text() == "my answers"
    with pytest.raises(al.LensError, match="Choose another folder"):
        commands.copy_lessons(first)


def test_the_extension_has_the_packages_version():
    manifest = json.loads((REPOSITORY / "labextension" / "package.json").read_text())
    assert manifest["version"] == package_version()


def test_each_minimum_version_is_the_one_that_make_compat_tests():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    lines = (REPOSITORY / "tests" / "hosts" / "oldest.txt").read_text().splitlines()
    tested = dict(line.split("==") for line in lines if "==" in line)
    for requirement in [*project["dependencies"], *project["optional-dependencies"]["lab"]]:
        name, minimum = requirement.split(">=")
        assert name == "torch" or Version(tested[name]) == Version(minimum), name
