"""Removing from a ticket what a tracker does not show to the person who approves it."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import regex
from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

_MAX_NESTING = 20
_MAY_HIDE = re.compile(r"<[A-Za-z!?/]|\]:|\]\(|!\[|\[\s*\]|&#|\||(?:```|~~~)[ \t]*[^\s`~]")
# Joiners, direction marks and variation selectors are part of some scripts and emoji, one at a
# time. Tag characters are part of three flags.
_INVISIBLE = regex.compile(
    r"(?P<needed>\U0001f3f4\U000e0067\U000e0062(?:\U000e0065\U000e006e\U000e0067"
    r"|\U000e0073\U000e0063\U000e0074|\U000e0077\U000e006c\U000e0073)\U000e007f"
    r"|(?<=[^\x00-\x7f\p{DI}])(?:\ufe0f\u200d|[\u200c-\u200f\ufe0e\ufe0f])|\ufe0f(?=\u20e3))"
    r"|[\p{DI}\ufff9-\ufffb]"
)
_ENTITY = re.compile(r"&#[xX]?[0-9a-fA-F]{1,7};")
# As a browser reads HTML, which is less strict than Markdown.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)|<[!?][^>]*>?|</?[A-Za-z](?:=\s*"[^"]*"|=\s*'[^']*'|[^>])*>?|"""
    + _ENTITY.pattern,
    re.DOTALL,
)
_TAG = re.compile(r"<(/?)([^\s/>]+)(.*?)/?>?", re.DOTALL)
_ADDRESS = re.compile(r"""\s(?:href|src)=(?:"[^"\s]*"|'[^'\s]*')""")
_LAYOUT = re.compile(
    r"""\s+(?:open|(?:width|height|align|colspan|rowspan)=["']?[\w%]{1,8}["']?)(?=\s|$)"""
)
_HIDING = re.compile(
    r"\shidden\b|display\s*:\s*none|visibility\s*:\s*hidden|(?:font-size|opacity)\s*:\s*0(?![.\d])",
    re.IGNORECASE,
)
_NEVER_SHOWN = ("script", "style", "template", "noscript", "rp")
_CHARACTERS = "invisible characters"
_LONGEST_NAME = 30  # of a tag or a code block's language; a longer one can hold a sentence


@dataclass(frozen=True)
class Visible:
    """A text as a tracker shows it, and the kinds of hidden text that were removed."""

    text: str
    removed: tuple[str, ...] = ()

    @property
    def note(self) -> str | None:
        if not self.removed:
            return None
        if self.removed == (_CHARACTERS,):
            return f"hidden text was removed ({_CHARACTERS})"
        return (
            f"hidden text was removed ({', '.join(self.removed)}), since a tracker does not show "
            "it. To keep HTML, put it in a code block"
        )


@dataclass(frozen=True)
class _Edit:
    start: int
    end: int
    kind: str
    new: str = ""


def visible(text: str, *, keep_tags: bool = False) -> Visible:
    """Everything else stays as it was written. Code loses only invisible characters.

    `keep_tags` is for a ticket that its user may have typed, where HTML is part of the request.
    """
    edits = _Finder(text, keep_tags).edits() if _MAY_HIDE.search(text) else []
    parts, kinds, at = [], [], 0
    for edit in sorted(edits, key=lambda each: (each.start, -each.end)):
        if edit.start >= at:
            parts += [text[at : edit.start], edit.new]
            kinds.append(edit.kind)
        at = max(at, edit.end)
    # Last, since an invisible character can decide whether a line starts a code block.
    shown = as_plain_text("".join([*parts, text[at:]]))
    return Visible(shown.text, tuple(dict.fromkeys([*kinds, *shown.removed])))


def as_plain_text(text: str) -> Visible:
    """For a text that is not shown as Markdown, which can hide only invisible characters."""
    shown = without_invisible(text)
    return Visible(shown, (_CHARACTERS,) if shown != text else ())


def without_invisible(text: str) -> str:
    return text if text.isascii() else _INVISIBLE.sub(lambda found: found["needed"] or "", text)


def _noting_positions(
    rule: Callable[[StateInline, bool], bool],
) -> Callable[[StateInline, bool], bool]:
    """The parser keeps no positions inside a paragraph. This adds them to a rule's last token."""

    def noting(state: StateInline, silent: bool) -> bool:
        start = state.pos
        if (found := rule(state, silent)) and not silent:
            state.tokens[-1].meta["span"] = start, state.pos
            if rule in (rules_inline.link, rules_inline.image):
                bracket = state.src.index("[", start)
                state.tokens[-1].meta["label_end"] = state.md.helpers.parseLinkLabel(state, bracket)
        return found

    return noting


