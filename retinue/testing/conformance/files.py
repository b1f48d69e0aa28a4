"""Reading and writing files."""

import random

from retinue.testing.conformance.trial import MIB, Trial, expect, expect_error, run

_ODD_NAMES = ("a b", "-rf", "é 日本", 'it\'s "$HOME" `x`;*', "two\nlines", "a%20b?c#d&e+", "a\\b")


async def files_keep_their_bytes(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    data = random.Random(0).randbytes(3 * MIB + 5)
    await sandbox.write("deep/er/large", data)
    expect("a large file", await sandbox.read("deep/er/large", limit=4 * MIB) == data, True)
    part = await sandbox.read(f"{sandbox.info.workspace}/deep/er/large", offset=MIB - 2, limit=5)
    expect("a part, by absolute path", part, data[MIB - 2 : MIB + 3])
    expect("past the end", await sandbox.read("deep/er/large", offset=4 * MIB, limit=5), b"")

    path = f"{sandbox.info.home}/new/small"
    await sandbox.write(path, b"to be replaced", append=True)
    await sandbox.write(path, b"\0\xff")
    await sandbox.write(path, b"\r\n", append=True)
    ran = await run(sandbox, 'printf ! >> "$1" && touch "$1.beside" && cat "$1"', path)
    expect("replaced, appended to, and a command's to change", ran.stdout, b"\0\xff\r\n!")
    await sandbox.write(path, b"")
    expect("an empty file", await sandbox.read(path, limit=5), b"")


async def odd_file_names_are_only_names(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    for name in _ODD_NAMES:
        await sandbox.write(name, name.encode())
        expect(f"the file {name!r}", await sandbox.read(name, limit=99), name.encode())
    ran = await run(sandbox, 'cat -- "$@"', *_ODD_NAMES)
    expect("as a command sees them", ran.stdout.decode(), "".join(_ODD_NAMES))


async def file_faults_are_os_errors(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    await run(sandbox, "mkdir folder; touch file; ln -s nowhere dangling")
    for path in ("missing", "missing/too", "dangling"):
        await expect_error(f"reading {path}", sandbox.read(path, limit=1), FileNotFoundError)
    await expect_error("reading a folder", sandbox.read("folder", limit=1), OSError)
    await expect_error("writing over a folder", sandbox.write("folder", b"x"), OSError)
    await expect_error("writing under a file", sandbox.write("file/under", b"x"), OSError)


async def sandboxes_have_workspaces_of_their_own(trial: Trial) -> None:
    one, other = await trial.sandbox(), await trial.sandbox()
    await one.write("mine", b"mine")
    await expect_error("another's file", other.read("mine", limit=9), FileNotFoundError)
    await trial.provider.delete(other.info.key)
    expect("after another's delete", (await run(one, "cat mine")).stdout, b"mine")


CASES = (
    files_keep_their_bytes,
    odd_file_names_are_only_names,
    file_faults_are_os_errors,
    sandboxes_have_workspaces_of_their_own,
)
