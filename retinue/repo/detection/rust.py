"""Rust projects, built with Cargo and tested with cargo-nextest."""

from retinue.repo.detection.files import RepoFiles, at
from retinue.repo.detection.plan import Plan, Reporting
from retinue.repo.detection.versions import pinned_version

_NEXTEST_CONFIG = "$HOME/.nextest-junit.toml"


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
    nextest = f'cargo nextest run {options} --tool-config-file "retinue:{_NEXTEST_CONFIG}"'
    if files.has("**/src/lib.rs") or at(manifest, "lib"):
        nextest += f" && cargo test --doc {options}"  # nextest does not run these
    return Plan(
        tools=[tool, "c-compiler"],  # for the linker
        run=["cargo fetch", "cargo test --workspace --no-run"],
        inputs=files.present("Cargo.toml", "/Cargo.lock", "/.cargo/"),
        command=f"cargo test {options}",
        reporting=Reporting(
            nextest,
            "target/nextest/default/junit.xml",
            tools=("cargo-nextest",),
            run=(f"""echo 'profile.default.junit.path = "junit.xml"' > "{_NEXTEST_CONFIG}\"""",),
        ),
        tests=files.present("tests/"),
        test_config=files.present("/.config/nextest.toml"),
        guesses=[guess, "tests inside source files cannot be protected from edits"],
    )