class _Parser(MarkdownIt):
    """Takes every address as it is written."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url


@cache
def _parser() -> MarkdownIt:
    options = {"inline_definitions": True, "store_labels": True, "maxNesting": _MAX_NESTING}
    parser = _Parser("commonmark", options).enable("table").disable("text_join")
    for name in ("html_inline", "entity", "link", "image"):
        parser.inline.ruler.at(name, _noting_positions(getattr(rules_inline, name)))
    return parser


class _Finder:
    """Finds the hidden parts of one Markdown text."""

    def __init__(self, text: str, keep_tags: bool) -> None:
        self.text, self.keep_tags = text, keep_tags
        self.lines = [0, *(each.end() for each in re.finditer(r"\r\n?|\n", text)), len(text)]
        self.at = 0  # the end of the last paragraph or table cell
        self.markup: list[tuple[int, int, str]] = []  # each tag, comment and entity outside code
        self.labels: set[str] = set()  # of the link definitions that are used

    def edits(self) -> list[_Edit]:
        tokens = _parser().parse(self.text)
        edits = [edit for token in tokens for edit in self._in_block(token)]
        edits += self._in_definitions([each for each in tokens if each.type == "definition"])
        return [*edits, *self._in_markup()]

    def _in_block(self, token: Token) -> Iterator[_Edit]:
        if token.type == "tr_close":
            rest = re.compile(r"[^\r\n]*").match(self.text, self.at)
            if rest and rest[0].strip("| \t"):
                yield _Edit(self.at, rest.end(), "extra table cells", " |")
        if not token.map:
            return
        start, end = self.lines[token.map[0]], self.lines[token.map[1]]
        # The parser does not look inside a block that is nested too deeply.
        if token.type == "html_block" or (token.nesting and token.level >= _MAX_NESTING - 1):
            found = _MARKUP.finditer(self.text, start, end)
            self.markup += [(*each.span(), each[0]) for each in found]
        elif token.type == "fence" and (info := token.info.strip()):
            language = info.split()[0] if len(info.split()[0]) <= _LONGEST_NAME else ""
            if info != language:
                start = self.text.index(info, self.text.index(token.markup, start))
                yield _Edit(start, start + len(info), "text after a code fence", language)
        elif token.type == "inline":
            self.at = max(self.at, start)
            yield from self._in_paragraph(token)

    def _in_paragraph(self, paragraph: Token) -> Iterator[_Edit]:
        content, places, opener = paragraph.content, self._places(paragraph.content), paragraph
        footnote = re.match(r"(\[\^[^\]\s]+\]):", content)
        if footnote and not re.search(re.escape(footnote[1]) + "(?!:)", self.text, re.IGNORECASE):
            yield _Edit(places[0], self.at, "unused footnotes")
        for token in paragraph.children or ():
            opener = token if token.type == "link_open" else opener
            self.labels.add(token.meta.get("label", ""))
            if "span" not in token.meta:
                continue
            first, last = token.meta["span"]
            start, end = places[first], places[last - 1] + 1
            if (close := token.meta.get("label_end")) is None:
                self.markup.append((start, end, content[first:last]))
                continue
            is_image = token.type == "image"
            link = token if is_image else opener
            address = str(link.attrs["src" if is_image else "href"])
            address = "" if re.search(r"\s", address) else address
            if is_image and (token.content or "title" in link.attrs or not address):
                yield _Edit(start, end, "descriptions of images", f"![]({address})")
            elif not (label := without_invisible(content[first + 1 : close]).strip()):
                yield _Edit(start, end, "empty links")
            elif not label.strip(".,:;'`*_ "):  # no reader would find it, and look at its address
                yield _Edit(start, end, "empty links", label)
            elif content[close + 1 : last].startswith("(") and (
                "title" in link.attrs or address != link.attrs.get("href", address)
            ):
                yield _Edit(places[close + 1], end, "titles of links", f"({address})")

    def _places(self, content: str) -> Sequence[int]:
        """Where each character is in the text, which also has the marks of lists and quotes."""
        places = []
        for character in content:
            found = -1 if character.isspace() else self.text.find(character, self.at)
            places.append(self.at if found < 0 else found)
            self.at = max(self.at, found + 1)
        return places

    def _in_definitions(self, definitions: Sequence[Token]) -> Iterator[_Edit]:
        for token in definitions:
            assert token.map is not None
            start, meta = self.text.index("[", self.lines[token.map[0]]), token.meta
            end = start + len(self.text[start : self.lines[token.map[1]]].rstrip())
            if meta["id"] not in self.labels or re.search(r"\s", meta["url"]):
                yield _Edit(start, end, "unused link definitions")
            elif meta["title"]:
                yield _Edit(start, end, "titles of links", f"[{meta['label']}]: {meta['url']}")
            self.labels.discard(meta["id"])  # only the first definition of a label is used

    def _in_markup(self) -> Iterator[_Edit]:
        opened: dict[str, list[int | None]] = {}  # by name: where each hidden element starts
        for start, end, written in self.markup:
            if self.keep_tags and not written.startswith(("&", "<!--")):
                continue
            if written.startswith("&"):
                if not without_invisible(html.unescape(written)):
                    yield _Edit(start, end, _CHARACTERS)
            elif written.startswith(("<!", "<?")):
                if written.startswith("<!--") and not written.endswith(">"):
                    end = self.text.find("-->", end) + 3  # it hides the blocks after it too
                yield _Edit(start, end if end > start else len(self.text), "HTML comments")
            elif tag := _TAG.fullmatch(written):
                closes, name, attributes = tag.groups()
                starts = opened.setdefault(name.lower(), [])
                if not closes:
                    hides = name.lower() in _NEVER_SHOWN or _HIDING.search(attributes)
                    starts.append(start if hides else None)
                elif starts and (first := starts.pop()) is not None:
                    yield _Edit(first, end, "hidden HTML elements")
                # A bare name stays, since it is usually a type or a placeholder: List<String>.
                if len(name) > _LONGEST_NAME:
                    yield _Edit(start, end, "hidden HTML elements")
                elif _LAYOUT.sub("", _ADDRESS.sub("", attributes)).strip():
                    kept = "".join(_ADDRESS.findall(attributes)[:1])
                    yield _Edit(start, end, "HTML attributes", f"<{closes}{name}{kept}>")
