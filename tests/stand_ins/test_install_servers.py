import subprocess
from pathlib import Path

import pytest

from dagqa.cli import main
from dagqa.services.hosting import unmet


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGQA_SERVERS", str(tmp_path / "servers"))
    return tmp_path / "servers"


def installer(version):
    def install(command):
        about = Path(command[command.index("--target") + 1], f"duckdb-{version}.dist-info")
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: duckdb\nVersion: {version}\n")
        return subprocess.CompletedProcess(command, 0)

    return install


def test_servers_take_the_latest_installation_before_the_environment(folder, monkeypatch):
    for version in ("98.0", "99.0"):
        monkeypatch.setattr(subprocess, "run", installer(version))
        assert main(["install-servers"]) == 0
    assert unmet(["duckdb==98.0", "duckdb==99.0", "pytest"]) == ["duckdb==98.0"]


def test_a_folder_with_other_files_is_left_alone(folder, capsys):
    folder.mkdir()
    (folder / "mine").touch()
    assert main(["install-servers"]) == 2
    assert "holds other files" in capsys.readouterr().err
    assert (folder / "mine").exists()
