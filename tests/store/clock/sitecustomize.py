"""Python runs this at start-up when its folder is on PYTHONPATH. It shifts the wall clock of that process."""

import os
import time

_offset, _time, _time_ns = float(os.environ["TEST_CLOCK_OFFSET"]), time.time, time.time_ns
time.time = lambda: _time() + _offset
time.time_ns = lambda: _time_ns() + int(_offset * 1e9)
