import asyncio
import random
import shlex
from dataclasses import replace

import pytest

from retinue.core import redaction
from retinue.core.graph.models.workspace import Workspace
from retinue.repo import workspaces
from retinue.repo.workspaces import WorkspaceError, apply, checkout, collect, set_up, steps
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh, tree

FILES = r"""
printf '*.log\ncache/\n' > .gitignore
printf '* text=auto\n*.bat eol=crlf\nid ident\n' > .gitattributes
echo 'wide working-tree-encoding=UTF-16LE' >> .gitattributes
mkdir src dir; seq 100 > src/long; for f in a b c d dir/x; do echo $f > $f; done
printf 'a\r\nb\r\n' > 'r[u]n é.bat'; printf '$Id$\n' > id; printf 'w\0\n\0' > wide
printf '\0\1\2' > binary; ln -s a link; echo kept > kept.log; git add -f kept.log
"""
EDIT = "echo edited > a; echo new > new; rm b"
WORK = {
    "files": f"{EDIT}; mv src/long moved; : > empty; printf end >> c; echo more >> kept.log",
    "an edit of the same size and time": "cp -p a /tmp/a; echo A > a; touch -r /tmp/a a",
    "bytes": r"printf '\0\377' >> binary; printf 'caf\351 \n' > a; printf 'b\r\n' | tee b crlf",
    "converted files": r"printf 'c\r\n' | tee -a *.bat; printf 'x\0\n\0' >> wide",
    "odd names": r"""for n in 'a b ' ' -x' '"q' 'b\s' 'é' '*' ':(top)' 'a.git' \
        "$(printf 'l\nb\tt')" "$(printf '\351')"
        do mkdir -- "$n.d"; echo x | tee -- "./$n" "$n.d/$n"; done""",
    "modes and links": "chmod +x a; ln -sf b link; rm c; ln -s /etc c; ln -s nowhere new",
    "files and folders swapped": "rm -r a dir; mkdir a; echo x > a/x; echo x > dir",
    "a folder made a link": "mv dir other; ln -s other dir",
    "everything deleted": "rm -rf ./* .git*",
    "commits": f"git checkout -qb x; {EDIT}; git add -A; git commit -qm x; git reset -q HEAD~",
    "no .git": f"{EDIT}; rm -rf .git",
    "a broken .git": f"{EDIT}; chmod -R u+w .git; for f in $(find .git -type f); do echo >$f; done",
    "hidden from git": f"""git update-index --assume-unchanged a; git update-index --skip-worktree b
        echo new >> .git/info/exclude; echo '* -diff' > .git/info/attributes; {EDIT}""",
    "its own settings": f"""mkdir -p ~/.config/git; echo new > ~/.config/git/ignore; {EDIT}
        for s in --global --local; do git config $s diff.noprefix true
        git config $s diff.external false; git config $s core.fileMode false
        git config $s core.hooksPath ~; done; chmod +x c
        echo 'rm -f new' > ~/post-index-change; chmod +x ~/post-index-change""",
    "its own attributes": r"echo '* text -diff' > src/.gitattributes; printf 'a\r\n' > src/crlf",
    "nested repositories": """rm a; for r in a dir 'n é' 'n é/deeper'; do git init -q "$r"
        echo x > "$r/file"; done; git init -q void; git -C a add .
        git -C a -c user.name=x -c user.email=x@example.org commit -qm x""",
}


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo", FILES)


@pytest.fixture
async def base(repo, pin):
    return await pin(repo)


@pytest.fixture
def patched(repo, tmp_path, blobs):
    async def patched(patch):
        """The tree of a new clone after `git apply`."""
        (tmp_path / "patch").write_bytes(await blobs.get(patch))
        sh(tmp_path, "rm -rf clone; git clone -q repo clone; git -C clone apply ../patch")
        return tree(tmp_path / "clone")

    return patched


@pytest.mark.parametrize("work", WORK)
async def test_the_patch_rebuilds_the_tree(work, base, laid, blobs, patched):
    worker, check = await asyncio.gather(laid(base), laid(base))
    before = await worker.tree()
    await worker.sh(WORK[work])
    after = await worker.tree()
    patch = await collect(worker, base, blobs)
    assert await patched(patch) == after

    changed = {path for path in before | after if before.get(path) != after.get(path)}
    assert set(await apply(check, patch, blobs)) == {
        path.encode(errors="surrogateescape").decode(errors="backslashreplace") for path in changed
    }
    assert await check.tree() == after


