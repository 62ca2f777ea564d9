"""Programs that keep their growth in one known place, among decoys that are larger and do not grow.

Each prints a line when it is ready, and then does some steps and prints another for each line that it reads.
"""

from __future__ import annotations

import random
from typing import NamedTuple

WORDS = ["audit", "batch", "chunk", "draft", "event", "frame", "graph", "index", "layer", "model", "node", "owner"]
DECOY_ENTRIES, STEPS = 6000, 1500


class Planted(NamedTuple):
    source: str
    paths: list[list[str]]  # the names that lead to the holder, from each root
    entry: str  # the class of what it keeps


# How to make each container, and how to add to it.
PYTHON_CONTAINERS = [
    ("[]", "{0}.append({1})"),
    ("{}", "{0}[f'key-{{n}}'] = {1}"),
    ("{}", "{0}[n] = {1}"),
    ("set()", "{0}.add({1})"),
    ("collections.deque()", "{0}.append({1})"),
    ("collections.OrderedDict()", "{0}[n] = {1}"),
    ("collections.defaultdict(list)", "{0}[n % 200].append({1})"),
]
PYTHON = """\
import collections, dataclasses, sys, types, weakref
class Entry:
    def __init__(self, n): self.number, self.data = n + 1000, bytearray({size})
{classes}
{roots}
WATCHED, RECENT, LAST = weakref.WeakValueDictionary(), collections.deque(maxlen=20), None
def step(n):
    global LAST
    LAST = entry = Entry(n)
    {keep}
    RECENT.append(entry)
    RING.append(Entry(n))
    {watch}
RING = collections.deque((Entry(n) for n in range({ring})), {ring})
for n in range({decoy_entries}):
    {decoys}
count = 0
while print(flush=True) or sys.stdin.readline():
    for count in range(count + 1, count + 1 + {steps}): step(count)
"""


def python_program(seed: int) -> Planted:
    dice = random.Random(seed)
    classes: list[str] = []
    roots: list[str] = []

    def nest(root: str) -> tuple[str, str, list[list[str]]]:
        """The container's expression, how to add to it, and its paths."""
        value, add = dice.choice(PYTHON_CONTAINERS)
        reach, path, by_class = "", [], []
        for _ in range(dice.randrange(6)):
            name, kind = f"{dice.choice(WORDS)}_{len(classes)}", f"Part{len(classes)}"
            init = f"def __init__(self, inner): self.first, self.{name}, self.last = [1], inner, [2]"
            forms = {
                f"{kind}({value})": f"class {kind}:\n    {init}",
                f"{kind}(inner={value})": f"class {kind}:\n    __slots__ = 'first', '{name}', 'last'\n    {init}",
                f"{kind}({name}={value})": f"@dataclasses.dataclass\nclass {kind}:\n    {name}: object",
                f"types.SimpleNamespace({name}={value})": "",
                kind: f"class {kind}:\n    {name} = {value}",
                f"{{'tenant-7': {value}}}": None,
                f"[None, {value}]": None,
            }
            value = dice.choice(list(forms))
            classes.append(forms[value] or "")
            step = f".{name}" if forms[value] is not None else "[1]" if value[0] == "[" else "['tenant-7']"
            reach, path = step + reach, [step if step[0] == "." else "[...]", *path]
            by_class += [[kind, *path]] * (value == kind)
        roots.append(f"{root} = {value}")
        return root + reach, add, [[root, *path], *by_class]

    holder, add, paths = nest(f"{dice.choice(WORDS).upper()}S")
    decoys = [nest(f"DECOY_{k}") for k in range(dice.randint(1, 3))]
    dice.shuffle(roots)
    source = PYTHON.format(
        size=dice.choice([8, 100, 900, 5000]),
        classes="\n".join(classes),
        roots="\n".join(roots),
        keep=add.format(holder, "entry"),
        watch=dice.choice(["pass", "WATCHED[n % 50] = entry"]),
        ring=dice.choice([10, 500, 4000]),
        decoy_entries=DECOY_ENTRIES,
        decoys="; ".join(add.format(decoy, "Entry(n)") for decoy, add, _ in decoys),
        steps=STEPS,
    )
    return Planted(source, paths, "Entry")


CPP_CONTAINERS = [
    ("std::map<long, std::unique_ptr<Entry>>", "{0}[n] = std::make_unique<Entry>()"),
    ("std::map<long, Entry>", "{0}[n]"),
    ("std::unordered_map<long, std::shared_ptr<Entry>>", "{0}[n] = std::make_shared<Entry>()"),
    ("std::vector<Entry *>", "{0}.push_back(new Entry)"),
    ("std::list<Entry>", "{0}.emplace_back()"),
    ("std::deque<std::unique_ptr<Entry>>", "{0}.emplace_back(new Entry)"),
]
CPP = """\
#include <cstdio>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>
struct Entry {{ virtual ~Entry() {{}} std::vector<char> data = std::vector<char>({size}, 1); }};
{classes}
{roots}
std::deque<std::shared_ptr<Entry>> g_ring({ring});
int main() {{
    for (auto &each : g_ring) each = std::make_shared<Entry>();
    for (long n = 0; n < {decoy_entries}; n++) {{ {decoys}; }}
    for (long n = 0; puts(""), fflush(stdout), getchar() != EOF;)
        for (long end = n + {steps}; n < end; n++) {{
            {keep};
            g_ring.pop_front();
            g_ring.push_back(std::make_shared<Entry>());
        }}
}}
"""


def cpp_program(seed: int) -> Planted:
    dice = random.Random(seed)
    classes: list[str] = []
    roots: list[str] = []

    def nest(root: str, prefix: str) -> tuple[str, list[str]]:
        kind, add = dice.choice(CPP_CONTAINERS)
        member, reach, path = f"{kind} @;", "", []
        for _ in range(dice.randrange(6)):
            name = f"{prefix}{len(classes)}"
            classes.append(f"struct {name} {{ virtual ~{name}() {{}} long first = 1; {member.replace('@', 'part')} }};")
            member = dice.choice(
                [
                    f"{name} *@ = new {name};",
                    f"std::unique_ptr<{name}> @ = std::make_unique<{name}>();",
                    f"std::shared_ptr<{name}> @ = std::make_shared<{name}>();",
                ]
            )
            reach, path = f"->part{reach}", [name, *path]
        roots.append(member.replace("@", root))
        return add.format(root + reach), [root, *path]

    keep, path = nest(f"g_{dice.choice(WORDS)}s", "Part")
    decoys = [nest(f"g_decoy_{k}", "Decoy")[0] for k in range(dice.randint(1, 3))]
    dice.shuffle(roots)
    source = CPP.format(
        size=dice.choice([8, 100, 900, 5000]),
        classes="\n".join(classes),
        roots="\n".join(roots),
        ring=dice.choice([10, 500, 4000]),
        decoy_entries=DECOY_ENTRIES,
        decoys="; ".join(decoys),
        keep=keep,
        steps=STEPS,
    )
    return Planted(source, [path], "Entry")
