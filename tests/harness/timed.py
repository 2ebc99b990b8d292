"""Really times a call, with no plugin and no verdict."""

from perfsuite.judge.sampling import ROUNDS_PER_BATCH
from perfsuite.model.records import Method
from perfsuite.timing import measuring
from perfsuite.timing.call import Call
from perfsuite.timing.check.checker import Checker
from perfsuite.timing.request import Request
from perfsuite.timing.warm_up import warm_up


def record_of(
    fn,
    *args,
    timer="device",
    cache="cold",
    sustained=False,
    move=True,
    count=ROUNDS_PER_BATCH,
    **options,
):
    request = Request("m", "t", fn, Method(timer, cache, sustained, move), args, **options)
    return measuring.measure(request, lambda record: False, count)[0]


def problem_with(fn, *args, setup=None, **options):
    """Say what the checks that come before the timing find wrong."""
    request = Request("m", "t", fn, Method("host", "cold", False, True), args, **options)
    call = Call(fn, args, {}, setup)
    ready = warm_up(call, Checker(call, request), {})
    call.state.put_back()
    return ready.refusal or ready.wrong


def state_of(*args):
    """Return the state of a call that changes nothing."""
    call = Call(lambda *args: None, args, {}, None)
    call.first()
    return call.state
