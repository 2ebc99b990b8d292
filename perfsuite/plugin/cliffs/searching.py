"""Runs one test's search for cliffs."""

import time
from collections.abc import Callable

from perfsuite.cliffs.observations import InvalidShapeError
from perfsuite.cliffs.search import CliffSearch
from perfsuite.cliffs.verdicts import judge_search
from perfsuite.model.searches import Search
from perfsuite.plugin.cliffs.probing import Prober, from_builder
from perfsuite.plugin.cliffs.reproducer import CaseWriter
from perfsuite.plugin.cliffs.request import SearchRequest
from perfsuite.plugin.cliffs.strategies import decoder
from perfsuite.report.lines import printable


def run_search(
    request: SearchRequest, prober: Prober, keep: Callable[[Search], None], *, strict: bool
) -> None:
    """Search, and hand the result to `keep`. What was found before an error is kept too."""
    __tracebackhide__ = True
    write = CaseWriter(request.build, request.caller)
    search = CliffSearch(
        decoder(request.shapes),
        prober,
        time.monotonic,
        seconds=request.seconds,
        factor=request.factor,
        seed=request.seed,
    )

    def conclude(invalid: InvalidShapeError | None = None) -> None:
        test = f"{prober.module}::{prober.test}"
        keep(judge_search(search, invalid, write, test=test, device=prober.device, strict=strict))

    try:
        search.run()
    except InvalidShapeError as invalid:
        conclude(invalid)
    except BaseException as error:
        if prober.at:
            error.add_note(printable(f"The search was at the shape {write.shape(prober.at)}."))
        if search.finds:
            conclude()
        error.__traceback__ = from_builder(error.__traceback__)
        raise
    else:
        conclude()
