"""C expressions for PTX's arithmetic. Each takes the bits of operands, and gives a result's."""

from .syntax import c_type, is_float, width

# {0}, {1}, ... are the operands, {n} is the width in bits, and {wide} the type twice as wide.
INTEGER = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "MIN({0}, {1})",
    "max": "MAX({0}, {1})",
    "mul.lo": "{0} * {1}",
    "mul.wide": "({wide}){0} * {1}",
    "mul.hi": "({wide}){0} * {1} >> {n}",
    "mad.lo": "{0} * {1} + {2}",
    "mad.wide": "({wide}){0} * {1} + {2}",
    "mad.hi": "(({wide}){0} * {1} >> {n}) + {2}",
    # The CPU would trap on dividing by 0, or the most negative number by -1. A GPU does not.
    "div": "!{1} ? -1 : {1} < 0 && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "!{1} ? -1 : {1} < 0 && {1} == -1 ? 0 : {0} % {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shl": "(u32){1} < {n} ? {0} << {1} : 0",
    "shr": "(u32){1} < {n} ? {0} >> {1} : -({0} < 0)",
    "shf.l.wrap": "((u64){1} << 32 | {0}) << ({2} & 31) >> 32",
    "shf.r.wrap": "((u64){1} << 32 | {0}) >> ({2} & 31)",
    "popc": "__builtin_popcountll({0})",
    "clz": "{0} ? __builtin_clzll({0}) - 64 + {n} : {n}",
    "bfe": "{2} ? ({wide})((u{twice})({0} >> {1}) << ({twice} - {2})) >> ({twice} - {2}) : 0",
    "bfi": "{1} ^ (({0} << {2} ^ {1}) & (((u128)1 << {3}) - 1) << {2})",
    "prmt": "permute((u64){1} << 32 | {0}, {2})",
    # These are only atomic, and {0} is what was in memory.
    "exch": "{1}",
    "cas": "{0} == {1} ? {2} : {0}",
}
INTEGER_MODS = ("lo", "hi", "wide", "l", "r", "wrap", "sat")
# {f} is the suffix of C's functions for float32.
FLOAT = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "rcp": "1 / {0}",
    "min": "{0} < {1} || {1} != {1} ? {0} : {1}",
    "max": "{0} > {1} || {1} != {1} ? {0} : {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "abs": "__builtin_fabs{f}({0})",
    "sqrt": "__builtin_sqrt{f}({0})",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "ex2": "__builtin_exp2{f}({0})",
    "lg2": "__builtin_log2{f}({0})",
    "sin": "__builtin_sin{f}({0})",
    "cos": "__builtin_cos{f}({0})",
    "tanh": "__builtin_tanh{f}({0})",
    "copysign": "__builtin_copysign{f}({1}, {0})",
}
COMPARE = {
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
    # These hold when either side is NaN.
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "nan": "{0} != {0} || {1} != {1}",
    "num": "{0} == {0} && {1} == {1}",
}
DIRECTED = {"rz", "rm", "rp"}
TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def flush_suffix(kind: str, mods: list[str]) -> str:
    return "_ftz" if "ftz" in mods and kind == "f32" else ""


def from_bits(bits: str, kind: str, mods: list[str]) -> str:
    if is_float(kind):
        return f"from_{kind}{flush_suffix(kind, mods)}({bits})"
    return f"(({c_type(kind)}){bits})"


def to_bits(number: str, kind: str, mods: list[str]) -> str:
    if kind == "pred":
        return f"(u8)({number}) & 1"
    if not is_float(kind):
        return f"({c_type(kind)})({number})"
    for mode in DIRECTED.intersection(mods):
        number = f"directed_{kind}({number}, '{mode[1]}')"
    if "sat" in mods:
        number = f"({number}) > 0 ? MIN({number}, 1) : 0"
    return f"to_{kind}{flush_suffix(kind, mods)}({number})"


def calculate(op: str, mods: list[str], kind: str, args: list[str]) -> str:
    if kind.endswith("x2"):  # two 16-bit floats in one register
        low = calculate(op, mods, kind[:-2], args)
        high = calculate(op, mods, kind[:-2], [f"({x} >> 16)" for x in args])
        return f"{low} | (u32){high} << 16"
    return (on_floats if is_float(kind) else on_integers)(op, mods, kind, args)


def on_floats(op: str, mods: list[str], kind: str, args: list[str]) -> str:
    template, values = FLOAT[op], [from_bits(x, kind, mods) for x in args]
    if DIRECTED.intersection(mods):  # work in a wider type, and let `to_bits` round
        template = "{0} * {1} + {2}" if op == "fma" else template
        values[0] = f"({'__float128' if kind == 'f64' else 'double'}){values[0]}"
    if "NaN" in mods:
        template = "{0} != {0} || {1} != {1} ? {0} + {1} : " + template
    return to_bits(template.format(*values, f="f" if kind == "f32" else ""), kind, mods)


def on_integers(op: str, mods: list[str], kind: str, args: list[str]) -> str:
    template = INTEGER[".".join([op, *(mod for mod in mods if mod in INTEGER_MODS)])]
    n = width(kind)
    wide = f"{c_type(kind)[0]}{2 * n}"
    result = wide if "wide" in mods else kind
    values = [from_bits(x, kind if i < 2 else result, []) for i, x in enumerate(args)]
    return to_bits(template.format(*values, n=n, twice=2 * n, wide=wide), result, [])


def compare(mods: list[str], kind: str, args: list[str]) -> str:
    return COMPARE[mods[0]].format(*(from_bits(x, kind, mods) for x in args))


def convert(mods: list[str], to: str, source: str, args: list[str]) -> str:
    if to.endswith("x2"):
        high, low = (convert(mods, to[:-2], source, [x]) for x in args)
        return f"(u32){high} << 16 | {low}"
    number = from_bits(args[0], source, mods)
    for mode in TO_WHOLE.keys() & mods:
        number = f"__builtin_{TO_WHOLE[mode]}{'' if source == 'f64' else 'f'}({number})"
    if not is_float(to) and (is_float(source) or "sat" in mods):
        number = clamp(number, to, source)
    return to_bits(number, to, mods)


def clamp(x: str, to: str, source: str) -> str:
    """A GPU clamps a number that its integer type cannot hold. In C that would be undefined."""
    n, signed = width(to), to[0] == "s"
    low = f"(s64)(-1ull << {n - 1})" if signed else "0"
    high = f"{2 ** (n - signed) - 1}ull"
    for_nan = f"1ull << {n - 1}" if n == 64 or source == "f64" else "0"
    in_range = f"{x} <= {low} ? {low} : {x} >= (double){high} ? {high} : ({to}){x}"
    return f"{x} != {x} ? {for_nan} : {in_range}"
