"""Go modules."""

import posixpath
import re

from retinue.repo.detection.files import RepoFiles
from retinue.repo.detection.plan import Plan, Tests
from retinue.repo.detection.versions import pinned_version

_PACKAGE = "go-cgo"  # C may also be inside a Go file, or in a dependency
_PACKAGES_OF_FILES = '$(for file in {files}; do echo "./$(dirname "$file")"; done | sort -u)'


def plan_go(files: RepoFiles) -> Plan | None:
    module = files.text("go.work") or files.text("go.mod")
    if not module:
        return None
    oldest = re.search(r"^go\s+(\d+(?:\.\d+)+)", module, re.MULTILINE)
    if version := pinned_version(files, "go"):
        tool, guess = f"{_PACKAGE}={version.number}", f"Go {version.number}, from {version.source}"
    elif oldest:
        tool, guess = f"{_PACKAGE}>={oldest[1]}", f"Go {oldest[1]} or later, as the module requires"
    else:
        tool, guess = _PACKAGE, "the latest Go"
    packages = "$(go list -m -f '{{.Dir}}/...')" if files.has("/go.work") else "./..."
    plan = Plan(
        tools=[tool],
        # The second command compiles the tests, so that each sandbox starts with a build cache.
        run=["go mod download", f"go test -run '^$' {packages} || true"],
        inputs=files.present("go.mod", "go.sum", "/go.work"),
        test_paths=files.present("*_test.go", "testdata/"),
        guesses=[guess],
    )
    used = re.findall(r"(?m)^(?:use)?\s*(\.\S*)", files.text("go.work"))
    plan.covers = [posixpath.normpath(folder) for folder in used]
    if not files.has("*_test.go"):
        return plan
    plan.tests = [Tests(f"go test {packages}")]
    if re.search(r"^(tool)?\s+gotest\.tools/gotestsum\s*$", module, re.MULTILINE):
        start = "go tool gotestsum --junitfile junit.xml"
        plan.tests = [Tests(f"{start} {packages}", "junit.xml", f"{start} {_PACKAGES_OF_FILES}")]
    return plan
