"""The throwaway copy, and the sandboxes that work in it."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa.errors import UsageError
from dagqa.pool import Pool
from dagqa.sandbox import mirror
from dagqa.sandbox.paths import below, link_target, resolve
from dagqa.sandbox.scratch import shelf_of
from tests.sandbox.driver import project_at, run
from tests.sandbox.machines import contents, require
from tests.support.projects import write_project

FILES = {
    "dags/a.py": "",
    "data/small.txt": "small",
    "data/large.bin": bytes(2**21),
    ".git/objects/pack": "pack",
    "env/pyvenv.cfg": "",
}


@pytest.fixture
def root(tmp_path):
    return write_project(tmp_path / "project", FILES)


def pool_for(root, sandbox, **limits):
    if sandbox != "off":
        require(sandbox)
    return contextlib.closing(Pool(project_at(root, sandbox, **limits)))


def view(folder):
    return {
        os.path.relpath(path, folder): "lent"
        if os.path.islink(path)
        else os.path.isfile(path) and Path(path).read_text()
        for path in below(str(folder))
    }


@pytest.fixture
def shelf(tmp_path):
    (tmp_path / "scratch/copies").mkdir(parents=True)
    return tmp_path / "scratch/copies"


def test_bulk_is_lent_and_the_rest_copied(root, shelf):
    (root / "wide").mkdir()
    for number in range(mirror.MOST_ENTRIES + 1):
        (root / f"wide/{number}").touch()
    copy = mirror.Mirror(project_at(root), shelf, "one").inside(root)
    lent = dict.fromkeys((".git", "env", "wide", "data/large.bin"), "lent")
    assert view(copy) == {"dags": False, "dags/a.py": "", "data": False, "data/small.txt": "small", **lent}
    assert (copy / "wide/7").exists()


def test_a_copy_that_is_given_back_serves_again_as_new(root, shelf):
    first = mirror.Mirror(project_at(root), shelf, "one")
    copy = first.inside(root)
    fresh, identity = view(copy), (copy / "dags/a.py").stat().st_ino
    changed = [resolve(f"{copy}/{name}", first.read_link) for name in ("data/large.bin", ".git/objects/pack", "new")]
    for path in changed:
        Path(path).write_text("spoilt")
    (copy / "data/small.txt").unlink()
    first.give_back([*changed, f"{copy}/data/small.txt"])
    again = mirror.Mirror(project_at(root), shelf, "two").inside(root)
    assert (view(again), (again / "dags/a.py").stat().st_ino) == (fresh, identity)


NAMES = st.lists(st.sampled_from(["a", "b", "c", "..", "."]), min_size=1, max_size=4).map("/".join)


@given(to_b=NAMES, path=NAMES, absolute=st.booleans())
def test_paths_resolve_as_the_kernel_resolves_them(to_b, path, absolute):
    with tempfile.TemporaryDirectory() as folder:
        os.makedirs(f"{folder}/a/a/c")
        os.symlink("a/a", f"{folder}/c")
        os.symlink(f"{folder}/{to_b}" if absolute else to_b, f"{folder}/b")
        resolved = resolve(f"{folder}/{path}", link_target)  # A loop of links must end too.
        if os.path.exists(f"{folder}/{path}"):
            assert resolved == os.path.realpath(f"{folder}/{path}")


def test_a_job_that_only_reads_gets_no_copy_until_it_writes(root):
    with pool_for(root, "landlock") as pool:
        assert run(pool, "result = os.getcwd()", reads_only=True)["result"] == str(root)
        assert os.listdir(shelf_of(pool.interpreter.scratch)) == []
        wrote = run(pool, "sh('echo x > made')", reads_only=True)
    assert (wrote["changed"], wrote["refusals"], (root / "made").exists()) == (["made"], [], False)


def test_programs_see_container_paths_and_new_temporary_names_as_python_does(root):
    name = f"/tmp/{uuid.uuid4()}"
    with pool_for(root, "landlock") as pool:
        named = run(pool, f"sh('cat /opt/airflow/data/small.txt > {name}'); result = Path('{name}').read_text()")
        uri = "file:/opt/airflow/new.db?mode=rwc"
        database = run(pool, f"sqlite3.connect('{uri}', uri=True).execute('CREATE TABLE t(a)')")
        hidden = run(pool, "Path('clean.sh').write_text('rm -f /opt/airflow/data/small.txt'); sh('. clean.sh')")
    assert (named["result"], named["changed"], named["refusals"]) == ("small", [name], [])
    assert ("new.db" in database["changed"], database["refusals"]) == (True, [])
    assert hidden["refusals"] == [
        "remove /opt/airflow/data/small.txt",
        "run clean.sh, a script that names /opt/airflow, which takes the namespace sandbox",
    ]
    assert not os.path.exists(name)


def test_a_walk_that_would_pass_a_linked_folder_by_is_reported(root):
    (root / "data/wide").mkdir()
    for number in range(mirror.MOST_ENTRIES + 1):
        (root / f"data/wide/{number}").touch()
    blind = ["list(os.walk('data'))", "list(Path().glob('data/**/7'))", "sh('find /opt/airflow/data -name 7')"]
    with pool_for(root, "landlock") as pool:
        for code in blind:
            (refusal,) = run(pool, code)["refusals"]
            assert refusal.startswith("read data/wide,")
        seeing = run(pool, "list(Path('dags').rglob('*')); result = len(list(Path('data/wide').rglob('*')))")
    assert (seeing["result"], seeing["refusals"]) == (mirror.MOST_ENTRIES + 1, [])


def test_a_container_path_that_a_shell_would_split_is_reported(tmp_path):
    with pool_for(write_project(tmp_path / "two words", FILES), "landlock") as pool:
        (refusal,) = run(pool, "sh('test -f /opt/airflow/data/small.txt')")["refusals"]
    assert refusal.startswith("start a program, given /opt/airflow/data/small.txt")


def test_what_is_too_large_to_copy_cannot_be_changed(root):
    before = contents(root)
    with pool_for(root, "landlock", disk_mb=1) as pool:
        job = run(pool, f"sh('echo x >> data/large.bin; rm -rf .git; rm \"{root}/dags/a.py\"')")
    assert job["refusals"] == [f"write {root}/data/large.bin", "remove .git", f"remove {root}/dags/a.py"]
    assert contents(root) == before


def test_off_runs_in_the_copy_and_vouches_only_for_what_it_sees(root, tmp_path):
    before = contents(root)
    with pool_for(root, "off") as pool, socket.create_server(("127.0.0.1", 0)) as server:
        plain = run(
            pool,
            "open('data/large.bin', 'a').write('x'); sqlite3.connect('new.db').execute('CREATE TABLE t(a)');"
            "os.remove('data/small.txt'); result = workspace.confined, workspace.runs_tasks",
        )
        native = run(pool, "libc.creat(b'native', 0o644)")
        shell = run(pool, "sh('echo x >> data/large.bin')")
        outside = run(pool, f"Path({str(tmp_path)!r}, 'outside').touch()")
        network = run(pool, f"socket.create_connection({server.getsockname()})")
    assert plain["changed"] == ["data/large.bin", "data/small.txt", "new.db"]
    assert (plain["result"], plain["refusals"]) == ((False, True), [])
    assert native["changed"] == ["native"]
    assert shell["refusals"] == ["start a program, which only a sandbox can watch"]
    assert outside["refusals"] == [f"write {tmp_path}/outside, outside the copy of the project"]
    assert network["refusals"] == ["reach the network, which only a sandbox can watch"]
    assert contents(root) == before


def test_off_starts_no_program_beside_data_that_it_could_not_copy(root):
    before = contents(root)
    with pool_for(root, "off", disk_mb=2) as pool:
        assert "too large to copy" in run(pool, "sh('echo x >> data/large.bin')")["error"]
    assert contents(root) == before


def test_on_macos_jobs_run_in_place(root, monkeypatch):
    with pool_for(root, "off") as pool:
        pool.project = project_at(root)
        monkeypatch.setattr("sys.platform", "darwin")
        assert run(pool, "result = os.getcwd(), workspace.runs_tasks")["result"] == (str(root), False)
        assert set(pool.refused.values()) == {"it needs Linux"}


def test_windows_gets_one_message(root, monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(UsageError, match="Use WSL 2"):
        Pool(project_at(root))


def test_the_pool_can_be_imported_without_the_modules_that_windows_lacks():
    missing = dict.fromkeys(("resource", "fcntl", "pwd", "landlockpy", "seccompy"))
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules.update({missing}); import dagqa.pool"], check=True)
