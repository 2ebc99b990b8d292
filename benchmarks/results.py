"""Writes docs/results.md from the recorded runs. It needs no GPU, and takes several minutes.

python -m benchmarks.results

To add a section, write a function that yields its lines and list it in SECTIONS.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, quantiles, stdev

from benchmarks import replay, suite_results
from benchmarks.codegen_corpus import CHOSEN_ON, HELD_OUT, changes, data
from benchmarks.recorded_rounds import SUITE_FOLDER, RecordedRun, runs_in
from perfsuite.judge.timing import judge
from perfsuite.model import statistics
from perfsuite.report.causes import cause_text
from perfsuite.report.reasons import causes_in_sentence
from perfsuite.store.runs import read_run

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/results.md"
SLOWDOWNS = (0.03, 0.05, 0.06, 0.1)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    yield f"| {' | '.join(headings)} |"
    yield "|---" * len(headings) + "|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


scenarios = functools.cache(replay.scenarios)


@functools.cache
def planted(scenario: str, slowdown: float) -> list[replay.Planted]:
    return replay.planted(scenarios()[scenario].pairs, slowdown)


def detection() -> Iterator[str]:
    yield "## False alarms and caught slowdowns"
    yield f"""
`python -m benchmarks.replay`, on recorded runs of an H100 80GB HBM3 and an H200.

Some runs stand as the baseline and another as the check. The check's rounds are drawn with
replacement for as long as the judge asks for more. A run fails if any case is `slower` or
`inconclusive`, as under `--perf-strict`; each row has at least {replay.REPLAYS} replays. A slowdown
is planted by scaling the rounds of the cases over {replay.SHORTEST_US} µs that have the default
tolerance of 2%, in {replay.PLANTED} draws of a case, and is caught if the case is `slower`."""
    rows, alarms = [], []
    for key, (name, pairs, slowdowns) in scenarios().items():
        failing = replay.false_alarms(pairs)
        caught = (
            f"{replay.caught(planted(key, size)):.1%}" if size in slowdowns else ""
            for size in SLOWDOWNS
        )
        cases = str(max(len(pair.check.cases) for pair in pairs))
        rows.append((name, cases, f"{failing.share:.1%}", f"{failing.slower_share:.1%}", *caught))
        alarms += [(name, f"`{case}`", str(count)) for case, count in failing.cases.most_common(3)]
    sizes = (f"Caught at {size:.0%}" for size in SLOWDOWNS)
    failures = "Unchanged runs that fail", "With a `slower`"
    yield from table(("Check and baseline", "Cases", *failures, *sizes), rows)
    yield "The cases that failed most often:"
    yield from table(("Check and baseline", "Case", "Failed replays"), alarms)
    yield """\
The priors for processes were chosen on earlier runs than any of these checks
(`python -m benchmarks.replay --tuning`), so the rows for the same GPU are held out. Those for a new
GPU are not. The terms for memory and power, and the weight of the GPU's prior, were fitted to most
of these H100s, and so was the least gain for `machine_may_hide`. The terms of other models, and the
term for placement, were fitted to five of the nine H200s, whose matrix products differ by up to
9%. Five had busy hosts, and the rule for quiet rounds was made on four of those. cuBLAS's GEMV and
its product of 16 rows take one of two times, up to 14% apart, by where their tensors lie. Two H200s
nearly always took the longer in one or both, which no control shows.
Drawing rounds cannot show a time that a run never saw, and most quiet cases have five rounds."""


def missed_on_a_new_gpu() -> Iterator[str]:
    yield "## What a new GPU hides"
    yield """
`python -m benchmarks.results`, on the H100 80GB HBM3. The share of slowdowns that are caught, by
what binds the case. The rest are marked unproven, unless the new GPU is faster by enough to bring
them under the tolerance."""
    columns = {}
    for name, slowdown in (("one", 0.06), ("three", 0.05)):
        by_group = columns[name] = {}
        for record, caught in planted(name, slowdown):
            if not record.roofline:
                continue
            near = "over" if record.roofline_share > 0.7 else "under"
            group = f"`{record.roofline.term}`, {near} 70% of the roofline"
            by_group.setdefault(group, {}).setdefault(record.id, []).append(caught)
    rows = (
        (
            group,
            str(len(columns["one"][group])),
            *(f"{fmean(map(fmean, column[group].values())):.0%}" for column in columns.values()),
        )
        for group in sorted(columns["one"].keys() & columns["three"].keys())
    )
    yield from table(("Bound by", "Cases", "6%, one GPU recorded", "5%, three recorded"), rows)


def noise() -> Iterator[str]:
    runs = runs_in(SUITE_FOLDER / replay.H100)
    by_gpu: dict[str, list[RecordedRun]] = {}
    for run in runs:
        by_gpu.setdefault(run.gpu, []).append(run)
    repeated = max(by_gpu.values(), key=len)
    names = [
        name
        for name, record in repeated[0].cases.items()
        if record.method.timer == "device" and not record.tolerance
        if all(name in run.cases for run in runs)
    ]

    def logs(name: str, some: Sequence[RecordedRun]) -> list[float]:
        return [math.log(run.cases[name].time_us) for run in some]

    levels = {
        "Round": [
            fmean(statistics.stdev(run.cases[name].times_us) for run in repeated) for name in names
        ],
        f"Process ({len(repeated)} on one GPU)": [stdev(logs(name, repeated)) for name in names],
        f"GPU ({len(by_gpu)} of them)": [
            stdev(fmean(logs(name, own)) for own in by_gpu.values()) for name in names
        ],
    }
    yield "## Noise, by level"
    yield f"""
