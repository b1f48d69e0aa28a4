"""Rust projects, built with Cargo and tested with cargo-nextest."""

from retinue.core.json_values import at
from retinue.repo.detection.files import RepoFiles, members, texts
from retinue.repo.detection.linters import as_call
from retinue.repo.detection.plan import Plan, Tests
from retinue.repo.detection.versions import pinned_version

_NEXTEST_CONFIG = "$HOME/.nextest-junit.toml"
_PROFILE = "retinue"  # since the repository's settings for the default profile come before ours
_NO_DOC_TESTS = (
    """! cargo metadata --offline --no-deps --format-version 1 | grep -q '"doctest":true'"""
)


def plan_rust(files: RepoFiles) -> Plan | None:
    manifest = files.parsed("Cargo.toml")
    if manifest is None:
        return None
    version = pinned_version(files, "rust")
    if version and "." in version.number:
        tool, guess = f"rust={version.number}", f"Rust {version.number}, from {version.source}"
    else:
        tool, guess = "rust", "the latest stable Rust"
    if "nightly" in files.text("rust-toolchain.toml") + files.text("rust-toolchain"):
        guess += "; the project asks for nightly, which conda-forge does not have"
    options = "--workspace --offline --no-fail-fast"
    config = f'--tool-config-file "retinue:{_NEXTEST_CONFIG}" --profile {_PROFILE}'
    # nextest runs no doc tests, and Cargo fails if it is asked for those of a crate with none.
    doc_tests = f"{{ {_NO_DOC_TESTS} || cargo test --doc {options}; }}"
    command = f"cargo nextest run {options} {config} && {doc_tests}"
    store = texts(at(files.parsed(".config/nextest.toml"), "store")).get("dir", "target/nextest")
    junit = f"""echo 'profile.{_PROFILE}.junit.path = "junit.xml"' > "{_NEXTEST_CONFIG}\""""
    configured = {"cargo fmt --all": ("/rustfmt.toml", "/.rustfmt.toml")}
    configured["cargo clippy --workspace -- -D warnings"] = ("/clippy.toml", "/.clippy.toml")
    return Plan(
        tools=[tool, "c-compiler"],  # for the linker
        run=["cargo fetch", "cargo test --workspace --no-run"],
        inputs=files.present("Cargo.toml", "/Cargo.lock", "/.cargo/"),
        tests=[Tests(command, f"{store}/{_PROFILE}/junit.xml")],
        for_tests=["cargo-nextest"],
        run_for_tests=[junit],
        test_paths=files.present("tests/"),
        lint=[
            as_call(line, found[0])
            for line in configured
            if (found := files.find(*configured[line]))
        ],
        # A crate that a member depends on is a member too, so all that is not excluded is one.
        covers=members(
            files, ["*"] * ("workspace" in manifest), at(manifest, "workspace", "exclude")
        ),
        guesses=[guess],
    )
