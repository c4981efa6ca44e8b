"""A whole file of PTX: its variables, its functions and its kernels."""

import re
from typing import NamedTuple

from .instructions import to_c
from .scope import Scope
from .syntax import STATEMENT, Variable, read_instruction, read_variable, round_up

IGNORED = re.compile(r"//.*|^\s*\.(version|target|address_size|loc|file)\s.*", re.MULTILINE)
HEADER = re.compile(
    r"""\s* [.\w ]* \.(?P<sort>entry|func) \s* (?:\((?P<result>.*?)\))?
    \s* (?P<name>[\w$]+) \s* (?:\((?P<params>.*?)\))?
    (?P<limits>[^;{]*) (?P<ending>[;{])""",
    re.DOTALL | re.VERBOSE,
)
BRACE = re.compile("[{}]")


class Function(NamedTuple):
    is_kernel: bool
    params: list[Variable]  # its result first, if it has one
    limits: str
    body: str


class Module:
    def __init__(self, ptx: str) -> None:
        self.registers = {name: int(n) for name, n in re.findall(r"// registers (\S+) (\d+)", ptx)}
        self.names: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self.globals, self.shared_size = bytearray(), 0

        text, at = IGNORED.sub("", ptx), 0
        while found := HEADER.match(text, at) or STATEMENT.match(text, at):
            at = found.end()
            if found.re is STATEMENT:
                self.declare(found[1].rstrip(";"))
            elif found["ending"] == "{":
                at = end_of_body(text, at)
                self.define(found, text[found.end() : at])

    def declare(self, text: str) -> None:
        name, size, _, contents = read_variable(text)
        if ".extern" in text:  # it begins where each kernel's own shared memory ends
            self.names[name] = "DYNAMIC_SHARED"
        elif ".shared" in text:
            self.names[name] = str(self.shared_size)
            self.shared_size += round_up(size, 16)
        else:
            self.names[name] = f"((u64)B->globals + {len(self.globals)})"
            self.globals += contents.ljust(round_up(size, 16), b"\0")

    def define(self, header: re.Match[str], body: str) -> None:
        declared = f"{header['result'] or ''},{header['params'] or ''}".split(",")
        params = [read_variable(text) for text in declared if text.strip()]
        is_kernel = header["sort"] == "entry"
        self.functions[header["name"]] = Function(is_kernel, params, header["limits"], body)

    def translate(self, name: str) -> str:
        """C that exports the kernel `name`, as a `Kernel` called `kernel`."""
        code: dict[str, str] = {}
        scope = self.add_function(name, code)
        function = self.functions[name]
        threads = most_threads(self.registers.get(name, 8), function.limits)
        kernel = c_kernel(name, scope, threads, function.params)
        return "\n".join(['#include "instructions.h"', *code.values(), kernel])

    def add_function(self, name: str, code: dict[str, str]) -> Scope:
        """Put a function's C in `code`, after all that it calls."""
        is_kernel, params, _, text = self.functions[name]
        # A kernel's arguments lie side by side. A function is given the address of each.
        names = {
            param.name: f"((u64)B->params + {offset})" if is_kernel else f"((u64*)A)[{i}]"
            for i, (param, offset) in enumerate(zip(params, lay_out(params), strict=True))
        }
        scope = Scope(self.names | names, self.shared_size, is_kernel)
        body = c_body(text, scope).replace("DYNAMIC_SHARED", str(scope.shared_size))
        if scope.waits and not is_kernel:
            raise NotImplementedError(f"a barrier or shuffle in {name}, which was not inlined")

        code |= scope.helpers
        code[f"declare {name}"] = f"{c_header(name)};"
        for callee in sorted(scope.calls):
            if callee not in self.functions:  # such as the one that a failed assert calls
                code[callee] = f'{c_header(callee)} {{ B->fault("call to {callee}", 0); }}'
            elif f"declare {callee}" not in code:
                self.add_function(callee, code)
        code[name] = c_function(name, scope, body)
        return scope


def end_of_body(text: str, start: int) -> int:
    depth = 1
    for brace in BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    raise ValueError("a function of the PTX does not end")


def lay_out(params: list[Variable]) -> list[int]:
    offsets, end = [], 0
    for param in params:
        offsets.append(round_up(end, param.alignment))
        end = offsets[-1] + param.size
    return offsets


def most_threads(registers: int, limits: str) -> int:
    """A multiprocessor has four banks of 512 registers a lane, handed out in eights."""
    fit = 512 // round_up(registers, 8) * 4 * 32
    bound = re.search(r"\.maxntid (\d+)(, 1, 1)?\s", limits)
    return min(fit, int(bound[1])) if bound else fit


def c_body(text: str, scope: Scope) -> str:
    lines = []
    for found in STATEMENT.findall(text):
        statement = " ".join(found.rstrip(";").split())
        if statement == "{":
            scope.levels.append({})
        elif statement == "}":
            scope.levels.pop()
        elif statement.endswith(":"):
            scope.stretch += 1
            lines.append(f"{statement};")
        elif statement.startswith("."):
            scope.declare(statement)
        elif statement:
            try:
                lines.append(to_c(scope, read_instruction(statement)))
            except (KeyError, StopIteration, IndexError, ValueError) as error:
                raise NotImplementedError(f"the PTX instruction {statement!r}") from error
    return "\n".join(lines)


def c_header(name: str) -> str:
    return f"static int f_{name}(Thread* T, Block* B, void* A)"


def c_function(name: str, scope: Scope, body: str) -> str:
    kept = set(filter(scope.outlives_a_wait, scope.used()))
    frame = " ".join(scope.declarations[x] for x in scope.used() if x in kept)
    local = " ".join(scope.declarations[x] for x in scope.used() if x not in kept)
    resumes = " ".join(f"case {n}: goto resume_{n};" for n in range(1, scope.waits + 1))
    body = re.sub(r"\br\d+\b", lambda x: f"R->{x[0]}" if x[0] in kept else x[0], body)
    return f"""
struct frame_{name} {{ u8 never_empty; {frame} }};
{c_header(name)} {{
struct frame_{name}* R = A;
u64 ignored, carry; {local}
switch (T->resume) {{ {resumes} }}
{body}
return DONE;
}}"""


def c_kernel(name: str, scope: Scope, threads: int, params: list[Variable]) -> str:
    places = zip(lay_out(params), params, strict=True)
    table = ", ".join(f"{{{offset}, {param.size}}}" for offset, param in places)
    frame_size = f"sizeof(struct frame_{name})" if scope.waits else "0"
    return f"""
static const Param params[] = {{{table}}};
const Kernel kernel = {{
  "{name}", f_{name}, {frame_size}, {scope.shared_size}, {threads}, {len(params)}, params
}};"""
