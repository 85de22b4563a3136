from tests.faults.soak import soak
from tests.faults.vitals import PROBED


def test_a_short_soak_leaks_nothing_and_logs_every_call(serve, provider):
    soak(serve(env=PROBED), provider, seconds=3, rate=100)
