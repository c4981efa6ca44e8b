"""PTX's types, declarations and instructions, read from text."""

import re
from typing import NamedTuple

TYPE = re.compile(r"[sub]\d+|b?f\d+(x2)?|pred")
STATEMENT = re.compile(r"\s*([{}]|[\w$]+:|[^;]*;)")
OPERAND = re.compile(r"\s*(\{.*?\}|\(.*?\)|[^,]+),?")
VARIABLE = re.compile(
    r"""\.(?P<kind>[subf]\d+) (?:\s+\.ptr [.\w\s]*? \.align\s+\d+)? \s+ (?P<name>[\w$%]+)
    (?:\[(?P<length>\d*)\])?
    (?:\s*=\s*\{?(?P<values>[^}]*))?""",
    re.VERBOSE,
)


def width(kind: str) -> int:
    """In bits."""
    if kind == "pred":
        return 8
    return 32 if kind.endswith("x2") else int(re.sub(r"\D", "", kind))


def is_float(kind: str) -> bool:
    return "f" in kind


def c_type(kind: str) -> str:
    """The C integer type that holds the bits."""
    return f"{'s' if kind[0] == 's' else 'u'}{width(kind)}"


def literal(text: str) -> str:
    """PTX writes a float as its bits, after 0f or 0d."""
    return re.sub("^0[fFdD]", "0x", text.strip()).rstrip("U")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Variable(NamedTuple):
    name: str
    size: int
    alignment: int
    contents: bytes


def read_variable(text: str) -> Variable:
    found = VARIABLE.search(text)
    if not found:
        raise NotImplementedError(f"the PTX declaration {text!r}")
    size = width(found["kind"]) // 8
    numbers = [int(literal(x), 0) for x in (found["values"] or "0").split(",")]
    contents = b"".join((x % 256**size).to_bytes(size, "little") for x in numbers)
    aligned = re.search(r"\.align (\d+)", text[: found.start()])
    alignment = int(aligned[1]) if aligned else size
    return Variable(found["name"], size * int(found["length"] or 1), alignment, contents)


class Instruction(NamedTuple):
    """In `@%p1 add.rn.f32 %f1, %f2, %f3` the guard is %p1, the op add, and the mods rn and f32."""

    guard: str | None
    op: str
    mods: list[str]
    operands: list[str]

    @property
    def kinds(self) -> list[str]:
        return [mod for mod in self.mods if TYPE.fullmatch(mod)]

    @property
    def kind(self) -> str:
        return self.kinds[-1]


def read_instruction(text: str) -> Instruction:
    guard = None
    if text.startswith("@"):
        guard, text = text[1:].split(" ", 1)
    opcode, operands = re.split(r"(?![\w.:])", text, maxsplit=1)
    op, *mods = opcode.replace("::cta", "").split(".")
    return Instruction(guard, op, mods, [x.strip() for x in OPERAND.findall(operands)])
