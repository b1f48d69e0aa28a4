"""The batches, exports and home that release 5b31fde stored open whole with this code."""

import json
import lzma
import re
import zipfile

import pytest
from typer.testing import CliRunner

from retinue.cli.app import app
from tests.compatibility.stored.batches import OPEN_STATUSES
from tests.compatibility.stored.restore import STORED, unpack
from tests.repo.workspaces.repositories import sh

FINISHED = json.loads((STORED / "finished.outcome.json").read_text())
OPEN = json.loads((STORED / "open.shown.json").read_text())
del OPEN["link"]  # to the UI of the server that recorded it
# That release left out what the two open runs had spent.
del OPEN["spent"]
for item in OPEN["items"]:
    if item["status"] == "running":
        del item["spent"]
LANDED = {
    "finished": (["a", "conflict", "builds-on"], ["copy:a b", "shared:a b"]),
    "open": (["first", "second"], ["second:second", "shared:first"]),
}


def retinue(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def holds(found, stored):
    """Whether all that was stored is found. A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def assert_whole(name, source, repo, branch):
    shown = json.loads(retinue("show", source, "--json"))
    assert holds(shown, {"outcome": FINISHED} if name == "finished" else OPEN), shown
    assert sum(shown["spent"]["tokens"].values()) == {"finished": 6_064, "open": 9_123}[name]
    report = retinue("report", source, "--format", "html")
    assert all(f"TASK {item['id']}:" in report for item in shown["items"])
    assert "CONFLICT (content)" in report

    retinue("apply", source, "--branch", branch, "--repo", repo)
    items, lines = LANDED[name]
    trailers = "--format=%(trailers:key=Retinue-Item,valueonly)"
    assert sh(repo, f"git log --reverse '{trailers}' main..{branch}").split() == items
    assert sh(repo, f"git grep . {branch}").split("\n") == [f"{branch}:{line}" for line in lines]
    patch = retinue("patch", source).strip()
    assert patch == sh(repo, f"git diff --full-index main {branch}")


@pytest.mark.parametrize("name", LANDED)
def test_an_export_is_shown_reported_and_applied(name, tmp_path):
    unpack("repo", tmp_path)

    assert_whole(name, STORED / f"{name}.retinue.zip", tmp_path, "night")


def test_the_batches_of_a_home_are_shown_reported_exported_and_applied(restored, tmp_path):
    for name in LANDED:
        assert_whole(name, name, restored.repo, name)
        retinue("export", name, "--output", tmp_path / f"{name}.zip")
        assert_whole(name, tmp_path / f"{name}.zip", restored.repo, f"{name}-exported")

    assert {item["id"]: item["status"] for item in OPEN["items"]} == OPEN_STATUSES
    assert "echo a b > shared" in retinue("logs", "finished.conflict~2")
    for item, commit in (("conflict", "finished~"), ("builds-on", "finished")):
        own = sh(restored.repo, f"git show --format= --full-index {commit}")
        assert retinue("patch", f"finished.{item}").strip() == own
    assert "+b\n" in retinue("patch", "finished.conflict", "s0")
    sent_back = retinue("show", "finished.conflict")
    assert "CONFLICT (content): Merge conflict in shared" in sent_back
    assert not any(words in sent_back for words in ("Resolve each", "retinue apply"))
    assert re.search(r"^open .* no host ", retinue("ls"), re.MULTILINE)
    assert "retinue resume open" in retinue("show", "open")
    assert "echo running > running" in retinue("logs", "open.running")
    assert "echo first other > shared" in retinue("logs", "open.sent-back~2")


def test_they_name_no_folder_of_the_machine_that_recorded_them():
    contents = [lzma.decompress(file.read_bytes()) for file in STORED.glob("*.tar.xz")]
    for file in STORED.glob("*.zip"):
        with zipfile.ZipFile(file) as archive:
            contents += map(archive.read, archive.namelist())

    folders = re.findall(rb"/(?:tmp|root|home|Users)/[\w.-]+", b"\n".join(contents))

    assert set(folders) == {b"/tmp/retinue-fixture", b"/home/agent"}  # the second is in sandboxes
