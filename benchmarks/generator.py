"""Seeded workloads with known answers: every kind, at random sizes, periods and capacities, and mixed."""

from __future__ import annotations

import math
import random
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

KiB, MiB = 1 << 10, 1 << 20
MEMORY_CAP = 4096 * MiB  # of a run. A declared bound that lies above it does not count as one.
HEAD = """\
import collections, ctypes, functools, gc, mmap, os, random, subprocess, sys, threading, time

malloc, free = ctypes.pythonapi.PyMem_RawMalloc, ctypes.pythonapi.PyMem_RawFree
malloc.restype, malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
free.restype, free.argtypes = None, [ctypes.c_void_p]
dice = random.Random(1)


class State:
    pass


process = State()
process.calls = 0
"""
# A child that runs one line for each line that it reads.
CHILD_CODE = "import os, sys\\nfor n, _ in enumerate(sys.stdin): {}; print(flush=True)"
CHILD = f"subprocess.Popen([sys.executable, '-c', '{CHILD_CODE}'], stdin=-1, stdout=-1, bufsize=0)"
ASK_CHILD = "%child.stdin.write(b'\\n'); %child.stdout.readline()"
# Ways to keep an address where no pointer shows: how it is hidden, and how it is got back.
DISGUISES = {
    "integer": ("address", "kept"),
    "shifted": ("address >> 4", "kept << 4"),
    "tagged": ("address << 16 | 7", "kept >> 16"),
    "inverted": ("~address", "~kept"),
    "packed": ("b'!' + address.to_bytes(8, 'little')", "int.from_bytes(kept[1:], 'little')"),
    "xored": ("address ^ 0x5DEECE66D5A5", "kept ^ 0x5DEECE66D5A5"),
    "text": ("hex(address)", "int(kept, 16)"),
}


@dataclass(frozen=True)
class Part:
    """One behaviour. In its code, `@` starts a name in the model's state, and `%` one in the process's."""

    name: str
    kind: str
    step: str = "pass"
    setup: str = "pass"
    once: str = "pass"
    amount: float | None = None  # checked where the kind gives it one meaning
    at_most: float | None = None  # of a leak whose amount is not checked, to hold a miss against the stated limit
    per: str | None = None
    resource: str = "heap"
    teardown: str = "pass"
    lost: bool | None = None  # checked where it is given


@dataclass(frozen=True)
class Case:
    source: str
    parts: list[Part]

    @property
    def truth(self) -> Part:
        return next((part for part in self.parts if part.kind == "leak"), self.parts[0])

    @property
    def name(self) -> str:
        return " + ".join(part.name for part in self.parts)


def spread(r: random.Random, low: float, high: float) -> int:
    return round(math.exp(r.uniform(math.log(low), math.log(high))))


def block(r: random.Random, low: float, high: float) -> int:
    """A size that glibc hands out unrounded, so that the truth is exact."""
    return spread(r, low, high) // 16 * 16 + 8


