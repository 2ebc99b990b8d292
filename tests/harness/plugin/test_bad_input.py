"""Bad input gets one sentence and changes no baseline."""

import pytest

GOOD = """
    def test_good(perf):
        perf.measure(time.sleep, 0.002, timer="host")
"""


@pytest.mark.parametrize(
    ("statement", "sentence"),
    [
        ("Work(flops=-1)", "Work's flops must be a number, 0 or more, not -1."),
        ("host(tolerance='soon')", "The tolerance 'soon' is not a positive percentage*"),
        ("host(); host()", "This test has two measurements with no name: *"),
        ("host(name='a'); host(name='a')", "This test has two measurements named 'a': *"),
        ("host(name='')", "name must be a line of text, not ''."),
        ("host(cache='hot')", "cache must be 'cold' or 'warm', not 'hot'."),
        ("host(sustained=1)", "sustained must be True or False, not 1."),
        ("host(work=5)", "work must be a Work, not 5."),
        ("host(min_share=0.5)", "min_share needs a Work that states bytes, *"),
        ("host(work=Work(bytes=1), min_share=65)", "min_share must be a fraction such as 0.65*"),
        ("host(rtol=0.1)", "rtol needs expect= *"),
        ("host().assert_faster(3, 2)", "Compare with what perf.measure returned, *"),
        ("perf.measure(int, timer='cupti')", "timer must be 'device' or 'events' or 'host', *"),
        ("perf.measure(torch.ones(1))", "fn must be the function itself, not its result, *"),
    ],
)
def test_in_a_test(simulated, statement, sentence):
    simulated.write(f"""{GOOD}
    def test_bad(perf):
        host = lambda **options: perf.measure(time.sleep, 0.002, timer="host", **options)
        {statement}
    """)
    result = simulated.run("--perf-update=all")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*_ test_bad _*", sentence], consecutive=True)
    result.stdout.no_fnmatch_line("*InputError*")
    result.stdout.fnmatch_lines(["No baseline was changed."])
    assert not (simulated.root / "baselines").exists()


@pytest.mark.parametrize("timed", ["perf", ""])
def test_an_unknown_feature_is_an_error_even_with_no_gpu(simulated, timed):
    simulated.write(f"""
        @pytest.mark.requires_gpu("fp9")
        def test_it({timed}): pass
    """)
    result = simulated.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["Unknown GPU feature 'fp9': choose from bf16, *"])


def test_a_bad_work_at_module_level(simulated):
    simulated.write("WORK = Work(bytes=-1)")
    result = simulated.run()
    result.stdout.fnmatch_lines(["*ERROR collecting*", "Work's bytes must be*"], consecutive=True)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--perf-tolerance=fast", "The tolerance 'fast' is not"),
        ("--perf-update=everything", "takes new, faster, slower or all, not 'everything'"),
        ("--perf-baselines=test_it.py", "must be a folder"),
        ("--perf-baselines=", "needs a path"),
        ("--perf-json=.", "needs the name of a file"),
        ("--perf-json=test_it.py", "needs the name of a file"),
        ("--perf-json=tox.ini/run.json", "is not a writable folder"),
    ],
)
def test_in_an_option(simulated, option, words):
    simulated.write(GOOD)
    before = sorted(simulated.root.iterdir())
    result = simulated.run("--perf-update=all", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    (line,) = filter(None, result.errlines)
    assert words in line
    assert sorted(simulated.root.iterdir()) == before


def test_an_unreadable_baseline_fails_even_under_xfail(simulated):
    simulated.write("\n    @pytest.mark.xfail" + GOOD)
    simulated.run("--perf-update=new")
    (path,) = simulated.baselines()
    (simulated.root / path).write_text("{")
    result = simulated.run("--perf-update=all")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines([f"Error: Cannot read *{path}: it is cut short*"])
    assert simulated.baselines() == {path: b"{"}
