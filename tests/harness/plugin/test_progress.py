"""What a long run says while it is under way."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from perfsuite.plugin.time_left import Duration, TimeLeft
from perfsuite.report.progress import Status, terminal_line

SCRIPT = """
    import threading
    from perfsuite.plugin.progress import announce

    def test_script(request):
        for size in (1, 2):
            announce(request.config, f"bench::main::norm[x={size}\\x1b[31m]")
            print("captured")
        assert "perfsuite-progress" not in [thread.name for thread in threading.enumerate()]

    def test_other():
        pass
"""
DRAWN = r"\x1bD[^\n]*?\x1b\[\?7l([^\x1b]*)\x1b\[K\x1b\[\?7h\x1b8"


@pytest.fixture
def project(scratch):
    scratch.pytester.makepyfile(test_it=SCRIPT)
    return scratch


def on_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "CI": "", "COLUMNS": "100"} | variables
    command = [sys.executable, "-m", "pytest", "-p", "perfsuite", "--color=no", *arguments]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        output = b""
        with suppress(OSError):  # the other end has closed
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    assert process.returncode == 0, output
    return output.decode()


def test_a_terminal_gets_one_line_that_is_erased_before_pytest_writes(project):
    output = on_terminal()
    assert re.findall(DRAWN, output)[1].endswith(r"bench::main::norm[x=2\x1b[31m]")
    left = re.sub(rf"({DRAWN})+\x1b\[J", "", output)
    assert re.search(r"\ntest_it.py \.\. +\[100%\]\r\n", left)
    assert "\x1b7" not in left
    assert "captured" not in left


def test_other_tests_get_no_line_and_no_cache_entry(project):
    assert "\x1b7" not in on_terminal("-k", "other")
    assert not (project.root / ".pytest_cache/v/perfsuite").exists()


def test_no_line_is_rewritten_where_tests_print(project):
    assert "\x1b7" not in on_terminal("-s")


def test_a_short_run_logs_nothing(project):
    project.run().stdout.no_fnmatch_line("perfsuite: *")


def test_a_log_gets_whole_lines_and_keeps_each_outcome_beside_its_test(project, monkeypatch):
    monkeypatch.setattr("perfsuite.plugin.progress._LOG_EVERY_S", 0)
    project.run("-v").stdout.fnmatch_lines(
        ["perfsuite: 0/2 tests, case 2, * so far: *x=2*", "test_it.py::test_script PASSED*"],
        consecutive=True,
    )


def test_a_worker_names_its_case_while_the_test_runs(project, monkeypatch):
    monkeypatch.setattr("perfsuite.plugin.progress._LOG_EVERY_S", 0)
    project.pytester.makeconftest("""
        import os, pathlib, time
        import pytest

        def pytest_sessionstart(session):
            writer = session.config.get_terminal_writer()
            write = writer.line

            def line(text="", **markup):
                if "x=2" in text:
                    pathlib.Path("shown").touch()
                write(text, **markup)

            writer.line = line

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call():
            yield
            deadline = time.monotonic() + 30
            while not os.path.exists("shown"):
                assert time.monotonic() < deadline
                time.sleep(0.05)
    """)
    project.run("-n1").assert_outcomes(passed=2)


def test_a_second_run_knows_how_long_the_first_took(project, monkeypatch):
    monkeypatch.setattr("perfsuite.plugin.progress._LOG_EVERY_S", 0)
    cached = project.root / ".pytest_cache/v/perfsuite/durations"
    cached.parent.mkdir(parents=True)
    cached.write_text('{"test_it.py::test_script": "damaged"}')
    project.pytester.runpytest("-p", "perfsuite").stdout.fnmatch_lines(["perfsuite: * so far: *"])
    cached.write_text(re.sub(r"\d+\.[\de-]+", "600", cached.read_text()))
    project.pytester.runpytest("-p", "perfsuite").stdout.fnmatch_lines(["*about 20 min left*x=1*"])


def test_a_first_run_goes_by_the_finished_tests_of_each_function():
    estimate = TimeLeft([f"{name}[{n}]" for name in ("quick", "slow") for n in range(11)], {})
    assert estimate.seconds({}, 1) is None
    for test, seconds in (("quick[0]", 1), ("slow[0]", 10)):
        estimate.start(test)
        estimate.finish(test, seconds)
    assert (estimate.seconds({}, 1), estimate.seconds({}, 2)) == (110, 55)


def test_a_script_goes_by_its_pace_through_its_cases():
    estimate = TimeLeft(["script"], {"script": Duration(1000, 100)})
    estimate.start("script")
    assert estimate.seconds({"script": Duration(1000, 51)}, 4) == pytest.approx(1000, rel=0.02)
    assert estimate.seconds({"script": Duration(2000, 101)}, 4) is None


def test_a_long_name_keeps_its_end():
    line = terminal_line(Status(["m::" + "字" * 100 + "[x=1]"], 1, 2, 0, 9, 200), 60)
    assert line == "1/2 tests, about 3 min left: ..." + "字" * 11 + "[x=1]"
