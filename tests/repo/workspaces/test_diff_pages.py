"""Reading a patch in pages."""

from retinue.repo.workspaces.diff_pages import read_page
from tests.repo.workspaces.repositories import sh


async def pieces(data):
    for start in range(0, len(data), 777):
        yield data[start : start + 777]


async def test_pages_join_to_the_patch_and_a_path_selects_files(tmp_path):
    sh(
        tmp_path,
        "git init -q r; cd r; mkdir src; seq 9000 > src/long; echo ä > 'sré c'; echo x > src2; "
        "printf '\\0\\1' > binary; git add .; git diff --cached --binary > ../patch",
    )
    patch = (tmp_path / "patch").read_bytes()

    async def whole(path):
        text, offset = "", 0
        while offset is not None:
            page, offset = await read_page(pieces(patch), path, offset)
            text += page
        return text

    assert (await whole(None)).partition("GIT binary patch\n")[2].encode() == patch[
        patch.index(b"diff", 1) :
    ]
    assert (await whole("./src/")).count("\n+") == 9001
    assert (await whole("sré c")).endswith("+ä\n")
    assert await whole("missing") == ""