async def test_random_work_is_rebuilt_too(base, laid, blobs, patched):
    chance, sandbox = random.Random(1), await laid(base)
    names = ["a", "b", "a/a", "dir", "dir/x", "dir/x/y", "src", "src/long", "link", "s p", "binary"]
    moves = ["seq 99 > {0}", "mv {1} {0}", "cp -R {1} {0}", "ln -s nowhere {0}", "mkdir {0}"]
    for _ in range(8):
        for_round = [
            f"rm -rf {to}; mkdir -p $(dirname {to}); {chance.choice(moves).format(to, source)}"
            for to, source in (map(shlex.quote, chance.sample(names, 2)) for _ in range(4))
        ]
        await sandbox.sh("\n".join(["set +e", *for_round, "true"]))
        assert await patched(await collect(sandbox, base, blobs)) == await sandbox.tree()


async def test_ignored_files_and_undone_work_make_no_patch(base, laid, blobs):
    sandbox = await laid(base)
    await sandbox.sh("mkdir cache hollow; touch cache/x x.log ./*; rm a; git checkout -q a")
    assert await collect(sandbox, base, blobs) is None


@pytest.mark.parametrize("workspace", [None, Workspace()])
async def test_without_a_repository_all_files_are_new(workspace, tmp_path, laid, blobs):
    base = await workspaces.pin(workspace, blobs, allowed=[], scratch=tmp_path)
    worker, check = await asyncio.gather(laid(base), laid(base))
    assert await collect(worker, base, blobs) is None
    await worker.sh("echo 42 > answer; git add .; git commit -qm answer")
    assert await apply(check, await collect(worker, base, blobs), blobs) == ("answer",)
    assert await check.sh("cat answer") == "42"


SETUP = "echo setup | tee -a a b made also x.log; rm c d; git init -q dep; touch dep/x"


async def test_what_setup_left_is_not_in_the_patch(base, laid, blobs):
    sandbox = await laid(base, SETUP)
    assert await collect(sandbox, base, blobs) is None
    await sandbox.sh("rm .gitignore; git add -A . || true; rm also")
    assert await apply(await laid(base), await collect(sandbox, base, blobs), blobs) == (
        ".gitignore",
    )


async def test_an_edit_to_what_setup_left_carries_the_whole_file(base, laid, blobs, patched):
    worker, check = await asyncio.gather(laid(base, SETUP), laid(base, SETUP))
    await worker.sh("echo agent | tee -a a made c")
    patch = await collect(worker, base, blobs)
    assert (await patched(patch))["a"] == (False, b"a\nsetup\nagent\n")
    assert await apply(check, patch, blobs) == ("a", "c", "made")
    assert await check.tree() == await worker.tree()


async def test_a_patch_made_on_another_is_still_against_the_base(base, laid, blobs):
    first, second = await asyncio.gather(laid(base, SETUP), laid(base, SETUP))
    await first.sh("echo first | tee -a made new undone dir/x")
    patch = await collect(first, base, blobs)
    await apply(second, patch, blobs)
    assert await collect(second, base, blobs) == patch
    await second.sh("echo second >> new; rm undone")
    check = await laid(base, SETUP)
    paths = await apply(check, await collect(second, base, blobs), blobs)
    assert paths == ("dir/x", "made", "new")
    assert await check.tree() == await second.tree()


@pytest.mark.parametrize("path", ["a", "../outside", ".git/config", "link/x"])
async def test_a_patch_that_does_not_fit_changes_nothing(base, laid, blobs, path):
    sandbox = await laid(base)
    text = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    with pytest.raises(WorkspaceError, match="cannot apply the patch"):
        await apply(sandbox, await blobs.put(f"{text}@@ -0,0 +1 @@\n+x\n".encode()), blobs)
    assert await collect(sandbox, base, blobs) is None


