"""Go modules."""

import re

from retinue.repo.detection.files import RepoFiles
from retinue.repo.detection.plan import Plan, Reporting
from retinue.repo.detection.versions import pinned_version


def plan_go(files: RepoFiles) -> Plan | None:
    module = files.text("go.work") or files.text("go.mod")
    if not module:
        return None
    compiler = "go-cgo" if files.has("*.c", "*.h") else "go-nocgo"
    oldest = re.search(r"^go\s+(\d+(?:\.\d+)+)", module, re.MULTILINE)
    if version := pinned_version(files, "go"):
        tool, guess = f"{compiler}={version.number}", f"Go {version.number}, from {version.source}"
    elif oldest:
        tool, guess = f"{compiler}>={oldest[1]}", f"Go {oldest[1]} or later, as the module requires"
    else:
        tool, guess = compiler, "the latest Go"
    packages = "$(go list -m -f '{{.Dir}}/...')" if files.has("/go.work") else "./..."
    plan = Plan(
        tools=[tool],
        # The second command compiles the tests, so that each sandbox starts with a build cache.
        run=["go mod download", f"go test -run '^$' {packages} || true"],
        inputs=files.present("go.mod", "go.sum", "/go.work"),
        tests=files.present("*_test.go", "testdata/"),
        guesses=[guess],
    )
    if files.has("*_test.go"):
        plan.command = f"go test {packages}"
    if plan.command and re.search(r"^(tool)?\s+gotest\.tools/gotestsum\s*$", module, re.MULTILINE):
        plan.reporting = Reporting(
            f"go tool gotestsum --junitfile junit.xml {packages}", "junit.xml"
        )
    return plan
