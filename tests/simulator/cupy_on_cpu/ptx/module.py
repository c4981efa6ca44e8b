"""A whole file of PTX: its variables, its functions and its kernels."""

import re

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


def translate(ptx: str) -> str:
    """C that exports a `Kernel` named `kernel_NAME` for each entry of the PTX."""
    registers = {name: int(n) for name, n in re.findall(r"// registers (\S+) (\d+)", ptx)}
    module = Module(IGNORED.sub("", ptx), registers)
    module.read()
    statics = ",".join(map(str, module.statics))
    start = f"static _Alignas(16) unsigned char statics[] = {{{statics}}};"
    return "\n".join([start, '#include "instructions.h"', *module.code, ""])


class Module:
    def __init__(self, text: str, registers: dict[str, int]) -> None:
        self.text, self.at, self.registers = text, 0, registers
        self.names: dict[str, str] = {}
        self.functions: set[str] = set()
        self.statics, self.shared_size = bytearray(16), 0
        self.code: list[str] = []

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        self.at = found.end() if found else self.at
        return found

    def read(self) -> None:
        while found := self.take(HEADER) or self.take(STATEMENT):
            if found.re is STATEMENT:
                self.declare(found[1].rstrip(";"))
            elif ".extern" not in found[0]:
                self.functions.add(found["name"])
                self.code.append(f"static int f_{found['name']}(Thread*, Block*, void*);")
                if found["ending"] == "{":
                    self.define(found)

    def declare(self, text: str) -> None:
        name, size, _, contents = read_variable(text)
        if ".extern" in text:  # it begins where each kernel's own shared memory ends
            self.names[name] = "DYNAMIC_SHARED"
        elif ".shared" in text:
            self.names[name] = str(self.shared_size)
            self.shared_size += round_up(size, 16)
        else:
            self.names[name] = f"((u64)statics + {len(self.statics)})"
            self.statics += contents.ljust(round_up(size, 16), b"\0")

    def define(self, header: re.Match[str]) -> None:
        name, is_kernel = header["name"], header["sort"] == "entry"
        declared = f"{header['result'] or ''},{header['params'] or ''}".split(",")
        params = [read_variable(text) for text in declared if text.strip()]
        offsets = lay_out(params)
        # A kernel's arguments lie side by side. A function is given the address of each.
        names = {
            param.name: f"((u64)B->params + {offsets[i]})" if is_kernel else f"((u64*)A)[{i}]"
            for i, param in enumerate(params)
        }
        scope = Scope(self.names | names, self.functions, self.shared_size, is_kernel)
        body = self.read_body(scope).replace("DYNAMIC_SHARED", str(scope.shared_size))
        if scope.waits and not is_kernel:
            raise NotImplementedError(f"a barrier or shuffle in {name}, which was not inlined")
        self.code.append(c_function(name, scope, body))
        if is_kernel:
            threads = most_threads(self.registers.get(name, 8), header["limits"])
            self.code.append(c_kernel(name, scope, threads, params))

    def read_body(self, scope: Scope) -> str:
        lines = []
        while scope.levels and (found := self.take(STATEMENT)):
            statement = " ".join(found[1].rstrip(";").split())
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


def c_function(name: str, scope: Scope, body: str) -> str:
    kept = set(filter(scope.outlives_a_wait, scope.used()))
    frame = " ".join(scope.declarations[x] for x in scope.used() if x in kept)
    local = " ".join(scope.declarations[x] for x in scope.used() if x not in kept)
    resumes = " ".join(f"case {n}: goto resume_{n};" for n in range(1, scope.waits + 1))
    body = re.sub(r"\br\d+\b", lambda x: f"R->{x[0]}" if x[0] in kept else x[0], body)
    return f"""
struct frame_{name} {{ u8 never_empty; {frame} }};
static int f_{name}(Thread* T, Block* B, void* A) {{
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
static const Param params_{name}[] = {{{table}}};
const Kernel kernel_{name} = {{
  "{name}", f_{name}, {frame_size}, {scope.shared_size}, {threads}, {len(params)}, params_{name}
}};"""