async def test_failed_setup_names_the_command_its_status_and_its_output(base, laid):
    sandbox = await laid(base)
    redaction.protect("a-setup-secret")
    commands = ["true", "seq 9999; echo $KEY >&2; exit 3", "touch later"]
    with pytest.raises(WorkspaceError) as failure:
        await set_up(sandbox, commands, env={"KEY": "a-setup-secret"}, timeout=60)
    assert f"setup[1], `{commands[1]}`, exited 3" in str(failure.value)
    assert str(failure.value).endswith("9999\n[redacted]")
    assert len(str(failure.value)) < 5000
    assert "later" not in await sandbox.tree()


async def test_setup_has_a_timeout(base, laid):
    with pytest.raises(WorkspaceError, match=r"`sleep 60`, timed out after 0\.2 s"):
        await set_up(await laid(base), ["sleep 60"], env={}, timeout=0.2)


async def test_a_retry_attaches_to_setup(base, laid):
    sandbox = await laid(base)
    commands = ["echo ran >> ~/runs; until [ -e ~/go ]; do sleep 0.05; done"]
    killed = asyncio.create_task(set_up(sandbox, commands, env={}, timeout=60))
    await until(lambda: sandbox.sh("cat ~/runs || true"))
    killed.cancel()
    await asyncio.gather(set_up(sandbox, commands, env={}, timeout=60), sandbox.sh("touch ~/go"))
    assert await sandbox.sh("cat ~/runs") == "ran"


class Freezing:
    """A provider whose calls of one method wait to be woken."""

    def __init__(self, provider, method):
        self.provider, self.method = provider, method
        self.frozen, self.woken = asyncio.Event(), asyncio.Event()

    def __getattr__(self, name):
        async def call(*args, **options):
            if name == self.method:
                self.frozen.set()
                await self.woken.wait()
            return await getattr(self.provider, name)(*args, **options)

        return call


@pytest.mark.parametrize("method", ["write", "start", "attach"])
async def test_an_attempt_that_wakes_late_spoils_nothing(base, laid, new_sandbox, blobs, method):
    earlier, sandbox = await asyncio.gather(laid(base), new_sandbox())
    await earlier.sh(EDIT)
    patch = await collect(earlier, base, blobs)
    late = []
    for step in (
        lambda on: checkout(on, base, blobs),
        lambda on: set_up(on, ["echo setup >> c"], env={}, timeout=60),
        lambda on: apply(on, patch, blobs),
    ):
        provider = Freezing(sandbox.provider, method)
        attempt = asyncio.create_task(step(replace(sandbox, provider=provider)))
        await until(lambda: provider.frozen.is_set() or attempt.done())  # noqa: B023
        late.append((provider, attempt, await step(sandbox)))

    await sandbox.sh("echo agent | tee a new")
    before = await sandbox.tree(), await collect(sandbox, base, blobs)
    for provider, attempt, result in late:
        provider.woken.set()
        assert await attempt == result
    assert (await sandbox.tree(), await collect(sandbox, base, blobs)) == before


async def test_a_patch_over_the_limit_is_refused(base, laid, blobs, monkeypatch):
    assert steps.PATCH_LIMIT == 256 << 20
    monkeypatch.setattr(steps, "PATCH_LIMIT", 5 << 20)
    sandbox = await laid(base)
    await sandbox.sh("yes $(seq 100) | head -c 4500000 > large")
    assert (await collect(sandbox, base, blobs)).size > 4500000
    await sandbox.sh("yes $(seq 100) | head -c 1000000 > more")
    with pytest.raises(WorkspaceError, match="the patch is over the limit of 5 MiB"):
        await collect(sandbox, base, blobs)


async def test_losing_our_own_state_is_an_error_not_an_empty_patch(base, laid, blobs):
    sandbox = await laid(base)
    await sandbox.sh(f"{EDIT}; rm -rf ~/.retinue-workspace")
    with pytest.raises(WorkspaceError, match="is gone"):
        await collect(sandbox, base, blobs)


async def test_a_sandbox_without_git_says_so(base, new_sandbox, blobs):
    sandbox = await new_sandbox()
    await sandbox.sh("mkdir ~/bin; ln -s $(command -v sh) ~/bin")

    class WithoutGit(type(sandbox)):
        async def start(self, name, command):
            await super().start(name, replace(command, env={"PATH": f"{self.info.home}/bin"}))

    with pytest.raises(WorkspaceError, match="the sandbox has no git"):
        await checkout(WithoutGit(sandbox.provider, sandbox.info), base, blobs)
