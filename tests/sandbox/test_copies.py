"""The throwaway copy, and the sandboxes that work in it."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.errors import UsageError
from dagqa.pool import Pool
from dagqa.sandbox.paths import copies_of, link_target, resolve
from tests.sandbox.driver import project_at, run
from tests.sandbox.jobs import PRELUDE
from tests.sandbox.machines import contents, require
from tests.support.projects import write_project

FILES = {
    "dags/a.py": "",
    "data/small.txt": "small",
    "data/large.bin": bytes(2**21),
    ".git/HEAD": "ref",
    "env/pyvenv.cfg": "",
}


@pytest.fixture
def root(tmp_path):
    return write_project(tmp_path / "project", FILES)


def pool_for(root, sandbox, **limits):
    if sandbox != "off":
        require(sandbox)
    return contextlib.closing(Pool(project_at(root, sandbox, **limits)))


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
        assert os.listdir(copies_of(pool.interpreter.scratch)) == []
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
    assert "/opt/airflow/data/small.txt" in hidden["refusals"][0]
    assert not os.path.exists(name)


@pytest.mark.parametrize(
    "script", ["test -f /opt/airflow/data/small.txt", "cat {root}/data/small.txt", "cat /tmp/{root.parent.name}-new"]
)
def test_a_script_that_would_read_past_the_copy_is_refused(root, script):
    (root / "peek").write_text(script.format(root=root))
    writes = f"Path('data/small.txt').write_text('new'); Path('/tmp/{root.parent.name}-new').touch()"
    with pool_for(root, "landlock") as pool:
        assert run(pool, f"{writes}; sh('. ./peek')")["refused_kinds"] == ["OPEN"]


def test_container_paths_work_in_a_project_whose_path_a_shell_would_split(tmp_path):
    script = (
        "cat /opt/airflow/data/small.txt '/opt/airflow/data/small.txt' $DATA/small.txt > /opt/airflow/out;"
        "find /opt/airflow -type f -name small.txt | wc -l >> /opt/airflow/out"
    )
    code = f"subprocess.run({script!r}, shell=True, env={{'DATA': '/opt/airflow/data'}}); result = open('out').read()"
    with pool_for(write_project(tmp_path / "it's two words", FILES), "landlock") as pool:
        job = run(pool, code)
    assert (job["result"], job["changed"], job["refusals"]) == ("smallsmallsmall1\n", ["out"], [])


@pytest.mark.parametrize("sandbox", ["landlock", "off"])
def test_what_is_too_large_to_copy_is_refused_only_when_it_is_opened(root, sandbox):
    with open(root / "huge.bin", "wb") as huge:
        huge.truncate(2**33)
    with pool_for(root, sandbox, disk_mb=8) as pool:
        beside = run(pool, "result = {each.name: each.stat().st_size for each in os.scandir()}['huge.bin']")
        reading = run(pool, "with attempt: result = open('huge.bin', 'rb').read(1)")
    assert (beside["result"], beside["refusals"]) == (2**33, [])
    assert reading["result"] is None
    assert reading["refusals"] == ["open huge.bin, which could not be copied (it does not fit in limits.disk-mb)"]


def test_the_project_is_not_written_by_its_real_path(root):
    before = contents(root)
    with pool_for(root, "landlock") as pool:
        job = run(pool, f"sh('cat data/small.txt; rm \"{root}/dags/a.py\"')")
    assert job["refusals"] == [f"remove {root}/dags/a.py"]
    assert contents(root) == before


@pytest.mark.parametrize("sandbox", ["landlock", "off"])
def test_each_job_sees_the_project_as_it_is_then(root, sandbox):
    with pool_for(root, sandbox) as pool:
        for text in ("first", "second"):
            pool.stock(pool.project.deployments[0])
            (root / "data/small.txt").write_text(text)
            (root / "data" / text).touch()
            job = run(pool, f"result = open('data/small.txt').read(), os.path.exists('data/{text}')")
            assert job["result"] == (text, True)


STEPS = """
seen = []
for step in {steps!r}:
    try:
        seen.append(repr(eval(step)))
    except OSError as error:
        seen.append(error.errno)
result = seen, sorted((str(path), path.is_file() and path.read_text()) for path in Path('env').rglob('*'))
"""
PLACES = st.sampled_from(["env/a", "env/a/b", "env/a/b/f", "env/a/f", "env/f", "env/link/f", "env/new"])
ACTIONS = st.sampled_from(
    [
        *("os.path.isfile({!r})", "open({!r}).read()", "open({!r}, 'a').write('x')", "sorted(os.listdir({!r}))"),
        *("os.remove({!r})", "os.rmdir({!r})", "os.mkdir({!r})", "shutil.rmtree({!r})", "os.rename({!r}, {!r})"),
    ]
)


@pytest.mark.parametrize("sandbox", ["landlock", "off"])
def test_the_copy_behaves_as_the_project_would(root, tmp_path, sandbox):
    """In a virtual environment, since nothing there is filled ahead of time."""
    write_project(root, {name: name for name in ("env/a/b/f", "env/a/f", "env/f")})
    (root / "env/link").symlink_to("a/b")

    @settings(max_examples=30)
    @given(st.lists(st.builds(str.format, ACTIONS, PLACES, PLACES), min_size=4, max_size=8))
    def compare(steps):
        names = {}
        with contextlib.chdir(shutil.copytree(root, tempfile.mkdtemp(dir=tmp_path) + "/real", symlinks=True)):
            exec(PRELUDE + STEPS.format(steps=steps), names)
        job = run(pool, STEPS.format(steps=steps))
        assert (job["result"], job["refusals"]) == (names["result"], [])

    with pool_for(root, sandbox) as pool:
        compare()


@pytest.mark.parametrize("sandbox", ["landlock", "off"])
def test_packages_are_imported_from_the_copy_and_a_fork_shares_it(root, sandbox):
    write_project(root, {"env/package/__init__.py": "value = 1", "env/gone": ""})
    code = """
os.wait() if os.fork() else (os.remove('env/gone'), os._exit(0))
sys.path.append(os.path.abspath('env'))
result = __import__('package').value, os.path.exists('env/gone')
"""
    with pool_for(root, sandbox) as pool:
        job = run(pool, code)
    assert (job["result"], job["changed"]) == ((1, False), ["env/gone"])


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
        pool.interpreter.switch_to(project_at(root))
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
