"""Programs that keep their growth in one known place, among decoys that are larger and do not grow.

Each prints a line when it is ready, and another after each line that it reads. An empty line makes it do some steps.
Any other line has the path of a holder, and makes it empty that. "rings" stands for the containers that have a bound.
"""

from __future__ import annotations

import random
from typing import NamedTuple

WORDS = ["audit", "batch", "chunk", "draft", "event", "frame", "graph", "index", "layer", "model", "node", "owner"]
DECOY_ENTRIES, STEPS = 6000, 1500


class Planted(NamedTuple):
    source: str
    entry: str  # the class of what it keeps
    has_a_name: bool = True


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
CHAINS = [
    ("Chain()", "entry.link, {0}.head = {0}.head, entry"),
    ("Chain(Entry(0))", "{0}.tail.link = entry; {0}.tail = entry"),
]
# Each of these sees every entry, and keeps none for good.
BYSTANDERS = ["pass", "BY_NUMBER[n % 50] = entry", "BY_NUMBER[n] = entry", "META[entry] = n", "FILLING.append(entry)"]
PYTHON = """\
import collections, ctypes, dataclasses, gc, os, re, sys, types, weakref
class Entry:
    def __init__(self, n): self.number, self.data, self.link, self.owner = n + 1000, bytearray({size}), None, None
class Chain:
    def __init__(self, first=None): self.head = self.tail = first
{classes}
{roots}
BY_NUMBER, META, LAST, SECOND = weakref.WeakValueDictionary(), weakref.WeakKeyDictionary(), None, {{}}
RECENT, FILLING = collections.deque(maxlen=20), collections.deque(maxlen=100_000)
RING = collections.deque((Entry(n) for n in range({ring})), {ring})
for n in range({decoy_entries}):
    {decoys}
def empty(thing, steps):
    step, *rest = steps
    if step == "[...]":
        parts = list(thing.values() if isinstance(thing, dict) else thing)
        for part in parts if rest else []:
            if part is not None: empty(part, rest)
        if not rest: thing.clear()
    elif rest: empty(getattr(thing, step), rest)
    elif hasattr(getattr(thing, step), "clear"): getattr(thing, step).clear()
    else: setattr(thing, step, None)
def step(n, {root}):
    global LAST
    LAST = entry = Entry(n)
    {keep}
    RECENT.append(entry)
    RING.append(Entry(n))
    {watch}
def main():
    {local}
    count = 0
    while line := print(flush=True) or sys.stdin.readline():
        if line == "rings\\n":
            RECENT.clear(), FILLING.clear()
        elif line == "main.<locals>.{root}\\n":
            {let_go}
            gc.collect()
        elif steps := re.findall(r"\\[...\\]|\\w+", line.rpartition(">")[2]):
            empty(types.SimpleNamespace(**locals()) if "<locals>" in line else sys.modules[__name__], steps)
            gc.collect()
        else:
            for count in range(count + 1, count + 1 + {steps}): step(count, {root})
if {in_a_child} and os.fork(): os.wait()
else: main()
"""


def python_program(seed: int) -> Planted:
    dice = random.Random(seed)
    classes: list[str] = []
    roots: list[str] = []

    def nest(root: str, choices: list[tuple[str, str]]) -> tuple[str, str]:
        """The container's expression, and how to add to it."""
        value, add = dice.choice(choices)
        reach = ""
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
            reach = step + reach
        roots.append(f"{root} = {value}")
        return root + reach, add

    root, is_a_chain = f"{dice.choice(WORDS).upper()}S", dice.random() < 1 / 4
    holder, add = nest(root, CHAINS if is_a_chain else PYTHON_CONTAINERS)
    local = roots.pop() if dice.random() < 1 / 4 else "pass"
    keep = add.format(holder, "entry")
    more = dice.choice(["", "", "", "back pointer", "second container", "no holder"])
    if more == "back pointer":
        keep += f"; entry.owner = {root}"
    elif more == "second container":
        keep += "; SECOND[n] = entry"
    elif more == "no holder":
        keep = "ctypes.pythonapi.Py_IncRef(ctypes.py_object(entry))"
    decoys = [nest(f"DECOY_{k}", PYTHON_CONTAINERS) for k in range(dice.randint(1, 3))]
    dice.shuffle(roots)
    source = PYTHON.format(
        size=dice.choice([8, 100, 900, 5000]),
        classes="\n".join(classes),
        roots="\n".join(roots),
        root=root,
        local=local,
        let_go="pass" if local == "pass" else f"{root} = None",
        keep=keep,
        in_a_child=dice.random() < 1 / 8,
        watch=dice.choice(BYSTANDERS[: -1 if more == "no holder" else None]),
        ring=dice.choice([10, 500, 4000]),
        decoy_entries=DECOY_ENTRIES,
        decoys="; ".join(add.format(decoy, "Entry(n)") for decoy, add in decoys),
        steps=STEPS,
    )
    return Planted(source, "Entry", has_a_name=more != "no holder")


CPP_CONTAINERS = [
    ("std::map<long, std::unique_ptr<Entry>>", "{0}[n] = std::make_unique<Entry>()"),
    ("std::map<long, Entry>", "{0}[n]"),
    ("std::unordered_map<long, std::shared_ptr<Entry>>", "{0}[n] = std::make_shared<Entry>()"),
    ("std::vector<Entry *>", "{0}.push_back(new Entry)"),
    ("std::list<Entry>", "{0}.emplace_back()"),
    ("std::deque<std::unique_ptr<Entry>>", "{0}.emplace_back(new Entry)"),
]
CPP = """\
#include <deque>
#include <iostream>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>
struct Entry;
Entry *g_newest;
struct Entry {{
    Entry(bool is_kept = true) {{ if (is_kept && {points_back}) previous = g_newest, g_newest = this; }}
    virtual ~Entry() {{}}
    Entry *previous = nullptr;
    std::vector<char> data = std::vector<char>({size}, 1);
}};
template <class T> void empty(T &container) {{ T().swap(container); }}
void empty(std::vector<Entry *> &all) {{ for (Entry *each : all) delete each; std::vector<Entry *>().swap(all); }}
{classes}
{roots}
std::deque<std::shared_ptr<Entry>> g_ring({ring});
int main() {{
    for (auto &each : g_ring) each = std::make_shared<Entry>(false);
    for (long n = 0; n < {decoy_entries}; n++) {{ {decoys}; }}
    g_newest = nullptr;
    {local}
    std::string line;
    for (long n = 0; std::cout << std::endl, std::getline(std::cin, line);) {{
        if (line.rfind("{root}", 0) == 0 || line.rfind("Part", 0) == 0) empty({container});
        for (long end = n + {steps}; line.empty() && n < end; n++) {{
            {keep};
            g_ring.pop_front();
            g_ring.push_back(std::make_shared<Entry>(false));
        }}
    }}
}}
"""


def cpp_program(seed: int) -> Planted:
    dice = random.Random(seed)
    classes: list[str] = []
    roots: list[str] = []

    def nest(root: str, prefix: str) -> tuple[str, str, list[str]]:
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
        return add.format(root + reach), root + reach, [root, *path]

    keep, container, path = nest(f"g_{dice.choice(WORDS)}s", "Part")
    local = roots.pop() if dice.random() < 1 / 8 else ""  # on the stack, it has a name only by its class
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
        local=local,
        root=path[0],
        container=container,
        points_back=int(dice.random() < 1 / 3),
    )
    return Planted(source, "Entry", has_a_name=not local or len(path) > 1)
