"""C statements for each kind of PTX instruction."""

from .arithmetic import INTEGER, calculate, compare, convert, from_bits, to_bits
from .scope import Scope
from .syntax import Instruction, c_type, is_float, width

SPACES = ("global", "shared", "local", "param", "const")
VOTES = {"ballot": "{}", "any": "{} != 0", "all": "{} == (T->mask & B->present)"}
LOGIC = {"and": "&", "or": "|", "xor": "^"}


def to_c(scope: Scope, it: Instruction) -> str:
    guard = f"if ({scope.bits(it.guard)}) " if it.guard else ""
    return f"{guard}{{ {unguarded(scope, it)} }}"


def unguarded(scope: Scope, it: Instruction) -> str:
    match it.op:
        case "bra":
            return f"goto {it.operands[0]};"
        case "ret" | "exit":
            return "return DONE;"
        case "trap":
            return 'B->fault("trap", 0);'
        case "membar" | "fence":  # one thread runs at a time, so every write is seen at once
            return ""
        case "call":
            return call(scope, it)
        case "ld" | "st":
            return load_or_store(scope, it)
        case "atom" | "red":
            return atomic(scope, it)
        case "bar" | "barrier":
            return barrier(scope, it)
        case "shfl" | "vote" | "redux":
            return across_warp(scope, it)
    outs, args = scope.each(it.operands[0]), scope.each(*it.operands[1:])
    if len(outs) == 1 and ("ftz" in it.mods or it.op in ("div", "rem")):
        return through_helper(scope, it, outs[0], args)
    return on_registers(it, outs, args)


def call(scope: Scope, it: Instruction) -> str:
    name = next(x for x in it.operands if not x.startswith("("))
    args = scope.each(*(x for x in it.operands if x.startswith("(")))
    scope.calls.add(name)
    addresses = ", ".join(f"(void*){x}" for x in args)
    return f"f_{name}(T, B, (void*[]){{{addresses}}});"


# Memory


def pointer(scope: Scope, it: Instruction, place: str, count: int) -> str:
    """Declares `p`, which points to `count` elements whose address has been checked."""
    space = next((mod for mod in it.mods if mod in SPACES), "generic")
    address = scope.bits(place)
    is_indexed_param = space == "param" and scope.is_kernel and place.startswith("[%")
    if space in ("global", "shared", "generic") or is_indexed_param:
        address = f"at_{space}(B, {address}, {width(it.kind) // 8 * count})"
    return f"{c_type(it.kind)}* p = (void*)(u64){address};"


def load_or_store(scope: Scope, it: Instruction) -> str:
    if it.op == "ld":
        registers, place = scope.each(it.operands[0]), it.operands[1]
        moves = [f"{x} = p[{i}];" for i, x in enumerate(registers)]
    else:
        place, registers = it.operands[0], scope.each(it.operands[1])
        moves = [f"p[{i}] = {x};" for i, x in enumerate(registers)]
    return " ".join([pointer(scope, it, place, len(registers)), *moves])


def atomic(scope: Scope, it: Instruction) -> str:
    """`red` is an `atom` that does not return what was there."""
    out, place, *args = it.operands if it.op == "atom" else ["_", *it.operands]
    change = next(mod for mod in it.mods if mod in INTEGER)
    new = calculate(change, ["ftz"], it.kind, ["was", *scope.each(*args)])
    return f"{pointer(scope, it, place, 1)} u64 was = *p; *p = {new}; {scope.bits(out)} = was;"


# Threads that work together. Operands are named on the side of the wait where they are used.


def meeting(scope: Scope, lanes: str, offered: str = "") -> str:
    offer = f"T->offer = {scope.bits(offered)};" if offered else ""
    return f"{offer} MEET({scope.new_wait()}, {lanes})"


def barrier(scope: Scope, it: Instruction) -> str:
    if "warp" in it.mods:
        return meeting(scope, scope.bits(it.operands[0]))
    if "sync" not in it.mods or it.operands != ["0"]:
        raise ValueError("only __syncthreads and __syncwarp are modelled")
    return f"WAIT({scope.new_wait()}, AT_BARRIER)"


