"""A call that does more on some turns is timed by its average turn."""

import itertools
import random

import pytest

from perfsuite.timing.cycles import cycle_length


def series(pattern, noise, seed):
    """Time consecutive calls on a host that holds up some of them."""
    turns, draw = itertools.cycle(pattern), random.Random(seed)

    def time_us(base):
        return base * draw.uniform(1, 1.1) * (draw.uniform(1.5, 6) if draw.random() < noise else 1)

    return lambda count: [time_us(next(turns)) for _ in range(count)]


@pytest.mark.parametrize("period", [2, 3, 8, 10, 50])
@pytest.mark.parametrize("heavy", [300, 800])
def test_a_cycle_is_found_on_a_noisy_host(period, heavy):
    pattern = [heavy] + [100] * (period - 1)
    found = [cycle_length(series(pattern, 0.02, seed), 2e-4, exact=False) for seed in range(5)]
    assert found == [period] * 5


@pytest.mark.parametrize("noise", [0.05, 0.3, 0.7])
@pytest.mark.parametrize("call_s", [1e-3, 0.1])
def test_noise_is_no_cycle(noise, call_s):
    found = {cycle_length(series([100], noise, seed), call_s, exact=False) for seed in range(30)}
    assert found == {1}


def test_irregular_work_is_averaged_where_the_times_are_the_gpus_own():
    assert cycle_length(series([100], 0.2, 0), 0.01, exact=True) == 48
    assert cycle_length(series([100], 0, 0), 0.01, exact=True) == 1


@pytest.mark.parametrize("seconds", [0.0002, 0.003, 0.05])
@pytest.mark.parametrize("setup", [None, "int"])
def test_one_call_in_eight_that_does_the_work_of_eight_reads_as_the_average(
    simulated, seconds, setup
):
    simulated.write(f"""
        import itertools

        def test_it(perf):
            calls = itertools.count()
            batched = lambda: time.sleep({seconds} * (1 + 8 * (next(calls) % 8 == 0)))
            measured = perf.measure(batched, timer="host", setup={setup})
            assert measured.time_us == pytest.approx(2e6 * {seconds}, rel=0.01)
    """)
    simulated.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("flush", ["self.queue.clear()", "self.queue = []"])
def test_a_queue_that_the_call_flushes_reads_as_the_average_and_is_left_empty(simulated, flush):
    simulated.write(f"""
        import torch

        class Batcher:
            def __init__(self):
                self.queue = []

            def add(self, x):
                time.sleep(0.001)
                self.queue.append(x)
                if len(self.queue) == 8:
                    time.sleep(0.008)
                    {flush}

        def test_it(perf):
            batcher = Batcher()
            measured = perf.measure(batcher.add, torch.ones(4), timer="host")
            assert measured.time_us == pytest.approx(2000, rel=0.01)
            assert not batcher.queue
    """)
    simulated.run().assert_outcomes(passed=1)


def test_cheap_turns_do_not_set_the_number_of_calls(simulated):
    simulated.write("""
        import itertools

        def test_it(perf):
            for offset in range(8):
                calls = itertools.count(offset)
                batched = lambda: time.sleep(1e-6 if next(calls) % 8 else 0.008)
                perf.measure(batched, timer="host", name=str(offset))
                assert next(calls) < 5000
    """)
    simulated.run().assert_outcomes(passed=1)
