"""Runs slow computations on threads, in turns: first by team, then by agent.

Python runs one thread at a time, and beside a busy thread the event loop would have to win the interpreter
back after every read and write. So they alternate. The loop waits while one job has its turn, and then
every job waits at a `checkpoint` while the loop does its work. All scheduling happens on the loop.
"""

import asyncio
import contextvars
import sys
import time
from bisect import insort
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from policy.pacing import wait_for_turn
from policy.types import DeadlineExceeded
from proxy.common.shares import CURRENT

T = TypeVar("T")

TURN_SECONDS = 0.002
OVERRUN_SECONDS = 0.01
LOOP_TIMES_TURN = 4  # In a process that is never idle, slow work gets a fifth of the time.
MAX_REST_SECONDS = 0.2
IDLE_PASS_SECONDS = 0.00005  # A pass of the event loop that is shorter than this found nothing to do.
IDLE_PASSES = 3
SWITCH_SECONDS = 0.0005  # How long the loop waits for a job that overruns its turn. Python's 5 ms add up.
LARGE_BODY = 4 << 20  # Parsing or copying more than this takes long enough to delay other streams.
LARGE_JOB = 32 << 10  # Characters. Smaller jobs have threads of their own, so they never queue behind these.
MAX_STARTED = {False: 32, True: 8}  # By `is_large`. A started job holds a thread, and often a syntax tree.
MAX_STARTED_BY_TEAM = {False: 4, True: 2}

_USUAL_SWITCH_SECONDS = sys.getswitchinterval()
_threads = ThreadPoolExecutor(sum(MAX_STARTED.values()), "slow-work")


class _Job:
    def __init__(self, size: int, work: Callable[[], Any]) -> None:
        self.share, self.size, self.is_large = CURRENT.get(), size, size > LARGE_JOB
        self.result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.is_started = self.is_abandoned = False
        self.is_waiting = True  # For a turn.
        self._work, self._context = work, contextvars.copy_context()
        self._turn_ends = 0.0
        self._resumed: SimpleQueue[None] = SimpleQueue()
        self._stopped: SimpleQueue[None] = SimpleQueue()

    def resume(self, until: float) -> None:
        self._turn_ends, self.is_waiting = until, False
        self._stopped = SimpleQueue()
        self._resumed.put(None)

    def wait_for_stop(self) -> None:
        """A job that reaches no checkpoint in time goes on beside the event loop until it does."""
        with suppress(Empty):
            self._stopped.get(timeout=OVERRUN_SECONDS)

    def run(self) -> Any:
        try:
            self._resumed.get()
            self._context.run(wait_for_turn.set, self._wait_for_turn)
            return self._context.run(self._work)
        finally:
            self._context.run(wait_for_turn.set, None)
            self._stopped.put(None)

    def _wait_for_turn(self) -> None:
        if time.monotonic() >= self._turn_ends and not self.is_abandoned:
            stopped, self.is_waiting = self._stopped, True
            stopped.put(None)
            while self.result.get_loop().is_running():
                with suppress(Empty):
                    self._resumed.get(timeout=1)
                    break
            else:  # No turn will come, and a waiting thread would keep the process from exiting.
                self.is_abandoned = True
        if self.is_abandoned:
            raise DeadlineExceeded


