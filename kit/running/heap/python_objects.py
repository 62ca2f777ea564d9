"""Reads CPython's objects in the copy of a process: their classes, and the names under which they hold each other.

The copy may be damaged, so every count has a bound. Nothing here reads a value, or a key of anything but a namespace.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np

from .copy import WORD, Copy
from .libraries import Libraries

# --- Offsets that are the same in each release
TYPE, LENGTH, USED_OF_SET = 8, 16, 24
NAME, BASIC_SIZE, FLAGS, MEMBERS, BASE, OWN_DICT, DICT_OFFSET = 24, 32, 168, 240, 256, 264, 288  # in a type
KEYS, VALUES, DICT_OF_MODULE, STATE_OF_TEXT, MEMBER_SIZE = 32, 40, 16, 32, 40
# --- Flags of a type
INLINE_VALUES, MANAGED_DICT, IS_A_CLASS = 1 << 2, 1 << 4, 1 << 9
LIST, TUPLE, TEXT, DICT = (1 << bit for bit in (25, 26, 28, 29))

RELEASE = re.compile(r"python3\.(\d+)(?![\dt])|\.cpython-3(\d+)-")
CLASS_NAME = re.compile(r"[^\W\d][\w.<>\[\], -]*")
DEEPEST_BASE, MOST_MEMBERS, MOST_LOCALS, LONGEST_TEXT = 12, 64, 128, 256
FEW_BASES = 3
MOST_LISTS = 4  # of names, that are looked at for one name
FIRST_ENTRIES = 12  # of a namespace; its own names, such as __name__, stand among so many


class Layout(NamedTuple):
    """Offsets, from each release's headers."""

    minor: int
    shared_keys: int  # in a class
    code: int  # in a function
    names: int  # in a code object: of the globals and attributes that it uses,
    locals: int  # of its variables,
    own_name: int  # and its own
    frame: int  # from a frame's code to its first variable
    ascii: int  # where the letters of a text start, if all are ASCII
    unicode: int  # and if not
    items: int = 24  # in a tuple


LAYOUTS = {
    9: Layout(9, 864, 16, 64, 72, 112, 328, 48, 72),
    10: Layout(10, 872, 48, 64, 72, 112, 320, 48, 72),
    11: Layout(11, 872, 48, 32, 96, 120, 40, 48, 72),
    12: Layout(12, 880, 48, 32, 96, 120, 72, 40, 56),
    13: Layout(13, 880, 48, 32, 96, 120, 72, 40, 56),
    14: Layout(14, 880, 48, 32, 96, 120, 80, 40, 56, 32),
}


def layout_of(libraries: Libraries) -> Layout | None:
    for library in libraries:
        if release := RELEASE.search(library.name):
            return LAYOUTS.get(int(release[1] or release[2]))
    return None


class Module(NamedTuple):
    namespace: int
    name: str
    path: str


