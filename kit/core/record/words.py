"""The vocabulary of a recording. Each value is the word that the file holds."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal, Self

# Users see these three in findings, so they stay plain strings.
Kind = Literal["leak", "inconclusive", "growing-cache", "bounded-cache", "allocator-retention", "one-time", "steady"]
Resource = Literal["heap", "mappings", "resident", "shared", "gpu", "descriptors", "threads"]
Per = Literal["step", "input", "load", "second"]

LAP = 32  # inputs that are replayed; enough to meet most paths of a program, and few enough to replay often


class Word(StrEnum):
    """A word from a later release is kept as it is, and equals none of ours."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        word = str.__new__(cls, value)
        word._name_ = word._value_ = value
        return word


class Phase(Word):
    """A part of the experiment. kit/core/protocol/experiment.py gives the question that each one asks."""

    IMPORT = "import"
    LOAD = "load"
    SCHEDULE = "schedule"
    WARM = "warm"
    LEFT_ALONE = "left alone"
    REPLAY = "replay"
    IDLE = "idle"
    ONE_INPUT = "one input"
    NEW_INPUTS = "new inputs"
    RECHECK = "recheck"
    LARGEST = "largest"
    TEARDOWN = "teardown"
    RELOAD = "reload"
    WATCH = "watch"  # all of a run on a program whose work the kit does not steer
    LOG = "log"  # all of one that was read from another tool's log


class Mark(Word):
    """What a reading came after."""

    START = "start"  # of the process, before its imports; in a log, also a restart
    IMPORT = "import"
    LOAD = "load"
    FIRST_STEP = "first step"
    INPUTS = "inputs"  # a batch that is not a whole number of laps
    LAP = "lap"
    CUT = "cut"  # a lap that a limit broke off
    WAIT = "wait"  # a while without steps
    LAST_SHAPE = "last shape"  # the batch in which the new shapes ran out
    LOADED = "loaded"  # the last step of the first load
    TEARDOWN = "teardown"


class Role(Word):
    """Why a process was run."""

    MAIN = "main"
    RETRY = "retry"  # takes the place of the main one, which stopped early on losses that teardown then freed
    CONTROL = "control"  # the same work with the runtime's caches made small, or switched off
    DEPLOYED = "deployed"  # the stretch that is left alone, again, with Python's own allocator


class Ability(Word):
    """What a subject lets the experiment do with it."""

    REPLAY = "replay"
    NEW_INPUTS = "new inputs"
    TRIM = "trim"
    RELOAD = "reload"


class Ending(Word):
    """Why a phase ended."""

    DONE = "done"  # it ran all of its steps
    ANSWERED = "plain"  # its question had an answer
    EXHAUSTED = "exhausted"  # no new input was left
    CUT = "cut"  # a limit broke off a load's steps
    EXITED = "exited"  # the program that was watched ended
    TIME = "time"
    MEMORY = "memory"
    GPU_MEMORY = "GPU memory"
    DESCRIPTORS = "descriptors"
    THREADS = "threads"
    MAPPINGS = "mappings"


class Outcome(Word):
    """How a run ended."""

    FINISHED = "finished"
    STOPPED = "stopped"  # by the caller's event
    INTERRUPTED = "interrupted"  # by Ctrl-C
    RAISED = "raised"
    EXITED = "exited"
    CRASHED = "crashed"
    KILLED = "killed"
    HUNG = "hung"
    MEMORY = "memory"
    UNREADABLE = "unreadable"
    DISK = "disk"


class HeapSampler(Word):
    """What measures live bytes."""

    LEDGER = "ledger"
    PSUTIL = "psutil"
