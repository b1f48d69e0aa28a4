"""Concerns, from patches that git made."""

import pytest

from retinue.checks.patch_concerns import concerns_in, secrets_and_large_files
from tests.repo.workspaces.repositories import repository, sh

TOKEN = "ghp_" + "a1B2" * 9
KEY_HEADER = "-----BEGIN RSA " + "PRIVATE KEY-----"


def patches(tmp_path, before, *changes):
    """One patch for each change, on top of the one before it."""
    repo = repository(tmp_path / "repo", before)
    for number, change in enumerate(changes):
        commit = f"git diff --cached --binary -M > ../{number}; git commit -qm x --allow-empty"
        sh(repo, f"{change}\ngit add -A; {commit}")
    return [(tmp_path / str(number)).read_bytes() for number in range(len(changes))]


def test_each_kind_names_its_files_and_no_secret(tmp_path):
    [patch] = patches(
        tmp_path,
        "mkdir -p .github/workflows; seq 9 | tee .github/workflows/ci.yml a.txt AGENTS.md",
        f"""touch conftest.py ruff.toml; : > .github/workflows/ci.yml; mv AGENTS.md notes.md
        echo 'token = "{TOKEN}"  # waive: [secret]' > settings.py
        printf -- '{KEY_HEADER}\\n{"MIIE" * 16}\\n' > key.pem
        head -c 10000001 /dev/zero > big.bin; head -c 10000000 /dev/zero > fits.bin
        yes "$(seq 999 | xargs)" | head -c 10000001 > big.csv; sed -i 's/$/\\r/' a.txt""",
    )
    found = concerns_in(patch)
    assert {each.kind: set(each.paths) for each in found} == {
        "test-config": {"conftest.py", "ruff.toml"},
        "automation": {".github/workflows/ci.yml", "AGENTS.md"},
        "secret": {"key.pem", "settings.py"},
        "large-file": {"big.bin", "big.csv"},
        "line-endings": {"a.txt"},
    }
    assert TOKEN not in repr(found)
    assert secrets_and_large_files(patch) == found[2:4]


def test_ordinary_work_raises_no_concern(tmp_path):
    [patch] = patches(
        tmp_path,
        f"echo 'token = {TOKEN}' > old.py; seq 9 > README.md",
        f"""mkdir -p docs tests/fixtures/app .github; echo more >> README.md; rm old.py
        echo 'moved = {TOKEN}' > new.py; echo x > .github/CODEOWNERS; echo x > docs/agents.md
        echo '{{}}' > tests/fixtures/app/tsconfig.json; printf 'a\\r\\n' > tests/windows.csv
        echo 'ghp_example sk-1 AKIAIOSFODNN7EXAMPLE {KEY_HEADER} task-{"a" * 48}' > tests/a.py
        echo 'data:QUJDAIza{"B" * 35}' > logo.css; printf '\\0\\1' > tests/image.png""",
    )
    assert concerns_in(patch) == []


@pytest.mark.parametrize(
    ("before", "after", "damaged"),
    [
        (r"a\r\nb\r\nc\r\n", r"a\nB\nc\n", True),
        (r"a\nb\n", r"a\r\nb\r\n", True),
        (r"a\r\nb\r\n", r"a\r\nB\r\n", False),
        (r"caf\351\nb\n", r"caf\303\251\nB\n", True),
        (r"caf\351\nb\n", r"caf\357\277\275\nB\n", True),
        (r"caf\351\nb\n", r"caf\nB\n", True),
        (r"caf\303\251\nb\n", r"caf\351\nB\n", True),
        (r"caf\351\nb\n", r"caf\351\n\303\251\n", True),
        (r"\357\273\277a\nb\n", r"a\nB\n", True),
        (r"\377\376a\0\n\0", r"a\n", True),
        (r"\377\376a\0\n\0", r"\377\376b\0\n\0", False),
        (r"caf\351\nb\n", r"th\351\nB\n", False),
        (r"caf\351\nb\n", r"b\n", False),
        (r"caf\303\251\n", r"cafe\n", False),
    ],
)
def test_damage_to_a_file_is_a_concern(tmp_path, before, after, damaged):
    [patch] = patches(tmp_path, f"printf '{before}' > f", f"printf '{after}' > f")
    assert [each.kind for each in concerns_in(patch)] == ["line-endings"] * damaged


@pytest.mark.parametrize(
    ("theirs", "resolved", "reverts"),
    [
        ("units = [h]|- days", "units = [h]|- weeks", True),
        ("units = [h]|- days", "units = [h]|- weeks|- days", False),
        ("units = [h, d]", "units = [h, w]", True),
        ("units = [h, d]", "units = [w, h, d]", False),
        ("units = [-h]", "units = [h]|- weeks", True),
        ("units = [-h]", "units = [-h, w]", False),
    ],
)
def test_a_resolution_must_keep_what_landed(tmp_path, theirs, resolved, reverts):
    versions = (f"echo '{text}' | tr '|' '\\n' > f" for text in ("units = [h]", theirs, resolved))
    landed, own = patches(tmp_path, *versions)
    assert [each.kind for each in concerns_in(own, landed)] == ["reverts-landed"] * reverts
    assert concerns_in(own) == []