class Types:
    """What can be told in any release."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self.bare_name = functools.cache(self._bare_name)

    def _bare_name(self, kind: int) -> str:
        name = self.copy.c_text(self.copy.word(kind + NAME))
        return name if CLASS_NAME.fullmatch(name) else "object"

    def name(self, kind: int) -> str:
        return self.bare_name(kind)

    def type_of(self, thing: int) -> int:
        return self.copy.word(thing + TYPE)

    def flags_of(self, thing: int) -> int:
        return self.copy.word(self.type_of(thing) + FLAGS)

    def families(self, kinds: np.ndarray) -> list[str]:
        """For each type, the name of the first that it derives from, below `object`."""
        for _ in range(DEEPEST_BASE):
            bases = self.copy.words(kinds + BASE)
            kinds = np.where(self.copy.words(bases + BASE) == 0, kinds, bases)
        return [self.bare_name(kind) for kind in kinds.tolist()]

    def are_among(self, kinds: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """For each type, whether it or a base has one of these names. They are told by their first eight letters."""
        starts = [int.from_bytes(name.encode()[:WORD], "little") for name in names]
        found = np.zeros(len(kinds), bool)
        for _ in range(FEW_BASES):
            found |= np.isin(self.copy.words(self.copy.words(kinds + NAME) & -WORD), starts)
            kinds = self.copy.words(kinds + BASE)
        return found

    def length(self, thing: int) -> int | None:
        name = self.bare_name(self.type_of(thing))
        if self.flags_of(thing) & (LIST | TUPLE | DICT) or name == "collections.deque":
            return self.copy.word(thing + LENGTH)
        return self.copy.word(thing + USED_OF_SET) if name in ("set", "frozenset") else None


class Objects(Types):
    """What takes the layout of a release."""

    def __init__(self, copy: Copy, layout: Layout) -> None:
        super().__init__(copy)
        self.layout = layout

    def name(self, kind: int) -> str:
        name = self.bare_name(kind)
        if "." in name or not self.copy.word(kind + FLAGS) & IS_A_CLASS:
            return name
        (module,) = self.own_texts(np.array([self.copy.word(kind + OWN_DICT)]), "__module__")
        return name if module in ("", "__main__", "builtins") else f"{module}.{name}"

    # --- Text

    def texts(self, addresses: np.ndarray) -> list[str]:
        """Each is empty unless it is a short str."""
        rows = self.copy.words(addresses.reshape(-1, 1) + np.arange(0, self.layout.unicode + LONGEST_TEXT, WORD))
        are_text = self.copy.words(rows[:, TYPE // WORD] + FLAGS) & TEXT
        return [self._decoded(row) if is_text else "" for row, is_text in zip(rows, are_text, strict=True)]

    def _decoded(self, row: np.ndarray) -> str:
        state = int(row[STATE_OF_TEXT // WORD])
        width, is_compact, is_ascii = state >> 2 & 7, state & 32, state & 64
        start, size = self.layout.ascii if is_ascii else self.layout.unicode, int(row[LENGTH // WORD]) * width
        encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}.get(width)
        if not (is_compact and encoding and 0 <= size <= LONGEST_TEXT):
            return ""
        return row.tobytes()[start : start + size].decode(encoding, "replace")

    def text(self, address: int) -> str:
        return self.texts(np.array([address % 2**62]))[0]

    # --- Namespaces

    def _key_places(self, tables: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Where the keys of these entries lie, in each table of keys. 0 beyond its last."""
        header = self.copy.words(tables.reshape(-1, 1) + np.array([8, 24, 32]))
        if self.layout.minor < 11:
            slots, count = header[:, :1], header[:, 2:]
            first, width = 48 + slots * np.select([slots <= 0xFF, slots <= 0xFFFF], [1, 2], 4), 24
        else:
            has_hashes, count = header[:, :1] >> 16 & 0xFF == 0, header[:, 1:2]
            first, width = 32 + (1 << (header[:, :1] >> 8 & 0x1F)) + WORD * has_hashes, 16 + WORD * has_hashes
        return np.where((numbers >= 0) & (numbers < count), tables.reshape(-1, 1) + first + numbers * width, 0)

    def own_texts(self, namespaces: np.ndarray, name: str) -> list[str]:
        """What each has under a name such as __name__, if that is text."""
        places = self._key_places(self.copy.words(namespaces % 2**62 + KEYS), np.arange(FIRST_ENTRIES))
        keys = self.copy.words(places)
        alike = np.unique(keys[self.copy.words(keys + LENGTH) == len(name)])
        is_wanted = np.isin(keys, alike[np.array(self.texts(alike), object) == name])
        return self.texts(self.copy.words((places * is_wanted).max(axis=1, initial=0) + WORD))

    def modules(self, modules: np.ndarray) -> list[Module]:
        namespaces = self.copy.words(modules + DICT_OF_MODULE)
        found = namespaces.tolist(), self.own_texts(namespaces, "__name__"), self.own_texts(namespaces, "__file__")
        return list(map(Module, *found))

    def _shared_key(self, table: int, values: int, place: int) -> str:
        """From Python 3.13, a word of counts comes before the values."""
        number = (place - values) // WORD - (self.layout.minor >= 13)
        return self.text(self.copy.word(int(self._key_places(np.array([table % 2**62]), np.array([number]))[0, 0])))

    def key_in(self, namespace: int, place: int) -> str:
        """Of the value at that place."""
        if values := self.copy.word(namespace + VALUES):
            return self._shared_key(self.copy.word(namespace + KEYS), values % 2**62, place)
        return self.text(self.copy.word(place - WORD))

    def attribute(self, thing: int, place: int, is_in_itself: bool) -> str:
        """The name under which it has the value at that place. `__dict__` stands for its own namespace."""
        kind, flags, offset = self.type_of(thing), self.flags_of(thing), place - thing
        if is_in_itself and (offset == self.copy.word(kind + DICT_OFFSET) or (offset == -24 and flags & MANAGED_DICT)):
            return "__dict__"
        if is_in_itself and (member := self._member(kind, offset)):
            return member
        values = 0
        if self.layout.minor >= 13 and flags & INLINE_VALUES and is_in_itself:
            values = thing + self.copy.word(kind + BASIC_SIZE)
        elif self.layout.minor == 12 and flags & MANAGED_DICT and not is_in_itself:
            values = self.copy.word(thing - 24) + 1
        elif self.layout.minor == 11 and flags & MANAGED_DICT and not is_in_itself:
            values = self.copy.word(thing - 32)
        return self._shared_key(self.copy.word(kind + self.layout.shared_keys), values % 2**62, place) if values else ""

    def _member(self, kind: int, offset: int) -> str:
        """A slot, or a field of a type in C."""
        for _ in range(DEEPEST_BASE):
            members = self.copy.read(self.copy.word(kind + MEMBERS), MOST_MEMBERS * MEMBER_SIZE)
            for name, _, its_offset, _, _ in np.frombuffer(members, "i8").reshape(MOST_MEMBERS, -1).tolist():
                if not name:
                    break
                if its_offset == offset:
                    return self.copy.c_text(name)
            kind = self.copy.word(kind + BASE)
        return ""

    # --- Code

    def _item(self, items: int, number: int) -> str:
        length = self.copy.word(items + LENGTH)
        return self.text(self.copy.word(items + self.layout.items + number * WORD)) if 0 <= number < length else ""

    def free_variable(self, function: int, closure: int, place: int) -> str:
        code, number = self.copy.word(function + self.layout.code), (place - closure - self.layout.items) // WORD
        if self.layout.minor < 11:
            return self._item(self.copy.word(code + self.layout.locals + WORD), number)
        names = self.copy.word(code + self.layout.locals)  # the free ones come last
        return self._item(names, self.copy.word(names + LENGTH) - self.copy.word(closure + LENGTH) + number)

    def local_variable(self, place: int, code_type: int) -> str | None:
        """As `main.<locals>.kept`. It is empty for a frame's other words, and None if that place lies in no frame."""
        codes = self.copy.words(place - self.layout.frame - WORD * np.arange(MOST_LOCALS)) & ~3
        for number in np.flatnonzero(self.copy.words(codes + TYPE) == code_type)[:1].tolist():
            code = int(codes[number])
            name = self._item(self.copy.word(code + self.layout.locals), number)
            return name and f"{self.text(self.copy.word(code + self.layout.own_name))}.<locals>.{name}"
        return None

    def used_by(self, codes: np.ndarray, names: set[str]) -> set[str]:
        """Those of the names that any of this code has for a global or an attribute."""
        lists = self.copy.words(codes + self.layout.names)
        counts = self.copy.words(lists + LENGTH).clip(0, 4096)
        numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        items = self.copy.words(np.repeat(lists, counts) + self.layout.items + WORD * numbers)
        used = np.unique(items)
        used = used[np.isin(self.copy.words(used + LENGTH), [len(name) for name in names])]
        starts = self.copy.words(used + self.layout.ascii) & 0xFF
        used = used[np.isin(starts, [ord(name[0]) for name in names]) | (not "".join(names).isascii())]
        found = set()
        for address, text in zip(used.tolist(), self.texts(used), strict=True):
            # Past the end of a damaged list of names may lie any text of the user's, but not only texts.
            places = np.flatnonzero(items == address)[:MOST_LISTS] if text in names else ()
            if any(self._are_all_texts(items[place - numbers[place] : place + 1]) for place in places):
                found.add(text)
        return found

    def _are_all_texts(self, things: np.ndarray) -> bool:
        return bool((self.copy.words(self.copy.words(things + TYPE) + FLAGS) & TEXT).all())
