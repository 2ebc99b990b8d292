"""Names an adopted case from its own call alone, so that no other call or line can change it."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from perfsuite.plugin.adopt import values
from perfsuite.plugin.adopt.call_sites import Site
from perfsuite.plugin.adopt.protocol import CaseName
from perfsuite.plugin.adopt.timed_code import TimedCode

_MAX_SHOWN, _MAX_PART = 80, 40  # what does not fit is covered by a digest
_SWEEPS = (list, tuple, range, dict)
# Which parts are shown first where not all fit.
_LABEL, _LOOP, _DIFFERENCE, _ARGUMENT, _CODE, _FIELD = range(6)


class Labels(NamedTuple):
    """What the benchmark itself calls a timing."""

    title: str | None = None
    texts: Sequence[str] = ()
    variables: Mapping[str, object] = {}
    settings: Mapping[str, object] = {}  # the same for a whole sweep
    details: Sequence[str] = ()  # shown only where they tell two calls apart


class _Part(NamedTuple):
    rank: int
    text: str


def name_case(sites: Sequence[Site], timed: object, code: str, labels: Labels) -> CaseName:
    """`sites` are the user's frames from the innermost, and `code` describes `timed`."""
    parts = [_Part(_LABEL, text) for text in labels.texts]
    parts += _parts(labels.variables, _LABEL)
    parts += _parts(labels.settings, _FIELD)
    # A helper that was handed the function says less than the code that made it.
    caller = next((at for at, site in enumerate(sites) if _is_caller(site, timed)), len(sites))
    arguments = [list(_arguments(site, calls_timer=at == 0)) for at, site in enumerate(sites)]
    sweep = list(_of_loops(sites))
    if not labels.variables:  # which are a `perf_report`'s arguments
        sweep += [part for given in reversed(arguments[: caller + 1]) for part in given]
    sweep = _without_repeats(sweep)
    if not _are_in(" ".join((labels.title or "", *labels.texts)), sweep):
        parts += sweep
    with_blocks = [text for site in sites for text in site.with_blocks()]
    title = labels.title
    if not title:
        parts += [_Part(_CODE, text) for text in (code, *with_blocks)]
        is_named = caller < len(sites) and not sites[caller].is_test
        title = sites[caller].function.replace("<module>", "") if is_named else ""
    keywords = " ".join((title, *(part.text for part in parts)))
    forms = [_joined(title, parts)]
    for texts in (
        *([part.text for part in sweep], [code], with_blocks),
        *([detail] for detail in labels.details),
        [part.text for given in arguments for part in given],
        [text for site in sites for text in site.results()],
    ):
        parts += [_Part(_DIFFERENCE, text) for text in texts]
        forms.append(_joined(title, parts))
    return CaseName(tuple(forms), keywords)


def _is_caller(site: Site, timed: object) -> bool:
    is_named = site.function == "<module>" or not site.function.startswith("<")
    return site.is_test or (is_named and not site.was_given(timed))


def _of_loops(sites: Sequence[Site]) -> Iterator[_Part]:
    # What an inner loop goes through would change with each shape that is added.
    swept = {id(one) for site in sites for one in site.sweeps() if isinstance(one, _SWEEPS)}
    for site in reversed(sites):
        for name, value in site.loop_variables().items():
            if id(value) in swept:
                continue
            if (fields := _loop_fields(value)) is not None:
                kept = {name: one for name, one in fields.items() if id(one) not in swept}
                yield from _parts(kept, _FIELD)
            elif isinstance(value, float):  # it is swept, however it was computed
                yield _Part(_LOOP, f"{name}={value:.6g}")
            else:
                is_shape = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
                yield from _parts({name: np.asarray(value).tolist() if is_shape else value}, _LOOP)


def _loop_fields(value: object) -> Mapping[str, object] | None:
    """Return the fields of a sweep's configuration, whichever kind of object it is."""
    fields = values.fields_of(value)
    if fields is None and values.text_of(value) == type(value).__name__ and not callable(value):
        own = getattr(value, "__dict__", {})
        fields = {name: one for name, one in own.items() if not name.startswith("_")} or None
    # It may collect the results as well.
    return fields and {name: one for name, one in sorted(fields.items()) if not _is_computed(one)}


def _is_computed(value: object) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_computed, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and values.text_of(value) == "float"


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


def _are_in(labels: str, parts: Iterable[_Part]) -> bool:
    """Tell whether the labels show every value, each in a place of its own."""
    for part in parts:
        value = re.escape(part.text.rpartition("=")[2])
        labels, found = re.subn(rf"(?<![\d.]){value}(?![\d.])", " ", labels, count=1)
        if not found:
            return False
    return True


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
