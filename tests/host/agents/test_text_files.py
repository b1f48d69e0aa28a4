"""`edit_file` on files as people save them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.host.agents.text_files import ToolError, edited

BEFORE = "def café():\n    a = 1\n    return a\n"
AFTER = "def café():\n    a = 'é'\n    b = 2\n    return b\n"


@pytest.mark.parametrize("sent", ["\n", "\r\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "cp1252"),
    ],
)
def test_an_edit_keeps_the_encoding_and_the_line_endings(bom, encoding, newline, sent):
    def saved(text):
        return (bom + text.replace("\n", newline)).encode(encoding)

    old, new = "é():\n    a = 1\n    return a", "é():\n    a = 'é'\n    b = 2\n    return b"

    result = edited("f.py", saved(BEFORE), old.replace("\n", sent), new.replace("\n", sent))

    assert result == saved(AFTER)


@pytest.mark.parametrize(
    ("content", "result"),
    [
        (b"a\r\nX\r\nb\n", b"a\r\n1\r\n2\r\nb\n"),
        (b"a\r\nX\nb\r\n", b"a\r\n1\n2\nb\r\n"),
        (b"a\r\nX", b"a\r\n1\r\n2"),
        (b"X", b"1\n2"),
        (b"\x93\xfa\x96\x7b X\n", b"\x93\xfa\x96\x7b 1\n2\n"),  # Shift JIS
    ],
)
def test_new_lines_end_as_the_edited_line_does(content, result):
    assert edited("f", content, "X", "1\n2") == result


@settings(derandomize=True, max_examples=200)
@given(before=st.binary(), after=st.binary())
def test_no_byte_outside_the_match_changes(before, after):
    before, after = (b"." + part.replace(b"\0", b"").replace(b"@", b"") for part in (before, after))

    assert edited("f", before + b"@old@" + after, "@old@", "new") == before + b"new" + after


@pytest.mark.parametrize(
    ("content", "old", "new", "message"),
    [
        (
            BEFORE.encode(),
            "a = 1\nreturn a",
            "",
            "closest match is at line 2:\n    a = 1\n    return a",
        ),
        (BEFORE.encode(), "def cafe():", "", "closest match is at line 1:\ndef café():"),
        (BEFORE.encode(), "zzzz", "", "Nothing like it is there"),
        (b"", "a\nb", "", "Nothing like it is there"),
        (b"x\ny\nx\n", "x", "", "more than once in f, first at lines 1 and 3"),
        (b"\x7fELF\0\0", "ELF", "", "f is a binary file"),
        (b"caf\xe9", "caf", "🙂", "'🙂' cannot be written to it"),
        (b"\xff\xfea", "a", "", "f is not valid utf-16-le"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(content, old, new, message):
    with pytest.raises(ToolError) as caught:
        edited("f", content, old, new)

    assert message in str(caught.value)