class _Scheduler:
    def __init__(self) -> None:
        # By team and agent. Whoever has had a turn moves to the end. An agent's smallest job is its first.
        self.jobs: dict[str, dict[str, list[_Job]]] = {}
        self._started: Counter[bool | tuple[str, bool]] = Counter()
        self.transfer = asyncio.Lock()
        self.team_transfers: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._large_jobs_resume = 0.0
        self._task: asyncio.Task[None] | None = None

    def add(self, job: _Job) -> None:
        jobs = self.jobs.setdefault(job.share.team, {}).setdefault(job.share.agent, [])
        insort(jobs, job, key=lambda each: each.size)
        if not self._task:
            self._task = asyncio.create_task(self._give_turns(), context=contextvars.Context())

    def abandon(self, job: _Job) -> None:
        """A started job ends in its next turn."""
        job.is_abandoned = True
        if not job.is_started:
            self._remove(job)

    async def _give_turns(self) -> None:
        sys.setswitchinterval(SWITCH_SECONDS)
        try:
            while self.jobs:
                start, has_run = time.monotonic(), False
                until = start + TURN_SECONDS
                while time.monotonic() < until and (job := self._next_job()):
                    self._give_turn(job, until)
                    has_run = True
                await (_other_work(time.monotonic() - start) if has_run else asyncio.sleep(TURN_SECONDS))
        finally:
            self._task = None  # It refers to the loop, which is the weak key of this scheduler.
            sys.setswitchinterval(_USUAL_SWITCH_SECONDS)

    def _next_job(self) -> _Job | None:
        queued = (job for agents in self.jobs.values() for jobs in agents.values() for job in jobs)
        return next(filter(self._can_run, queued), None)

    def _can_run(self, job: _Job) -> bool:
        if job.is_large and time.monotonic() < self._large_jobs_resume:
            return False
        if job.is_started:
            return job.is_waiting
        return (
            self._started[job.is_large] < MAX_STARTED[job.is_large]
            and self._started[job.share.team, job.is_large] < MAX_STARTED_BY_TEAM[job.is_large]
        )

    def _give_turn(self, job: _Job, until: float) -> None:
        team, agent = job.share
        _move_to_end(self.jobs, team)
        _move_to_end(self.jobs[team], agent)
        job.resume(until)
        if not job.is_started:
            job.is_started = True
            self._started.update((job.is_large, (team, job.is_large)))
            outcome = asyncio.get_running_loop().run_in_executor(_threads, job.run)
            outcome.add_done_callback(partial(self._finish, job))
        job.wait_for_stop()
        if job.is_large and (overrun := time.monotonic() - until) > OVERRUN_SECONDS:
            # One call into a library held everything up. Those who waited get to finish before the next.
            self._large_jobs_resume = time.monotonic() + min(overrun, MAX_REST_SECONDS)

    def _finish(self, job: _Job, outcome: "asyncio.Future[Any]") -> None:
        self._started -= Counter((job.is_large, (job.share.team, job.is_large)))
        self._remove(job)
        error = outcome.exception()
        if not job.result.done():
            if error:
                job.result.set_exception(error)
            else:
                job.result.set_result(outcome.result())
        del job.result  # An error's traceback holds the job, and a cycle would keep its input in memory.

    def _remove(self, job: _Job) -> None:
        team, agent = job.share
        self.jobs[team][agent].remove(job)
        if not self.jobs[team][agent]:
            del self.jobs[team][agent]
        if not self.jobs[team]:
            del self.jobs[team]


async def _other_work(turn: float = TURN_SECONDS) -> None:
    """Lets the event loop run until it has nothing to do, or has had its time after a turn of that length."""
    start = now = time.monotonic()
    idle_passes = 0
    while idle_passes < IDLE_PASSES and now - start < LOOP_TIMES_TURN * turn:
        await asyncio.sleep(0)
        before, now = now, time.monotonic()
        idle_passes = idle_passes + 1 if now - before < IDLE_PASS_SECONDS else 0


def _move_to_end(items: dict[str, Any], key: str) -> None:
    items[key] = items.pop(key)


_schedulers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Scheduler] = WeakKeyDictionary()


def _scheduler() -> _Scheduler:
    loop = asyncio.get_running_loop()
    return _schedulers.get(loop) or _schedulers.setdefault(loop, _Scheduler())


async def run(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Runs `work` in the current caller's turns. `size` is its input's. Cancelling this ends the work."""
    scheduler = _scheduler()
    scheduler.add(job := _Job(size, partial(work, *arguments)))
    try:
        result: T = await job.result
        return result
    except asyncio.CancelledError:
        scheduler.abandon(job)
        raise


async def run_if_large(body: bytes, work: Callable[..., T], *arguments: Any) -> T:
    """For work whose time depends on the size of a request's body."""
    return await run(len(body), work, *arguments) if len(body) > LARGE_BODY else work(*arguments)


async def wait_to_transfer() -> None:
    """Await before each piece of a large body. One piece moves at a time, by turns of the teams."""
    scheduler = _scheduler()
    async with scheduler.team_transfers.setdefault(CURRENT.get().team, asyncio.Lock()), scheduler.transfer:
        await _other_work()


def is_busy_with_team() -> bool:
    """Whether the current caller's team has slow work under way."""
    return CURRENT.get().team in _scheduler().jobs
