"""A CLI's conversation files are untrusted, both when they are saved and when they are restored."""

import io
import zipfile

import pytest

from retinue import BadInput
from retinue.core.payloads.agent import SavedConversation
from retinue.core.redaction import protect
from retinue.harnesses.registry import HARNESSES
from retinue.host.agents import conversation
from retinue.host.agents.conversation import CannotSave, restore_conversation, save_conversation
from retinue.sandboxes.process import ProcessProvider
from retinue.sandboxes.protocol import Command
from retinue.storage.blobs import open_store
from tests.host.bridge.raw_servers import sandbox_in

CLAUDE = HARNESSES["claude-code"]
FOLDER = ".retinue/claude-code/projects/workspace"


@pytest.fixture
async def sandbox(tmp_path):
    async with sandbox_in(tmp_path, ProcessProvider(tmp_path / "root")) as made:
        yield made


@pytest.fixture
def blobs(tmp_path):
    return open_store(str(tmp_path / "blobs"))


async def in_folder(sandbox, script):
    script = f'mkdir -p "$HOME/{FOLDER}" && cd "$HOME/{FOLDER}" && {script}'
    done = await sandbox.run(Command(argv=["sh", "-c", script]))
    assert done.exit_code == 0, done.stderr
    return done.stdout.decode()


async def test_only_the_named_regular_files_are_saved_and_without_secrets(sandbox, blobs):
    protect("an-mcp-secret")
    assert await save_conversation(CLAUDE, sandbox, blobs) is None
    await in_folder(
        sandbox,
        "echo 'KEY=rtn1.claims.signature an-mcp-secret é' > a.jsonl; echo x > settings.json; "
        "ln -s settings.json link.jsonl; mkfifo pipe.jsonl; mkdir folder.jsonl; touch 'a b.jsonl'",
    )

    saved = await save_conversation(CLAUDE, sandbox, blobs)
    await in_folder(sandbox, "rm -r ./*")
    await restore_conversation(saved, CLAUDE, sandbox, blobs)

    assert await in_folder(sandbox, "ls; cat a.jsonl") == "a.jsonl\nKEY=[redacted] [redacted] é\n"


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("for n in $(seq 201); do : > $n.jsonl; done", "over 200 files"),
        ("truncate -s 600K a.jsonl b.jsonl", "over 1 MiB"),
    ],
)
async def test_a_conversation_past_a_limit_is_not_saved(
    script, problem, sandbox, blobs, monkeypatch
):
    monkeypatch.setattr(conversation, "MAX_BYTES", 1 << 20)
    await in_folder(sandbox, script)

    with pytest.raises(CannotSave, match=problem):
        await save_conversation(CLAUDE, sandbox, blobs)


def archive_of(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(f"{FOLDER}/good.jsonl", "{}")
        archive.writestr(name, "{}")
    return packed.getvalue()


@pytest.mark.parametrize(
    ("harness", "content", "problem"),
    [
        ("codex", b"", "cannot resume a conversation that codex saved"),
        ("claude-code", b"a patch", "not a zip file"),
        ("claude-code", archive_of(".bashrc"), "it has the file '.bashrc'"),
        ("claude-code", archive_of(f"{FOLDER}/../../a.jsonl"), "it has the file"),
    ],
    ids=["another harness", "no archive", "settings", "dots"],
)
async def test_nothing_is_restored_from_a_foreign_archive(
    harness, content, problem, sandbox, blobs
):
    saved = SavedConversation(harness=harness, files=await blobs.put(content))

    with pytest.raises(BadInput, match=problem):
        await restore_conversation(saved, CLAUDE, sandbox, blobs)

    assert await in_folder(sandbox, "ls") == ""
