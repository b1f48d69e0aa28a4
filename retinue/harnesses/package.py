"""A program's npm package, and the two ways to get its native build into a sandbox."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from retinue.errors import Unavailable
from retinue.programs import npm_package

_FOLDER = "$HOME/.retinue"
_SET_PATH = f'export PATH="{_FOLDER}/bin:$PATH"'

# $builds is unquoted so that its patterns expand. Trying each build finds the one for this libc.
_INSTALL = f"""\
set -eu
{_SET_PATH}
install() {{
  package=$1 version=$2 program=$3 builds=$4 into="{_FOLDER}/npm/$3"
  if ! command -v npm >/dev/null; then
    echo "cannot install $package $version: the sandbox has no npm;" \\
      "use an image with Node.js, or with that version of $program on its PATH" >&2
    exit 127
  fi
  mkdir -p "$into" "{_FOLDER}/bin"
  cd "$into"
  npm install --prefix="$into" --ignore-scripts --include=optional --global=false \\
    --no-audit --no-fund --loglevel=error -- "$package@$version" >&2
  cd node_modules
  for build in $builds; do
    if "./$build" --version >/dev/null 2>&1; then
      ln -sf "$PWD/$build" "{_FOLDER}/bin/$program"
      return
    fi
  done
  echo "$package $version has no build that runs on $(uname -sm); use another image" >&2
  exit 1
}}
has() {{
  "$1" --version 2>/dev/null | tr ' ' '\\n' | grep -qxF "$2"
}}
"""


@dataclass(frozen=True, kw_only=True)
class Package:
    name: str
    version: str
    program: str
    folders: tuple[str, ...]  # patterns under node_modules for where the program is, best first

    def argv(self, *arguments: str) -> list[str]:
        """A command that finds the program, whether it is on PATH or `install_script` put it."""
        return ["sh", "-c", f'{_SET_PATH}; exec "$@"', "sh", self.program, *arguments]

    async def folder(self, platform: Literal["native", "linux"]) -> Path:
        """The host's folder that holds the program, which is installed on first use."""
        root = await npm_package(self.name, self.version, platform=platform)
        for build in self._builds:
            for program in (root / "node_modules").glob(build):
                return program.parent
        raise Unavailable(
            f"npm installed no build of {self.name} {self.version} for this machine; there are "
            f"builds for Linux and macOS on x64 and arm64. To try again, delete {root}"
        )

    @property
    def install_call(self) -> str:
        return shlex.join(
            ["install", self.name, self.version, self.program, " ".join(self._builds)]
        )

    @property
    def _builds(self) -> list[str]:
        return [f"{folder}/{self.program}" for folder in self.folders]


# From npm and not conda-forge: this build is one static file, and can be had for a container.
RIPGREP = Package(
    name="@vscode/ripgrep", version="1.18.0", program="rg", folders=("@vscode/ripgrep-*/bin",)
)


def install_script(cli: Package) -> str:
    """A shell script that installs what is missing of the CLI, at its version, and of any `rg`."""
    return (
        f"{_INSTALL}has {cli.program} {cli.version} || {{ {cli.install_call}; }}\n"
        f"command -v rg >/dev/null || {{ {RIPGREP.install_call}; }}\n"
    )