def leak(r: random.Random) -> Part:
    size, period = block(r, 64, 16 * KiB), spread(r, 2, 1000)
    rare, large = block(r, 64 * period, 512 * period), block(r, 32 * KiB, 2 * MiB)
    some, pages = block(r, 2 * KiB, 64 * KiB), r.randint(1, 8) * 4096
    per_step = [
        ("lost block", f"malloc({size})", "pass", size, "heap"),
        ("kept outputs", f"@kept.append(bytes({size + 64 - 33}))", "@kept = []", size + 64 + 8, "heap"),
        ("periodic", f"if process.calls % {period} == 0: malloc({rare})", "pass", rare / period, "heap"),
        ("at random", f"if dice.random() < 1 / 20: malloc({some})", "pass", some / 20, "heap"),
        ("on one input", f"if i == {r.randrange(32)}: malloc({some})", "pass", some / 32, "heap"),
        ("on a change", f"if i != @last: malloc({size})\n@last = i", "@last = None", size, "heap"),
        ("late start", f"if process.calls > {spread(r, 200, 3000)}: malloc({size})", "pass", size, "heap"),
        (
            "doubling store",
            f"@used += {size}\nif @used > @room:\n    free(@store)\n    @room *= 2\n    @store = malloc(@room)",
            "@used, @room, @store = 0, 1 << 16, None",
            size,
            "heap",
        ),
        ("mappings", f"@maps.append(mmap.mmap(-1, {pages}, mmap.MAP_PRIVATE))", "@maps = []", pages, "mappings"),
        ("descriptors", f"if process.calls % {period} == 0: os.dup(0)", "pass", 1 / period, "descriptors"),
        (
            "threads",
            f"if process.calls % {period} == 0: threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "pass",
            1 / period,
            "threads",
        ),
    ]
    choices = [
        Part(name, "leak", step, setup, "pass", amount, per="step", resource=what)
        for name, step, setup, amount, what in per_step
    ]
    choices.append(Part("per load", "leak", setup=f"malloc({large})", amount=large, per="load"))
    return r.choice(choices + hidden_leaks(r))


def hidden_leaks(r: random.Random) -> list[Part]:
    """Those that one curve over one lap of inputs cannot show."""
    size, tiny, period, capacity = block(r, 256, 16 * KiB), block(r, 24, 64), spread(r, 40, 300), spread(r, 40, 300)
    rare, tick = f"i % {period} == {period - 1}", r.choice([0.02, 0.05, 0.1])
    timer = f"""\
        def poll():
            while not @stop.wait({tick}): @kept.append(bytes({size + 8 * KiB - 33}))
        @kept, @stop = [], threading.Event()
        @poller = threading.Thread(target=poll, daemon=True); @poller.start()"""
    drained = f"@kept.append(bytes({size - 33}))\nif @warm: @warm.pop()"

    def part(name: str, step: str, amount: float | None, per: str = "step", **more: Any) -> Part:
        return Part(name, "leak", step, amount=amount, per=per, **more)

    return [
        part("tiny lost block", f"malloc({tiny})", tiny, lost=True),
        part("lost on a slow step", f"time.sleep(0.02); malloc({tiny})", None, at_most=tiny, lost=True),
        part("lost on a rare input", f"if {rare}: malloc({size})", size / period, lost=True),
        part(
            "kept on a rare input",
            f"if {rare}: @kept.append(bytes({size * 8}))",
            None,
            at_most=(size * 8 + 56) / period,
            setup="@kept = []",
        ),
        part("descriptor on a rare input", f"if {rare}: os.dup(0)", 1 / period, resource="descriptors"),
        part(
            "lost on eviction",
            "%plan(i)",
            None,
            at_most=size,
            once=f"%plan = functools.lru_cache({capacity})(lambda i: malloc({size}))",
        ),
        part(
            "lost for each new input",
            f"if i not in @seen: @seen.add(i); malloc({size})",
            None,
            "input",
            at_most=size,
            setup="@seen = set()",
            lost=True,
        ),
        part(
            "timer",
            "pass",
            (size + 8 * KiB) / tick,
            "second",
            setup=textwrap.dedent(timer),
            teardown="@stop.set(); @poller.join()",
        ),
        part(
            "memfd",
            f"os.write(@spool, bytes({size}))",
            size,
            resource="shared",
            setup="@spool = os.memfd_create('spool')",
            teardown="os.close(@spool)",
        ),
        part(
            "descriptors of a child",
            ASK_CHILD,
            1 / 20,
            resource="descriptors",
            once="%child = " + CHILD.format("n % 20 or os.dup(0)"),
        ),
        part("collector off", f"cycle = [bytes({size})]\ncycle.append(cycle)", None, once="gc.set_threshold(0)"),
        part(
            "under a drain",
            drained,
            size + 8,
            setup=f"@kept, @warm = [], [bytes({2 * size}) for _ in range({spread(r, 300, 3000)})]",
        ),
    ]


