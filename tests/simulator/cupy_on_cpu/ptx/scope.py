"""The names in one function, and the C that each stands for."""

import re
from collections import defaultdict

from .syntax import c_type, literal, read_variable, round_up

SPECIAL = {"%laneid": "T->laneid", "WARP_SZ": "32", "_": "ignored"}
for i, axis in enumerate("xyz"):
    SPECIAL[f"%tid.{axis}"] = f"T->tid[{i}]"
    SPECIAL |= {f"%{name}.{axis}": f"B->{name}[{i}]" for name in ("ntid", "ctaid", "nctaid")}


class Scope:
    """Labels and waits cut a function into stretches. A register that is used in only one of
    them can be a local variable; the others must be kept while the thread waits.
    """

    def __init__(self, names: dict[str, str], shared_size: int, is_kernel: bool) -> None:
        self.levels = [SPECIAL | names]  # one for each open brace
        self.shared_size, self.is_kernel = shared_size, is_kernel
        self.calls: set[str] = set()
        self.helpers: dict[str, str] = {}  # C functions, by name
        self.declarations: dict[str, str] = {}
        self.stretches: dict[str, set[int]] = defaultdict(set)
        self.arrays: set[str] = set()
        self.stretch = self.waits = 0

    def declare(self, text: str) -> None:
        if registers := re.match(r"\.reg\s*\.(\w+)\s*(.*)", text):
            for part in registers[2].split(","):
                name, _, count = part.strip(" >").partition("<")  # %r<3> is %r0, %r1 and %r2
                for one in [f"{name}{i}" for i in range(int(count))] if count else [name]:
                    self.levels[-1][one] = self.new_variable(c_type(registers[1]))
        elif text.startswith(".shared"):
            shared = read_variable(text)
            self.levels[-1][shared.name] = str(self.shared_size)
            self.shared_size += round_up(shared.size, 16)
        elif not text.startswith(".pragma"):
            local = read_variable(text)
            array = self.new_variable("u128", f"[{local.size // 16 + 1}]")
            self.levels[-1][local.name] = f"(u64){array}"
            self.arrays.add(array)

    def new_variable(self, of_type: str, length: str = "") -> str:
        name = f"r{len(self.declarations)}"
        self.declarations[name] = f"{of_type} {name}{length};"
        return name

    def bits(self, operand: str) -> str:
        """C for a register, a number, or an address such as [%rd1+4]."""
        if operand.startswith("!"):
            return f"(!{self.bits(operand[1:])})"
        if re.match(r"-?\d", operand):
            return f"({literal(operand)}ull)"
        name, _, offset = operand.strip("[]").partition("+")
        found = next(level[name] for level in reversed(self.levels) if name in level)
        self.stretches[found].add(self.stretch)
        return f"({found} + {offset})" if offset else found

    def each(self, *operands: str) -> list[str]:
        """The same, for operands that may be lists such as {%r1, %r2} or %r1|%p1."""
        parts = (part.strip() for x in operands for part in re.split("[,|]", x.strip("{}()")))
        return [self.bits(part) for part in parts if part]

    def new_wait(self) -> int:
        self.stretch += 1
        self.waits += 1
        return self.waits

    def used(self) -> list[str]:
        return [name for name in self.declarations if name in self.stretches or name in self.arrays]

    def outlives_a_wait(self, name: str) -> bool:
        return self.waits > 0 and (name in self.arrays or len(self.stretches[name]) > 1)
