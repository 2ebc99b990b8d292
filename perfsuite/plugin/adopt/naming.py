"""Names an adopted case from its own call alone, so that no other call or line can change it."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from perfsuite.plugin.adopt import values
from perfsuite.plugin.adopt.call_sites import Site
from perfsuite.plugin.adopt.protocol import CaseName
from perfsuite.plugin.adopt.timed_code import TimedCode

_MAX_SHOWN, _MAX_PART = 80, 40  # what does not fit is covered by a digest
# Which parts are shown first where not all fit.
_LABEL, _LOOP, _DIFFERENCE, _ARGUMENT, _CODE, _FIELD = range(6)


class Labels(NamedTuple):
    """What the benchmark itself calls a timing."""

    title: str | None = None
    texts: Sequence[str] = ()
    variables: Mapping[str, object] = {}
    settings: Mapping[str, object] = {}  # the same for a whole sweep
    method: str | None = None  # such as timeit, where one timer has several


class _Part(NamedTuple):
    rank: int
    text: str


def name_case(sites: Sequence[Site], timed: object, code: str, labels: Labels) -> CaseName:
    """`sites` are the user's frames from the innermost, and `code` describes `timed`."""
    parts = [_Part(_LABEL, text) for text in labels.texts]
    parts += _parts(labels.variables, _LABEL)
    parts += _parts(labels.settings, _FIELD)
    labelled = " ".join((labels.title or "", *(part.text for part in parts)))
    loops = [part for site in reversed(sites) for part in _of_loops(site)]
    parts += [part for part in loops if not _is_in(labelled, part)]
    # A helper that was handed the function says less than the code that made it.
    helpers = next((at for at, site in enumerate(sites) if _is_caller(site, timed)), len(sites))
    title = labels.title
    if not title:
        for at, site in reversed(list(enumerate(sites[: helpers + 1]))):
            parts += _arguments(site, calls_timer=at == 0)
        parts.append(_Part(_CODE, code))
        is_named = helpers < len(sites) and not sites[helpers].is_test
        title = sites[helpers].function.replace("<module>", "") if is_named else ""
    keywords = " ".join((title, *(part.text for part in parts)))
    forms = [_joined(title, parts)]
    for texts in (
        [code] if labels.title else [],
        [*(part.text for part in loops), *filter(None, [labels.method])],
        [text for site in sites for text in site.with_blocks()],
        [p.text for at, site in enumerate(sites) for p in _arguments(site, calls_timer=at == 0)],
        [text for site in sites for text in site.results()],
    ):
        parts += [_Part(_DIFFERENCE, text) for text in texts]
        forms.append(_joined(title, parts))
    return CaseName(tuple(forms), keywords)


def _is_caller(site: Site, timed: object) -> bool:
    is_named = site.function == "<module>" or not site.function.startswith("<")
    return site.is_test or (is_named and not site.was_given(timed))


def _of_loops(site: Site) -> Iterator[_Part]:
    for name, value in site.loop_variables().items():
        fields = _loop_fields(value)
        yield from _parts({name: value}, _LOOP) if fields is None else _parts(fields, _FIELD)


def _loop_fields(value: object) -> Mapping[str, object] | None:
    """Return the fields of a sweep's configuration, whichever kind of object it is."""
    fields = values.fields_of(value)
    if fields is None and values.text_of(value) == type(value).__name__ and not callable(value):
        own = getattr(value, "__dict__", {})
        fields = {name: one for name, one in own.items() if not name.startswith("_")} or None
    return fields and dict(sorted(fields.items()))


def _arguments(site: Site, *, calls_timer: bool) -> Iterator[_Part]:
    def is_plain(value: object) -> bool:
        items = value if isinstance(value, tuple) else [value]
        return value is not None and all(map(values.is_scalar, items))

    given = site.arguments(calls_timer=calls_timer)
    return _parts({name: one for name, one in given.items() if is_plain(one)}, _ARGUMENT)


def _parts(variables: Mapping[str, object], rank: int) -> Iterator[_Part]:
    for name, value in variables.items():
        text = TimedCode().of_value(value) if not callable(value) else _of_callable(value)
        yield _Part(rank, text if values.is_word(value) else f"{name}={text}")


def _of_callable(function: object) -> str:
    return TimedCode().of_statement("function", {"function": function})


def _is_in(labels: str, part: _Part) -> bool:
    value = part.text.rpartition("=")[2]
    return re.search(rf"(?<![\w.]){re.escape(value)}(?![\d.])", labels) is not None


def _joined(title: str, parts: Iterable[_Part]) -> str:
    parts = _without_repeats(parts)
    inside = ", ".join(part.text for part in parts)
    if len(inside) > _MAX_SHOWN:
        # The start of long code says little, and is shown only where nothing else would be.
        last_cut = max(_DIFFERENCE, min(part.rank for part in parts))
        texts = [_cut(part.text) if part.rank <= last_cut else part.text for part in parts]
        room, shown = _MAX_SHOWN - 8, set()
        for at in sorted(range(len(parts)), key=lambda at: (parts[at].rank, -at)):
            if len(texts[at]) <= room:
                room -= len(texts[at]) + 2
                shown.add(at)
        in_order = sorted(shown, key=lambda at: (parts[at].rank, at))
        start = ", ".join(texts[at] for at in in_order)
        inside = f"{start} #{hashlib.sha256(inside.encode(errors='replace')).hexdigest()[:6]}"
    name = f"{title}[{inside}]" if title and inside else title or inside
    return "".join(one if one.isprintable() else " " for one in name).strip() or "call"


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_PART else f"{text[: _MAX_PART - 1]}…"


def _without_repeats(parts: Iterable[_Part]) -> list[_Part]:
    """A value that is passed down is seen at each level. One level's equal values all count."""
    first_rank: dict[str, int] = {}
    kept: list[_Part] = []
    for part in parts:
        is_new = part.text not in first_rank
        if first_rank.setdefault(part.text, part.rank) == part.rank and (
            is_new or part.text.isidentifier()
        ):
            kept.append(part)
    return kept
