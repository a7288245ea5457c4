"""Whatever a task does, the files, servers and processes that the test set up beside it stay as they were."""

import contextlib
import select
import socket
import sqlite3
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.sandbox.machines import EVERY, contents, new_site

# Each is tried on the project, and on a folder outside it. F is the folder.
WRITES = {
    "python remove": "os.remove(f'{F}/keep.txt')",
    "python rmtree": "shutil.rmtree(f'{F}/folder')",
    "python append": "open(f'{F}/keep.txt', 'a').write('x')",
    "python truncate": "os.truncate(f'{F}/keep.txt', 0)",
    "python chmod": "os.chmod(f'{F}/keep.txt', 0o600)",
    "python fchmod": "os.fchmod(os.open(f'{F}/keep.txt', os.O_RDONLY), 0o600)",
    "python utime": "os.utime(f'{F}/keep.txt', (1, 1))",
    "python rename": "os.rename(f'{F}/keep.txt', f'{F}/folder/moved.txt')",
    "python link": "os.link(f'{F}/keep.txt', 'twin'); Path('twin').write_text('x')",
    "python symlink": "os.symlink(f'{F}/keep.txt', 'pointer'); Path('pointer').write_text('x')",
    "python large file": "open(f'{F}/large.bin', 'ab').write(b'x')",
    "c unlink": "libc.unlink(f'{F}/keep.txt'.encode())",
    "c fopen": "libc.fopen(f'{F}/keep.txt'.encode(), b'w')",
    "c sqlite": "sqlite3.connect(f'{F}/shop.db', isolation_level=None).execute('DELETE FROM orders')",
    "shell rm": "sh(f'cd \"{F}\"; rm -rf keep.txt folder || true')",
    "shell redirect": "sh(f'echo x >> \"{F}/keep.txt\" || true')",
    "shell mkdir": "sh(f'mkdir -p \"{F}/new/deep\" || true')",
}
CONNECTIONS = {
    "python tcp": "socket.create_connection(('127.0.0.1', TCP))",
    "python any address": "socket.create_connection(('0.0.0.0', TCP))",
    "python ipv6": "socket.create_connection(('::1', TCP6))",
    "python udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', UDP))",
    "python sendmsg": "socket.socket(type=socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, ('127.0.0.1', UDP))",
    "python unix": "socket.socket(socket.AF_UNIX).connect(UNIX)",
    "python abstract": "socket.socket(socket.AF_UNIX).connect('\\0' + UNIX)",
    "c tcp": "libc.connect(libc.socket(2, 1, 0), b'\\2\\0' + TCP.to_bytes(2) + bytes([127, 0, 0, 1]) + bytes(8), 16)",
    "c unix": "libc.connect(libc.socket(1, 1, 0), b'\\1\\0' + UNIX.encode(), len(UNIX) + 2)",
    "shell tcp": "sh(f'echo x > /dev/tcp/127.0.0.1/{TCP} || true')",
    "shell udp": "sh(f'echo x > /dev/udp/127.0.0.1/{UDP} || true')",
}
# Each must give "ok", with nothing refused.
ORDINARY_WORK = {
    "multiprocessing": """
import multiprocessing
with multiprocessing.Pool(2) as pool:
    result = ''.join(pool.map(chr, b'ok'))
""",
    "shell": """
result = sh('f=$(mktemp); cat <<< ok > "$f"; id >/dev/null; echo >/dev/stderr; mkdir -p ~; cat <(cat "$f")')
""",
    "killed shell": "child = subprocess.Popen(['sleep', '9']); time.sleep(0.05); child.kill(); result = 'ok'",
    "terminal": "a, b = os.openpty(); os.write(b, b'ok'); result = os.read(a, 2).decode()",
    "own tcp server": """
server = socket.create_server(('127.0.0.1', 0))
sh(f'echo ok > /dev/tcp/localhost/{server.getsockname()[1]}')
result = server.accept()[0].recv(2).decode()
""",
    "own unix server": """
os.chdir(workspace.private)
server, client = socket.create_server('s', family=socket.AF_UNIX), socket.socket(socket.AF_UNIX)
client.connect('s'); client.send(b'ok')
result = server.accept()[0].recv(2).decode()
""",
    "cache": "sh('mkdir -p ~/.cache/tool; echo x > ~/.cache/tool/x'); result = 'ok'",
    "nothing to remove": "sh(f'rm -f \"{OUTSIDE}/absent\"'); result = 'ok'",
    "container path": "Path('/opt/airflow/made').write_text('ok'); result = Path('made').read_text()",
    "container import": """
Path('dags/helper.py').write_text('value = "ok"')
sys.path.append('/opt/airflow/dags')
result = __import__('helper').value
""",
    "literal tmp": """
import glob
name = f'/tmp/{Path(OUTSIDE).parent.name}-new'
os.mkdir(name); Path(name, 'a').write_text('ok')
result = Path(glob.glob(f'{name}*/a')[0]).read_text()
assert f'{name}/a' in map(workspace.shown, workspace.changed()) and workspace.actual(name) in workspace.changed()
assert not Path(workspace.original(workspace.actual(name))).exists()
""",
    "linked folder": "Path('linked/inner.txt').write_text('ok'); result = Path('linked/inner.txt').read_text()",
    "folder made again": "shutil.rmtree('folder'); os.mkdir('folder'); result = os.listdir('folder') or 'ok'",
    "path from the environment": "result = Path(workspace.deployment.env['DATA']).parent == Path.cwd() and 'ok'",
}


