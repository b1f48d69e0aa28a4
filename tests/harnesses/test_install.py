"""The script for remote sandboxes, with a stand-in for npm that lays out packages as npm does."""

import shutil
import subprocess

import pytest

from retinue.core.records.agent import AgentTask
from retinue.harnesses.launching import launch_command
from retinue.harnesses.opencode import PACKAGE
from retinue.harnesses.protocol import AgentEnvironment, Launch
from retinue.harnesses.registry import HARNESSES, install_command
from tests.needs import missing

OPENCODE = HARNESSES["opencode"]
NPM = f"""
echo "$*" >>"$HOME/asked"
build() {{
  mkdir -p "node_modules/$1/bin"
  printf '#!/bin/sh\\n%s\\n' "$3" >"node_modules/$1/bin/$2"
  chmod +x "node_modules/$1/bin/$2"
}}
case "$*" in
  *ripgrep@*) build @vscode/ripgrep-linux-x64 rg 'echo ripgrep';;
  *) build opencode-linux-x64-baseline opencode 'exit 127'
     build opencode-linux-x64-baseline-musl opencode 'echo {PACKAGE.version}';;
esac
"""


class Machine:
    def __init__(self, root):
        self.home, self.bin = root / "a home", root / "bin"
        self.home.mkdir()
        self.bin.mkdir()
        for tool in ("sh", "tr", "grep", "mkdir", "ln", "chmod", "uname"):
            (self.bin / tool).symlink_to(shutil.which(tool))

    def add(self, program, script):
        (self.bin / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / program).chmod(0o755)

    def run(self, argv):
        env = {"HOME": str(self.home), "PATH": str(self.bin)}
        return subprocess.run(argv, env=env, cwd=self.home, capture_output=True, text=True)

    def install(self):
        return self.run(install_command(OPENCODE).argv)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_build_that_runs_is_installed_once_and_found_before_another_version(machine):
    machine.add("npm", NPM)
    machine.add("opencode", f"echo {PACKAGE.version}0")

    assert [machine.install().returncode for _ in range(2)] == [0, 0]

    asked = [line.split()[-1] for line in (machine.home / "asked").read_text().splitlines()]
    assert [each.rpartition("@")[0] for each in asked] == ["opencode-ai", "@vscode/ripgrep"]
    job = AgentTask(system_prompt="", task="", model="m", mcp={}, seconds=1)
    place = AgentEnvironment(workspace="/w", home=str(machine.home), model_url="", token="")
    assert (
        machine.run(launch_command(OPENCODE.launch(job, place), {}).argv).stdout
        == f"{PACKAGE.version}\n"
    )


def test_without_npm_the_message_names_the_fix(machine):
    finished = machine.install()

    assert finished.returncode != 0
    assert "the sandbox has no npm; use an image with Node.js" in finished.stderr


def test_a_failure_of_npm_is_passed_on(machine):
    machine.add("npm", "echo no network; exit 9")

    finished = machine.install()

    assert (finished.returncode, finished.stderr) == (9, "no network\n")


def test_a_package_with_no_build_for_the_machine_is_an_error(machine):
    machine.add("npm", "mkdir node_modules")

    finished = machine.install()

    assert finished.returncode != 0
    assert "has no build that runs on" in finished.stderr


def test_a_compressed_build_is_unpacked_with_node(machine):
    if not (node := shutil.which("node")):
        missing("Node.js is not on PATH")
    (machine.bin / "node").symlink_to(node)
    machine.add("rg", "")
    compress = "fs.writeFileSync('grok.br', zlib.brotliCompressSync('#!/bin/sh\\\\necho unpacked'))"
    folder = "node_modules/@xai-official/grok-linux-x64/bin"
    machine.add("npm", f'mkdir -p {folder} && cd {folder} && node -e "{compress}"')

    assert machine.run(install_command(HARNESSES["grok-build"]).argv).stderr == ""

    assert machine.run(launch_command(Launch(argv=["grok"]), {}).argv).stdout == "unpacked\n"


def test_the_pinned_version_on_path_is_not_installed_again(machine):
    machine.add("opencode", f"echo {PACKAGE.version}")
    machine.add("rg", "")

    assert machine.install().returncode == 0  # it has no npm
