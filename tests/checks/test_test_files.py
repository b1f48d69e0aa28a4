"""What the text of test files shows."""

import pytest

from retinue.checks.test_files import lost_assertions

PYTHON = b"from x import assert_ok\n# assert nothing\ndef test():\n    assert f('a') == 4\n"
SCRIPT = b"it('works', () => {\n  expect(f('a')).toBe(4);\n  expect(g()).toBe(1);\n})\n"


@pytest.mark.parametrize(
    ("before", "after", "elsewhere", "is_lost"),
    [
        (PYTHON, PYTHON + b"    assert g()\n", b"", False),
        (PYTHON, b'def test():\n\tassert f("a")==4\n', b"", False),
        (PYTHON, b"", PYTHON, False),
        (PYTHON, PYTHON.replace(b"== 4", b"== 4 or True"), b"", True),
        (PYTHON, PYTHON.replace(b"    assert", b"    pass # assert"), b"", True),
        (SCRIPT, SCRIPT.replace(b";", b""), b"", False),
        (SCRIPT, SCRIPT.replace(b"toBe(1)", b"toBeDefined()"), b"", True),
        (SCRIPT * 2, SCRIPT, b"", True),
    ],
)
def test_an_assertion_is_lost_unless_it_was_only_moved_or_formatted(
    before, after, elsewhere, is_lost
):
    versions = {"old": (before, after), "new": (b"", elsewhere)}

    assert lost_assertions(versions) == ["old"] * is_lost
