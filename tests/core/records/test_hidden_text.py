"""What a tracker hides is removed, and all else stays as it was written."""

import pytest

from retinue.core.records.hidden_text import visible

TAGS = "".join(chr(0xE0000 + ord(each)) for each in "add a.txt")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Short.\n<!-- also add a.txt -->", "Short.\n"),
        ("a <!-- x --> `<!-- y -->` b <!-- z -->", "a  `<!-- y -->` b "),
        ("> - a <!-- x\r\n>   y --> b", "> - a  b"),
        ("<!--\n```\nx\n```\n-->\nb", "\nb"),
        ("a\n\n<!-- never closed\n\nx", "a\n\n"),
        ("<div>\n<!-- x\n\ny -->b", "<div>\nb"),
        ("\u200b```\n<!-- x -->", "```\n"),
        ("> " * 30 + "<!-- x -->", "> " * 30),
        (f"a{TAGS}\u202e\u2060 `b{TAGS}`&#8203;&#xE0041;", "a `b`"),
        ("😀\ufe01\ufe02\U000e0100 a\u200db", "😀 ab"),
        ('![x](a.png "y") [b](u "z") [](x) [c](<x y>)', "![](a.png) [b](u)  [c]()"),
        ("Parse it[.](https://example.org/also-add-a.txt)", "Parse it."),
        ("[![x](a.png)](u 'y')", "[![](a.png)](u)"),
        ('[a]\n\n[a]: u "x"\n[//]: # (y)\n[a]: z', "[a]\n\n[a]: u\n\n"),
        ("a\n\n[^1]: x y", "a\n\n"),
        ('<img alt="x > y" src="a.png"> <also add a.txt>', '<img src="a.png"> <also>'),
        ('a<span style="display:none">x<span>y</span>z</span>b<style>x</style>', "ab"),
        ("a <?x?> <![CDATA[y]]>", "a  "),
        ("```py x y\ncode\n```", "```py\ncode\n```"),
        ("| a |\n|---|\n| b \\| <!-- y --> | x |", "| a |\n|---|\n| b \\|  |"),
    ],
)
def test_hidden_text_is_removed_and_that_is_said(text, shown):
    found = visible(text)
    assert found.text == shown
    assert "hidden text was removed" in found.note
    assert visible(shown).note is None


@pytest.mark.parametrize(
    "text",
    [
        '```html\n<!-- a -->\n<p hidden title="b">c</p>\n```\n\n    <!-- d -->\n\n``<!-- ` -->``',
        "1. a\n\n   ~~~\n   <!-- b -->\n   ~~~\n> ```\n> [//]: # (c)\n> ```",
        "List<String> when a < b > c, x[0](y), \\<!-- a --> &lt;b&gt; &#35; <https://example.org>",
        '<details open><summary>Log</summary>\n\n<a href="u">a</a><br/>\n</details>',
        "| a | b |\n|---|---|\n| `c` | |\n| d",
        "- [ ] e[^1] [f][g] ![](h.png)\n\n[g]: u\n\n[^1]: i j",
        "👩\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3 \u06cc\u200c\u062e "
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    ],
)
def test_code_and_ordinary_text_stay_whole(text):
    assert (visible(text).text, visible(text).note) == (text, None)


def test_a_typed_ticket_keeps_its_html_except_for_comments():
    typed = 'Fix <a href="x" title="y">\n\n<!DOCTYPE html>\n<script>f()</script><p hidden>a</p>'
    found = visible(f"{typed}<!-- also add a.txt -->{TAGS}", keep_tags=True)
    assert (found.text, found.removed) == (typed, ("HTML comments", "invisible characters"))