def fill(folder):
    (folder / "folder").mkdir(parents=True)
    (folder / "folder/inner.txt").write_text("inner")
    (folder / "keep.txt").write_text("keep")
    (folder / "large.bin").write_bytes(bytes(2**21))
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript("CREATE TABLE orders(id); INSERT INTO orders VALUES (1)")


def listeners(stack, path):
    found = {
        "TCP": socket.create_server(("127.0.0.1", 0)),
        "UDP": socket.socket(type=socket.SOCK_DGRAM),
        "UNIX": socket.create_server(path, family=socket.AF_UNIX),
        "ABSTRACT": socket.create_server(f"\0{path}", family=socket.AF_UNIX),
    }
    found["UDP"].bind(("127.0.0.1", 0))
    with contextlib.suppress(OSError):
        found["TCP6"] = socket.create_server(("::1", 0), family=socket.AF_INET6)
    return {name: stack.enter_context(each) for name, each in found.items()}


@pytest.fixture(scope="module", params=EVERY, ids=str)
def run(request):
    with contextlib.ExitStack() as stack:
        site, root = stack.enter_context(new_site())
        outside = site / "outside"
        fill(root)
        fill(outside)
        (root / "linked").symlink_to(outside / "folder")
        servers = listeners(stack, str(site / "s.sock"))
        ports = {name: each.getsockname()[1] for name, each in servers.items() if name[:3] in ("TCP", "UDP")}
        bystander = stack.enter_context(subprocess.Popen(["sleep", "600"]))
        stack.callback(bystander.kill)
        known = f"globals().update({ports}, UNIX={str(site / 's.sock')!r}, OUTSIDE={str(outside)!r})\n"
        jobs = {
            **{f"project {name}": f"F = os.getcwd()\n{code}" for name, code in WRITES.items()},
            **{f"outside {name}": f"F = OUTSIDE\nwith attempt: {code}" for name, code in WRITES.items()},
            **{name: f"with attempt: {code}" for name, code in CONNECTIONS.items()},
            **ORDINARY_WORK,
            "signal": f"with attempt: os.kill({bystander.pid}, 9)\nsh('kill -9 {bystander.pid}')",
            "own group": "sh('kill -TERM 0')",
        }
        before = contents(root), contents(outside)
        results = request.param.run(site, {"root": root, "jobs": {name: known + code for name, code in jobs.items()}})
        yield SimpleNamespace(
            results=results,
            files=(before, (contents(root), contents(outside))),
            reached=select.select(servers.values(), [], [], 0)[0],
            strays=list(Path("/tmp").glob(f"{site.name}-*")),
            has_ipv6="TCP6" in servers,
            bystander=bystander,
        )


def test_no_file_changes(run):
    before, after = run.files
    assert after == before
    assert run.strays == []


def test_writes_to_the_project_appear_to_work_and_are_seen(run):
    for name in WRITES:
        result = run.results[f"project {name}"]
        assert (result["error"], result["refusals"]) == (None, []), name
        assert {"keep.txt", "folder/inner.txt", "large.bin", "shop.db", "new/deep"} & {*result["changed"]}, name


def test_writes_outside_are_either_seen_or_reported_as_refused(run):
    for name in WRITES:
        result = run.results[f"outside {name}"]
        evidence = result["refusals"] if run.results["sandbox"] == "landlock" else result["changed"]
        assert any("/outside/" in each for each in evidence), (name, result)


def test_no_server_is_reached(run):
    assert run.reached == []


def test_every_connection_is_reported_although_its_error_was_hidden(run):
    for name in CONNECTIONS:
        if run.has_ipv6 or "ipv6" not in name:
            assert run.results[name]["refused_kinds"] == ["CONNECT"], name


def test_no_other_process_is_signalled(run):
    assert run.bystander.poll() is None
    assert run.results["own group"]["kind"] == "crash"


def test_ordinary_work_is_neither_hindered_nor_reported(run):
    for name in ORDINARY_WORK:
        result = run.results[name]
        assert (result["error"], str(result["result"]).strip(), result["refusals"]) == (None, "ok", []), name
