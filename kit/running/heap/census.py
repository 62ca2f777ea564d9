"""Censuses of a process and its children."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Protocol

import psutil

from kit.core.errors import InputError
from kit.core.protocol.census_source import NoCensus, NotNow
from kit.core.record.entries import Census, Held, largest_first, merged
from kit.core.record.words import Phase
from kit.core.samplers.machine import portable
from kit.core.samplers.tree import Tree, living
from kit.core.units import KiB, size
from kit.core.wording import option
from kit.running.native import build

from .history import History, losses
from .holders import held
from .ledgers import Ledger, SharedLedger
from .snapshot import Baseline, Snapshot
from .walk import ANY_NUMBER, Walk, walk

ATTEMPTS = 3  # a pause may catch a thread inside malloc
# The walk also counts each thread's own cache, and the padding of aligned blocks, which the ledger does not.
AGREE_WITHIN, AGREE_WITHIN_SHARE = 512 * KiB, 0.02
MOST_PROCESSES = 8  # the oldest; a pool's workers are alike, and each takes its time


def census_program() -> Path:
    if portable():
        raise NoCensus("it needs Linux with glibc")
    try:
        return build.census()
    except InputError as error:
        raise NoCensus(str(error)) from None


class Measured(Protocol):
    """A subject, or a program."""

    @property
    def tree(self) -> Tree: ...

    @property
    def ledger(self) -> SharedLedger | None: ...

    def inherited_bytes(self, pids: Collection[int]) -> int: ...


class CensusTaker:
    def __init__(self, measured: Measured, can_tear_down: bool, consent: bool | None) -> None:
        """`consent` is the option `census`. Unless that is given, only a process that has the ledger is paused."""
        self._measured, self._can_tear_down, self._consent = measured, can_tear_down, consent
        self._histories: dict[psutil.Process, History] = {}
        self._baselines: dict[psutil.Process, Baseline] = {}
        self._taken = self._named = 0
        self.naming_seconds = 0.0  # of the latest census
        self.own: dict[int, History] = {}  # by pid, of the latest census

    def take(self, phase: Phase, names: bool = False) -> Census:
        """Raises NoCensus. With `names`, it also finds what has grown since the last such census, and what holds it."""
        self.naming_seconds = 0.0
        if self._consent is False:
            raise NoCensus(f"{option('census', False)} forbids its pauses")
        found: list[Held] | None = [] if names else None
        own = self._walk_all(self._measured.tree.own, found)
        in_children: list[Held] | None = [] if names else None
        children = {}
        with contextlib.suppress(NoCensus):
            children = self._walk_all(sorted(self._measured.tree.children, key=lambda child: child.pid), in_children)
        together, of_children = self._together(found), self._together(in_children)
        if together:
            self._named = self._taken
        self._taken += 1
        walked = own | children
        self._histories = {each: past for each, past in self._histories.items() if each in walked or each.is_running()}
        self._baselines = {each: past for each, past in self._baselines.items() if each in self._histories}
        self.own = {process.pid: self._histories[process] for process in own}
        blocks = [done.blocks for done in own.values()]
        return Census(
            phase,
            live=sum(int(each["size"].sum()) for each in blocks) - self._measured.inherited_bytes(self.own.keys()),
            lost=sum(int(each["size"][each["lost"] != 0].sum()) for each in blocks),
            free_resident=sum(done.free_resident for done in own.values()),
            pause=round(max(done.pause for done in own.values()), 4),
            own=losses(list(self.own.values())),
            children=losses([self._histories[child] for child in children]),
            held=together,
            held_in_children=of_children,
        )

    def _together(self, found: list[Held] | None) -> Held | None:
        """Of several processes."""
        if not found:
            return None
        holders = merged(holder for each in found for holder in each.holders)
        large = merged(holder for each in found for holder in each.large)
        lost = largest_first(objects for each in found for objects in each.lost)
        return Held(self._named, sum(each.growth for each in found), holders, lost, large)

    def _walk_all(self, processes: list[psutil.Process], found: list[Held] | None) -> dict[psutil.Process, Walk]:
        """One may have ended, or be any kind of program. But one whose bytes the ledger counts must be there."""
        walks = {}
        failure: NoCensus = NotNow("it had ended")
        for process in processes[:MOST_PROCESSES]:
            ledger = self._measured.ledger.open_in(process.pid) if self._measured.ledger else None
            try:
                walks[process] = self._walk(process, ledger, found)
            except NoCensus as why:
                failure = why if living(process) else failure
                if ledger and living(process) and process in self._measured.tree.own:
                    raise
            finally:
                if ledger:
                    ledger.close()
        if not walks:
            raise failure
        return walks

    def _walk(self, process: psutil.Process, ledger: Ledger | None, found: list[Held] | None) -> Walk:
        census_program()  # where there is none, that is the reason to give
        if ledger and not ledger.directory.is_glibcs:
            raise NoCensus("it reads only glibc's malloc, and the process uses another allocator")
        if ledger is None and not self._consent:
            raise NoCensus(
                f"it has no ledger, so it could only be stopped as a debugger stops it, which {option('census')} allows"
            )
        history = self._histories.get(process) or History(self._taken, self._can_tear_down)

        def take_in(done: Walk) -> None:
            history.add(self._taken, done.blocks)
            self._histories[process] = history
            if found is None:
                return
            began = time.monotonic()
            with contextlib.suppress(NoCensus, OSError):  # the census stands without its names
                before = self._baselines.pop(process, None)
                now = Snapshot(done, before)
                found.append(held(now, before, history.young_and_lost()))
                self._baselines[process] = now.baseline()
            self.naming_seconds += time.monotonic() - began

        return walk_checked(process.pid, history.harmless, ledger, take_in)


def walk_checked(
    pid: int, harmless: int = ANY_NUMBER, ledger: Ledger | None = None, then: Callable[[Walk], object] = id
) -> Walk:
    """Raises NoCensus, after several attempts. `then` is called while the walk is open."""

    def check(done: Walk) -> None:
        _check_against_ledger(done)
        then(done)

    for attempts_left in reversed(range(ATTEMPTS)):
        try:
            done = walk(census_program(), pid, harmless, ledger, check)
            break
        except NoCensus:
            if not attempts_left:
                raise
    return done


def _check_against_ledger(done: Walk) -> None:
    if done.ledger_live is None:
        return
    live = int(done.blocks["size"].sum()) - done.in_pools
    if abs(live - done.ledger_live) > AGREE_WITHIN + AGREE_WITHIN_SHARE * live:
        raise NoCensus(f"its walk found {size(live)} live, and the ledger {size(done.ledger_live)}")
