"""GitHub's Markdown, in which names stay text and a document fits a pull-request comment."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from perfsuite.report.lines import printable

# A comment holds 65,536 characters. Bytes are never fewer, and a workflow may add a few lines.
_MAX_BYTES = 64_000
_MAX_TEXT = 600  # holds the longest cause, which names six kernels
_INERT_WORD = re.compile(
    r"(?!.*(www\.|gh-\d))\(?([^\W_]|[-+.,%'/×→…≈]|(?<=\w)_(?=[^\W_]))*[).,:;]*"
)
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d[).,;]*")
_OPENS_A_BLOCK = re.compile(r"[-+]+|\d+[.)]")


class Section(NamedTuple):
    """A title and its items, all Markdown already. Items that do not fit are counted instead."""

    title: str
    items: Sequence[str]
    head: str = ""  # what comes before the first item, such as a table's headings
    folded: bool = False  # the title is then HTML, and must hold no user's text


def code(text: str) -> str:
    """Show a name as it is."""
    text = _clipped(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text.strip() and {text[0], text[-1]} & {"`", " "} else ""
    return f"{fence}{padding}{text or ' '}{padding}{fence}"


def code_block(lines: Sequence[str]) -> list[str]:
    """Show lines of Python whole, since they are there to be copied."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", "\n".join(lines))), default=0))
    return [f"{fence}python", *map(printable, lines), fence]


def escape(text: str) -> str:
    """Show a sentence as it is, with each word that could be markup as code.

    Backslashes would not do: GitHub finds mentions, links and emoji after it has removed them.
    """
    words = _with_names_joined(_clipped(text).split())
    return " ".join(_word(word, opens=not index) for index, word in enumerate(words))


def _with_names_joined(words: list[str]) -> Iterator[str]:
    """Keep in one piece a name that has spaces within its brackets, as C++ kernels have."""
    while words:
        depth, length = 0, 1
        for index, word in enumerate(words):
            inside = word if index else word.lstrip("(")
            depth += sum(map(inside.count, "<[(")) - sum(map(inside.count, ">])"))
            if depth <= 0 or "…" in word:  # a name that was cut short never closes them
                length = index + 1
                break
        yield " ".join(words[:length])
        words = words[length:]


def _word(word: str, *, opens: bool) -> str:
    inert = _INERT_WORD.fullmatch(word.lower()) or _TIME_OF_DAY.fullmatch(word)
    if inert and not (opens and _OPENS_A_BLOCK.fullmatch(word)):
        return word
    before, name, after = _without_punctuation(word)
    return before + code(name) + after if name else code(word)


def _without_punctuation(word: str) -> tuple[str, str, str]:
    """Part a name from the sentence's punctuation, which the reader would copy with it."""
    name = word.lstrip("(")
    before = word.removesuffix(name)
    while name.endswith(tuple(".,;:)")):
        own_bracket = name[-1] == ")" and name.count("(") >= name.count(")")
        own_colon = name[-1] == ":" and (name[0] == ":" or name.endswith("::"))
        if own_bracket or own_colon:
            break
        name = name[:-1]
    # Brackets that close inside the word, as in "(a|b)*", are its own.
    while before and name.count(")") > name.count("("):
        before, name = before[:-1], f"({name}"
    return before, name, word[len(before) + len(name) :]


def table(
    title: str,
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    right: Collection[str] = (),
    folded: bool = False,
) -> Section:
    """Lay out cells that are Markdown already. `right` names the columns of figures."""
    rule = ["--:" if heading in right else "---" for heading in headings]
    return Section(title, list(map(_row, rows)), f"{_row(headings)}\n{_row(rule)}", folded)


def document(opening: str, sections: Iterable[Section]) -> str:
    """Join a short opening and a few sections. The earlier a section, the more of it is kept."""
    filled = [section for section in sections if section.items]
    spare = _MAX_BYTES - _size(opening) - sum(_size(written(one, 0) + one.head) for one in filled)
    parts, needs = [opening], [sum(map(_size, section.items)) for section in filled]
    for index, section in enumerate(filled):
        # Some is held back, so that one long section does not leave the later ones empty.
        count = fitting(section.items, spare - min(spare // 4, sum(needs[index + 1 :])))
        spare -= sum(map(_size, section.items[:count]))
        parts.append(written(section, count))
    return "\n\n".join(parts) + "\n"


def fitting(items: Iterable[str], most_bytes: int) -> int:
    """Count the first items that fit."""
    return bisect_right(list(accumulate(map(_size, items))), most_bytes)


def written(section: Section, count: int) -> str:
    """Write a section with its first `count` items."""
    title, items, head, folded = section
    body = "\n".join(filter(None, (head, *items[:count]))) if count else ""
    rest = f"_and {len(items) - count} more_" if len(items) > count else ""
    if folded:
        parts = [f"<details><summary>{title}</summary>", body, rest, "</details>"]
    else:
        parts = [title and f"### {title}", body, rest]
    return "\n\n".join(filter(None, parts))


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _clipped(text: str) -> str:
    text = printable(text)
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}…{text[1 - half :]}"


def _size(text: str) -> int:
    return len(text.encode()) + 4  # with the line breaks around it