def disguised(r: random.Random, kind: str) -> Part:
    """Native blocks that are kept by a disguised address, and freed in the end."""
    name = r.choice(list(DISGUISES))
    hide, reveal = (
        f"(lambda {argument}: {code})" for argument, code in zip(("address", "kept"), DISGUISES[name], strict=True)
    )
    if kind == "growing-cache":
        step = f"if i not in @plans: @plans[i] = {hide}(malloc({block(r, KiB, 16 * KiB)}))"
        teardown = f"for kept in @plans.values(): free({reveal}(kept))"
        return Part(f"plans, {name}", kind, step, "@plans = {}", teardown=teardown)
    capacity = spread(r, 100, 6000)
    size = spread(r, 4 * MiB, 48 * MiB) // capacity
    step = f"@ring.append({hide}(malloc({size})))\nif len(@ring) > {capacity}: free({reveal}(@ring.popleft()))"
    if r.random() < 0.5:
        return Part(
            f"ring, {name}",
            kind,
            step,
            "@ring = collections.deque()",
            teardown=f"for kept in @ring: free({reveal}(kept))",
        )
    return Part(f"the process's ring, {name}", kind, step.replace("@", "%"), once="%ring = collections.deque()")


def growing_cache(r: random.Random) -> Part:
    if r.random() < 0.3:
        return disguised(r, "growing-cache")
    if r.random() < 0.2:
        return Part("inputs seen", "growing-cache", "@seen[i] = True", "@seen = {}")
    size = block(r, KiB, 64 * KiB)
    first = f"if i not in @plans: @plans[i] = bytes({size})"
    second = f"if i not in @plans: @plans[i] = None\nelif @plans[i] is None: @plans[i] = bytes({size})"
    name, step = r.choice([("plan per input", first), ("plan per input", first), ("plan on second sight", second)])
    # Each entry also takes an object's header, a key and a slot in the table.
    return Part(name, "growing-cache", step, "@plans = {}", amount=size + 110, per="input")


def bounded_cache(r: random.Random) -> Part:
    if r.random() < 0.25:
        return disguised(r, "bounded-cache")
    total, ring, shapes = spread(r, 4 * MiB, 96 * MiB), spread(r, 100, 12_000), spread(r, 16, 3000)
    entry, few = total // shapes, r.randint(16, 200)
    evict = f"\n    if len(@plans) > {shapes}: @plans.popitem(last=False)"
    options = [
        ("ring buffer", f"@ring.append(bytes({total // ring}))", f"@ring = collections.deque(maxlen={ring})"),
        (
            "ring of uneven entries",
            f"@ring.append(bytes(dice.randrange({2 * total // ring})))",
            f"@ring = collections.deque(maxlen={ring})",
        ),
        (
            "evicting cache",
            f"if i not in @plans:\n    @plans[i] = bytes({entry}){evict}",
            "@plans = collections.OrderedDict()",
        ),
        (
            "ring that outlasts the run",
            f"@ring.append(bytes({total // 20_000}))",
            "@ring = collections.deque(maxlen=2_000_000)",
        ),
        (
            "lru_cache",
            "@plan(i)",
            f"@plan = functools.lru_cache({50 * shapes})(lambda i: bytes({total // shapes // 10}))",
        ),
        ("few shapes", f"if i % {few} not in @plans: @plans[i % {few}] = bytes({total // few})", "@plans = {}"),
        (
            "filled at random",
            f"@plans.setdefault(dice.randrange({few}), bytes({total // few // 8 + 20_000}))",
            "@plans = {}",
        ),
        ("late stair", f"@calls += 1\nif @calls == {spread(r, 10, 3000)}: @late = bytes({total})", "@calls = 0"),
        (
            "doubling arena",
            f"while len(@arena) < {total} * min(i, 31) // 31: @arena = bytes(2 * len(@arena))",
            "@arena = bytes(4096)",
        ),
    ]
    name, step, setup = r.choice([option for option in options if option[0] != "filled at random" or few > 60])
    kept_a_call = total // 20_000 + 56  # with the header of a bytes object, and its place in the deque
    if name == "ring that outlasts the run" and 2_000_000 * kept_a_call > MEMORY_CAP:
        return Part("ring that outgrows the cap", "leak", step, setup, amount=kept_a_call, per="step")
    return Part(name, "bounded-cache", step, setup)


