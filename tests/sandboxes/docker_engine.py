"""Container engines of the tests' own, with an image made from this machine's files.

Import the fixture `docker_engine` to use it. It points the `docker` command, in this process and
its children, at a daemon that has no network and ends with this process. The image stands in for
the default one, so a graph needs no `sandbox.image`. `.ci/install-docker` installs the engines.
"""

import atexit
import functools
import os
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from retinue.sandboxes.docker.images import default_name
from tests.needs import missing

SYSTEM = "/usr/sbin:/usr/bin:/sbin:/bin"
PROGRAMS = """
sh bash git python3 basename cat chmod cp cut date dirname echo env find grep head id ln ls mkdir
mkfifo mktemp mv printf readlink rm sed sleep sort tail tar tee test touch tr true uname wc xargs
"""
DAEMON = """
ip link set lo up
dockerd --bridge=none --ip-forward=false --ip-masq=false --config-file=config "$@" \
  --exec-root="$PWD/exec" --pidfile="$PWD/pid" --host="unix://$PWD/sock" &
cat >/dev/null
kill $!
wait
"""


@dataclass(frozen=True)
class Engine:
    command: str
    env: dict
    pid: int | None = None  # a process in the daemon's network namespace

    def run(self, *arguments, stdin=None, check=True):
        ran = subprocess.run(
            [self.command, *arguments], input=stdin, env=os.environ | self.env, capture_output=True
        )
        assert ran.returncode == 0 or not check, ran.stderr.decode()
        return ran.stdout.decode()

    def chosen(self, monkeypatch):
        monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return self


@pytest.fixture
def docker_engine(monkeypatch):
    return _docker().chosen(monkeypatch)


@pytest.fixture
def podman_engine(monkeypatch):
    return _podman().chosen(monkeypatch)


@functools.cache
def _folder():
    folder = tempfile.mkdtemp(prefix="retinue-engines-", dir="/tmp")  # short, for its sockets
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _need(*programs):
    if os.geteuid() != 0:
        missing("only root can start a container engine of its own")
    for program in programs:
        if not shutil.which(program, path=SYSTEM):
            missing(f"{program} is not installed; run .ci/install-docker")


@functools.cache
def _docker():
    engine = start_docker("--iptables=false", f"--data-root={_folder()}/docker/data")
    engine.run("import", _root_files(), default_name())
    return engine


def start_docker(*options):
    """A daemon with no image, in a network namespace of its own. It ends with this process."""
    _need("dockerd", "ip", "unshare")
    folder = _folder() / "docker"
    folder.mkdir()
    (folder / "config").write_text("{}")
    with open(folder / "log", "wb") as log:
        daemon = subprocess.Popen(
            [
                *("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc"),
                *("sh", "-c", DAEMON, "sh", *options),
            ],
            cwd=folder,
            env={"PATH": SYSTEM},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    atexit.register(daemon.communicate)
    env = {"DOCKER_HOST": f"unix://{folder}/sock", "DOCKER_CONFIG": str(folder / "client")}
    engine, deadline = Engine("docker", env, daemon.pid), time.time() + 60
    while "Server" not in engine.run("version", check=False):
        assert time.time() < deadline, (folder / "log").read_text()
        time.sleep(0.1)
    return engine


@functools.cache
def _podman():
    _need("podman")
    folder = _folder() / "podman"
    (folder / "bin").mkdir(parents=True)
    # Its own default limits may be above what this machine lets anyone have.
    (folder / "conf").write_text("[containers]\ndefault_ulimits = []\n")
    own = [f"--{name}={folder}/{name}" for name in ("root", "runroot", "tmpdir")]
    own += ["--cgroup-manager=cgroupfs", "--events-backend=none"]
    own += ["--storage-opt=overlay.skip_mount_home=true", "--storage-driver=overlay"]
    env = f"PATH={SYSTEM} TMPDIR={folder}"  # `podman cp` leaves a copy of its input in TMPDIR
    script(folder / "bin/podman", f'{env} exec podman {shlex.join(own)} "$@"')
    engine = Engine("podman", {"PATH": f"{folder}/bin", "CONTAINERS_CONF": f"{folder}/conf"})
    engine.run("import", _root_files(), default_name())
    atexit.register(engine.run, "rm", "--all", "--force", "--time=0")
    return engine


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@functools.cache
def _root_files():
    """An archive of a few programs, Python's library, and the shared libraries that they need."""
    _need(*PROGRAMS.split())
    programs = {name: Path(shutil.which(name, path=SYSTEM)) for name in PROGRAMS.split()}
    asking = [programs["python3"], "-ISc", "import os; print(os.path.dirname(os.__file__))"]
    python = Path(subprocess.check_output(asking, text=True).strip())
    linking = ["/usr/bin/ldd", *programs.values(), *python.glob("lib-dynload/*.so")]
    linked = subprocess.run(linking, capture_output=True, text=True).stdout
    libraries = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    libc = next(path for path in libraries if path.name.startswith("libc.so"))
    for name in "pthread", "dl", "rt", "util", "gcc_s":  # for the agent CLIs
        libraries.update(libc.parent.glob(f"lib{name}.so.?"))

    def needed(entry):
        return None if re.search("/(test|config-.*|ensurepip|lib2to3)$", entry.name) else entry

    path = _folder() / "root.tar"
    with tarfile.open(path, "w") as archive:
        archive.add(python, filter=needed)
        for name, program in programs.items():
            archive.add(program.resolve(), f"usr/bin/{name}")
        for library in libraries:
            archive.add(library.resolve(), library)
        link = tarfile.TarInfo("bin")
        link.type, link.linkname = tarfile.SYMTYPE, "usr/bin"
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("etc/passwd"))
    return str(path)
