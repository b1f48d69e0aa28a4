"""`make fleet`: build deploy/Dockerfile, and run two_hosts.py against the image.

It starts a Docker engine in a network namespace of its own, which reaches the outside only during
the build. The engine's images and layers stay in Retinue's cache, in `fleet`.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from filelock import FileLock

from retinue.runtime.client.embedded_server import VERSION
from retinue.storage.programs import conda_program
from retinue.storage.programs.cache import cache_folder
from tests.runs import ROOT
from tests.sandboxes.docker_engine import SYSTEM, start_docker

DOCKERFILE = ROOT / "deploy" / "Dockerfile"
IMAGE = "retinue-host"  # as Compose names the image of the service `host`
BASE = re.search(r"^FROM (\S+)", DOCKERFILE.read_text(), re.MULTILINE)[1]
# Each is also the name of its Debian package.
PROGRAMS = ("git", "iptables", "mmdebstrap", "slirp4netns", "socat")
# The base also stands in for Temporal's images, and their health check needs nc.
BASE_PACKAGES = "ca-certificates,netcat-openbsd,python-is-python3,python3-venv"
# This machine may reach its package indexes through a proxy with a certificate of its own.
CERTIFICATES = "/usr/local/share/ca-certificates"


def run(*command, **options):
    subprocess.run(command, check=True, cwd=ROOT, **options)


def install():
    run("sh", ".ci/install-docker")
    if wanted := [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM)]:
        apt = ("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300")
        run(*apt, "update")
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run(*apt, "install", "--no-install-recommends", *wanted, env=env)
    for package in ("docker-compose", None), ("minio-server", None), ("temporalio-cli", VERSION):
        asyncio.run(conda_program(*package))


def make_base(engine):
    """The Debian release that the Dockerfile names, with Debian's Python, under the same tag."""
    archive = cache_folder() / "fleet" / "base.tar"
    run(
        *("mmdebstrap", "--variant=apt", f"--include={BASE_PACKAGES}"),
        f'--essential-hook=mkdir -p "$1{CERTIFICATES}"',
        f"--essential-hook=sync-in {CERTIFICATES} {CERTIFICATES}",
        *(BASE.rpartition("-")[2], archive),
    )
    engine.run("import", "--change", f"ENV PATH=/usr/local/bin:{SYSTEM}", archive, BASE)
    archive.unlink()


@contextmanager
def outside_network(engine):
    """slirp4netns changes nothing in this machine's own network."""
    ready, told = os.pipe()
    command = ["slirp4netns", "--configure", "--disable-host-loopback", "--mtu=65520"]
    command += [f"--ready-fd={told}", str(engine.pid), "tap0"]
    with subprocess.Popen(command, pass_fds=[told], stdout=subprocess.DEVNULL) as process:
        try:
            os.close(told)
            assert os.read(ready, 1), "slirp4netns did not start"
            yield
        finally:
            process.terminate()


def main():
    if os.geteuid() != 0:
        sys.exit("make fleet starts a Docker engine of its own, which only root can do")
    install()
    engine = start_docker(f"--data-root={cache_folder()}/fleet/docker")
    # Debian's client, which needs no plugin to build with BuildKit.
    env = os.environ | engine.env | {"PATH": SYSTEM, "DOCKER_BUILDKIT": "1"}
    if not engine.run("images", "--quiet", BASE):
        make_base(engine)
    with outside_network(engine):
        options = ("--network=host", "--progress=plain", f"--file={DOCKERFILE}", f"--tag={IMAGE}")
        run("docker", "build", *options, ".", env=env)
    engine.run("tag", BASE, "fleet-base")
    engine.run("image", "prune", "--force")
    engine.run("builder", "prune", "--force", "--keep-storage=2GB")
    inside = ("nsenter", f"--net=/proc/{engine.pid}/ns/net")
    pytest = (sys.executable, "-m", "pytest", "tests/fleet/two_hosts.py", *sys.argv[1:])
    return subprocess.run([*inside, *pytest], cwd=ROOT, env=env | {"CI": "true"}).returncode


if __name__ == "__main__":
    (cache_folder() / "fleet").mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "fleet" / "lock"):
        sys.exit(main())