def retention(r: random.Random) -> Part:
    blocks = spread(r, 24 * MiB, 128 * MiB) // (32 * KiB)
    step = f"""\
        if not hasattr(process, "pins"):
            taken = [ctypes.memset(malloc(32768), 1, 32768) for _ in range({blocks})]
            process.pins = taken[:: {blocks // 6}] + taken[-1:]
            for address in set(taken) - set(process.pins): free(address)"""
    return Part("pinned free pages", "allocator-retention", textwrap.dedent(step))


def one_time(r: random.Random) -> Part:
    size = spread(r, 12 * MiB, 200 * MiB)
    return Part(
        "kernel library", "one-time", setup=f"%kernels = %kernels or b'k' * {size}", once="%kernels = None", amount=size
    )


def steady(r: random.Random) -> Part:
    period = spread(r, 8, 2000)
    options = [
        ("scratch", f"bytes(dice.randrange({spread(r, KiB, 256 * KiB)}))", "pass"),
        ("last output held", f"@held = bytes(dice.randrange({spread(r, KiB, 256 * KiB)}))", "pass"),
        (
            "flushed log",
            f"@log.append(bytes({400_000 // period}))\nif len(@log) == {period}: @log.clear()",
            "@log = []",
        ),
        ("cyclic garbage", "cycle = [bytes(300)]\ncycle.append(cycle)", "pass"),
        (
            "short threads",
            "if process.calls % 50 == 0:\n    t = threading.Thread(target=list); t.start(); t.join()",
            "pass",
        ),
        ("files", "os.close(os.open(os.devnull, os.O_RDONLY))", "pass"),
    ]
    ticker = "def tick():\n    while True: time.sleep(0.05); %latest = bytes(dice.randrange(9000))\n"
    parts = [Part(name, "steady", step, setup) for name, step, setup in options] + [
        Part(
            "memfd, written over",
            "steady",
            "os.pwrite(%spool, bytes(1000), i % 100 * 1000)",
            once="%spool = os.memfd_create('spool')",
        ),
        Part("a timer", "steady", once=ticker + "threading.Thread(target=tick, daemon=True).start()"),
        Part("a child", "steady", ASK_CHILD, once="%child = " + CHILD.format("os.close(os.dup(0))")),
    ]
    return r.choice(parts)


# In order of precedence, so a case's truth is its first part, unless a later one leaks.
MAKERS: list[Callable[[random.Random], Part]] = [leak, growing_cache, bounded_cache, retention, one_time, steady]


def generate(seed: int) -> Case:
    r = random.Random(seed)
    rank = r.choices(range(6), [8, 3, 5, 1.5, 1.5, 2])[0]
    lesser = sorted(r.sample(range(rank + 1, 6), min(5 - rank, r.choice([0, 1, 1, 2]))))
    parts = [MAKERS[k](r) for k in (rank, *lesser)]

    def code(field: str, indent: int) -> str:
        pieces = [
            re.sub(r"%(?=[a-z])", f"process.p{k}_", getattr(part, field)).replace("@", f"state.p{k}_")
            for k, part in enumerate(parts)
        ]
        return textwrap.indent("\n".join(pieces), " " * indent)

    source = (
        f"{HEAD}{code('once', 0)}\n\n\ndef setup():\n    state = State()\n{code('setup', 4)}\n    return state\n\n\n"
        f"def step(state, i):\n    process.calls += 1\n{code('step', 4)}\n\n\n"
        f"def teardown(state):\n{code('teardown', 4)}\n"
    )
    return Case(source, parts)