def across_warp(scope: Scope, it: Instruction) -> str:
    mode = it.mods[1]
    meet = meeting(scope, scope.bits(it.operands[-1]), it.operands[1])
    out, in_range, *_ = scope.each(it.operands[0], "_")
    if it.op == "vote":
        return f"{meet} {out} = {VOTES[mode].format('ballot(B, T->mask)')};"
    if it.op == "redux":
        step = calculate(mode, [], it.kind, [out, "OFFERED(i)"])
        is_other = "(T->mask & B->present) >> i & 1 && i != T->laneid"
        loop = f"for (int i = 0; i < 32; i++) if ({is_other}) {out} = {step};"
        return f"{meet} {out} = OFFERED(T->laneid); {loop}"
    b, c = scope.each(*it.operands[2:4])
    lane = f"shuffle_lane('{mode[0]}', T->laneid, {b}, {c}, &ok)"
    return f"{meet} u8 ok; {out} = OFFERED({lane}); {in_range} = ok;"


# From registers to registers


def through_helper(scope: Scope, it: Instruction, out: str, args: list[str]) -> str:
    """An instruction with branches becomes a function, so that gcc compiles it only once."""
    name, params = "_".join([it.op, *it.mods]), [f"x{i}" for i in range(len(args))]
    header = f"CALLED u64 {name}({', '.join(f'u64 {x}' for x in params)})"
    scope.helpers[name] = f"{header} {{ u64 y; {on_registers(it, ['y'], params)} return y; }}"
    return f"{out} = {name}({', '.join(args)});"


def on_registers(it: Instruction, outs: list[str], args: list[str]) -> str:
    match it.op:
        case "mov":
            return move(it.kind, outs, args)
        case "setp" | "set":
            return comparison(it, outs, args)
        case _ if "cc" in it.mods or it.op in ("addc", "subc", "madc"):
            return with_carry(it, outs[0], args)
        case "cvta":  # only a shared address differs from its generic one
            sign = "-" if "to" in it.mods else "+"
            result = f"{args[0]} {sign} (u64)B->shared" if "shared" in it.mods else args[0]
        case "cvt":
            result = convert(it.mods, it.kinds[0], it.kind, args)
        case "selp":
            result = f"{args[2]} ? {args[0]} : {args[1]}"
        case _:
            result = calculate(it.op, it.mods, it.kind, args)
    return f"{outs[0]} = {result};"


def move(kind: str, outs: list[str], args: list[str]) -> str:
    """A move may also split one register into several, or join several into one."""
    n = width(kind) // max(len(outs), len(args))
    if len(outs) > 1:
        return " ".join(f"{x} = {args[0]} >> {n * i};" for i, x in enumerate(outs))
    joined = " | ".join(f"(u64)(u{n}){x} << {n * i}" for i, x in enumerate(args))
    return f"{outs[0]} = {to_bits(joined, kind, []) if kind == 'pred' else joined};"


def comparison(it: Instruction, outs: list[str], args: list[str]) -> str:
    """A second output gets the opposite answer. A third operand is combined with each."""
    also = f" {LOGIC[it.mods[1]]} {args[2]}" if args[2:] else ""
    true = "1"
    if it.op == "set":
        true = f"to_{it.kinds[0]}(1)" if is_float(it.kinds[0]) else "-1"
    answers = zip(outs, ("yes", "!yes"), strict=False)
    moves = " ".join(f"{out} = {answer}{also} ? {true} : 0;" for out, answer in answers)
    return f"u8 yes = {compare(it.mods, it.kind, args[:2])}; {moves}"


def with_carry(it: Instruction, out: str, args: list[str]) -> str:
    n = width(it.kind)
    if it.op.startswith("mad"):
        args = [calculate("mul", it.mods, it.kind, args[:2]), args[2]]
    terms = [f"(u128){from_bits(x, f'u{n}', [])}" for x in args]
    if it.op.endswith("c"):
        terms.append("carry")
    total = (" - " if it.op.startswith("sub") else " + ").join(terms)
    keep = f"carry = sum >> {n} & 1;" if "cc" in it.mods else ""
    return f"u128 sum = {total}; {out} = sum; {keep}"
