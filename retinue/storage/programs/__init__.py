"""Programs that Retinue installs into its cache on first use."""

from retinue.storage.programs.cache import installed
from retinue.storage.programs.conda import conda_program
from retinue.storage.programs.npm import npm_package, run_node

__all__ = ["conda_program", "installed", "npm_package", "run_node"]