`python -m benchmarks.results`, on the H100 80GB HBM3. The standard deviation of the time, over the
{len(names)} device-timed cases. A process's includes the steps of its clock."""
    rows = (
        (level, *(f"{quantiles(found, n=100)[rank - 1]:.2%}" for rank in (50, 90, 99)))
        for level, found in levels.items()
    )
    yield from table(("Between", "Median case", "90th percentile", "99th"), rows)


def busy_link() -> Iterator[str]:
    quiet, busy = (
        {
            record.id: record
            for record in read_run(ROOT / f"tests/data/link_runs/{name}.json").timings
        }
        for name in ("quiet", "busy")
    )
    yield "## A busy host link"
    yield """
`python -m benchmarks.results`, on one H100 80GB HBM3. The suite's copies were recorded on a quiet
host, and run again beside ten processes that each copied 256 MiB in a loop."""
    rows = []
    for name, record in busy.items():
        judged = judge([quiet[name]], [record])
        expected = judged.arithmetic.expected
        span = dict.fromkeys(f"{math.expm1(end):+.0%}" for end in (expected.low, expected.high))
        figures = f"{judged.tolerance:.0%}", f"{judged.ratio - 1:+.0%}", " to ".join(span)
        rows.append((f"`{name}`", *figures, f"`{judged.verdict}` (`{judged.code}`)"))
    yield from table(("Case", "Tolerance", "Measured", "Expected by the controls", "Verdict"), rows)


def compiled_code() -> Iterator[str]:
    corpus, verdicts = data.read(), ("slower", "changed", "same", "faster")
    held_out = list(changes.single_changes(corpus, HELD_OUT))

    def rows(title: str, found: list[changes.Change]) -> Iterator[Sequence[str]]:
        for band in changes.BANDS:
            count = sum(one.band == band for one in found)
            shares = (f"{changes.share(found, band, verdict):.1%}" for verdict in verdicts)
            yield title, band, str(count), *shares

    yield "## The gate on compiled code, against real times"
    yield f"""
`python -m benchmarks.results`, on times from one {corpus.gpu} with Triton {corpus.triton}.
`benchmarks/codegen_corpus` has {len(corpus.variants)} variants of Triton kernels. A change is of
one setting, or one edit of the source, in either direction. Up to 2% is no slower.

The rules were chosen on {", ".join(f"`{name}`" for name in CHOSEN_ON)}.
Held out: {", ".join(f"`{name}`" for name in HELD_OUT)}.
The two halves share kinds of edit, and the two GEMMs share their inner loop. No other GPU was
timed. An autotuner's time is taken as that of its best configuration."""
    yield from table(
        ("Changes", "The GPU measured", "Count", *(f"`{verdict}`" for verdict in verdicts)),
        (
            *rows("Held out", held_out),
            *rows("Chosen on", list(changes.single_changes(corpus, CHOSEN_ON))),
            *rows(
                "Held out, autotuner cut to one", list(changes.autotuner_changes(corpus, HELD_OUT))
            ),
        ),
    )
    yield "The held-out changes with a wrong verdict:"
    wrong = (("slower", changes.NO_SLOWER), ("faster", changes.MUCH_SLOWER))
    yield from table(
        ("Change", "Time", "Verdict", "By"),
        (
            (
                one.name,
                f"{one.ratio - 1:+.0%}",
                f"`{one.judgement.verdict}`",
                "; ".join(map(cause_text, causes_in_sentence(one.judgement))),
            )
            for one in held_out
            if (one.judgement.verdict, one.band) in wrong
        ),
    )


SECTIONS: Sequence[Callable[[], Iterator[str]]] = (
    detection,
    suite_results.live_runs,
    missed_on_a_new_gpu,
    noise,
    busy_link,
    suite_results.history,
    suite_results.steps,
    compiled_code,
    suite_results.time_to_verdict,
    suite_results.timer,
    suite_results.best_peers,
    suite_results.suite,
    suite_results.cliffs,
)


def page() -> str:
    opening = (
        "# Results\n\n`python -m benchmarks.results` writes this page from the runs in "
        "`tests/data/`. Do not edit it.\nClocks were not locked."
    )
    return "\n\n".join((opening, *("\n".join(section()).strip() for section in SECTIONS))) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
