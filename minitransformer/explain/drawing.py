"""Drawing a graph: as text, and through Graphviz."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import nn
from ..autograd.graph import Node, newest_first
from ..autograd.tensor import Tensor
from ..autograd.trees import is_branch, leaves_of
from ..data.text import printable
from ..support.errors import InputError, require
from .modules import watching
from .tracing import is_whole, labels_for, root_of, size_of, visits_of

COLOURS = {"leaf": "#dbeafe", "op": "#f3f4f6", "module": "#fef3c7"}
STYLE = 'node [shape=box style="rounded,filled" fontname=Helvetica]'


@dataclass(eq=False)
class Box:
    label: str
    kind: str  # a key of COLOURS
    op: str
    shape: tuple[int, ...] = ()
    grad: float | None = None
    inputs: list["Box"] = field(default_factory=list)

    @property
    def formula(self) -> str:
        call = f" = {self.op}({', '.join(x.label for x in self.inputs)})"
        return printable(self.label + ("" if self.kind == "leaf" else call))

    @property
    def details(self) -> str:
        name = "|grad|" if self.shape else "grad"
        return str(self.shape) + ("" if self.grad is None else f"  {name} {self.grad or 0:.3g}")


@dataclass(repr=False)
class Drawing:
    """Print it for text, `save` it for a picture, or leave it last in a Jupyter cell."""

    boxes: list[Box]  # in forward order

    def __repr__(self) -> str:
        width = max(len(box.formula) for box in self.boxes)
        return "\n".join(f"{box.formula:{width}}  {box.details}" for box in self.boxes)

    def dot(self) -> str:
        """The graph in Graphviz's language."""
        numbers = {box: i for i, box in enumerate(self.boxes)}
        lines = ["digraph { ranksep=0.3; " + STYLE]
        for box, i in numbers.items():
            named = box.kind == "op" and box.label.rstrip("0123456789") != box.op
            title = f"{box.label} = {box.op}" if named else box.label
            label = "\\n".join(map(quoted, [title, box.details]))
            lines.append(f'{i} [label="{label}" fillcolor="{COLOURS[box.kind]}" fontsize=11]')
            lines += [f"{numbers[source]} -> {i}" for source in box.inputs]
        return "\n".join([*lines, "}"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg or a .png."""
        kind = Path(path).suffix.lower()
        if kind not in (".svg", ".png"):
            raise InputError(f"{path} must end in .svg or .png")
        Path(path).write_bytes(self._render(kind[1:]))

    def _render(self, kind: str) -> bytes:
        graphviz = require("graphviz", "plot")
        try:
            return bytes(graphviz.Source(self.dot()).pipe(format=kind))
        except graphviz.ExecutableNotFound as error:
            raise InputError("pictures of graphs need the dot program: see graphviz.org") from error

    def _repr_svg_(self) -> str | None:
        try:
            return self._render("svg").decode()
        except InputError:
            return None  # Jupyter then shows the text


def quoted(text: str) -> str:
    """Graphviz would read backslashes, quotes and HTML entities in a label as its own."""
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def gradient_sizes(tensor: Tensor, nodes: list[Node]) -> dict[Node, float]:
    """Every node's, until backward has run. After that, only those in `.grad` are left."""
    if is_whole(nodes):
        return {node: visit.size for node, visit in visits_of(tensor).items()}
    return {node: size_of(node.grad) for node in nodes if node.grad is not None}


def graph(tensor: Tensor, names: dict[str, Tensor] | None = None) -> Drawing:
    """The ops behind a Tensor, with shapes and the gradients of its sum. It changes nothing."""
    return draw(tensor, names or {}, [])


def model_graph(model: nn.Module, *inputs: Any, depth: int = 2, loss: Any = None) -> Drawing:
    """Run a model and draw it, with each module at `depth` folded into one box.

    Gradients are those of `loss(output)`, if that is given, or else of the output's sum.
    """
    with watching(model) as calls:
        out = model(*inputs)
    out = loss(out) if loss else out
    if is_branch(out):  # several outputs: those with a graph are summed
        out = sum(x.sum() for x in leaves_of(out) if getattr(x, "requires_grad", False))
    # A module that is shallower than `depth` folds too, if it holds no other.
    within = [c for c in calls if c.path and c.depth <= depth]
    folded = [c for c in within if c.depth == depth or len(c.module.modules()) == 1]
    return draw(out, dict(model.named_parameters()), folded)


def draw(tensor: Tensor, names: dict[str, Tensor], folded: list[Any]) -> Drawing:
    """A box for each node, but one for each call in `folded`, which hides its named weights."""
    nodes = newest_first(root_of(tensor))
    sizes, named = gradient_sizes(tensor, nodes), {x.node for x in names.values()}
    owners = owners_of(nodes, folded)
    labels = labels_for([node for node in nodes if not owners[node]], names)

    boxes: dict[Node, Box] = {}
    by_call: dict[int, Box] = {}
    for node in reversed(nodes):
        if call := owners[node]:
            new = Box(call.path, "module", type(call.module).__name__)
            box = by_call.setdefault(call.first, new)
        else:
            box = Box(labels[node], "op" if node.parents else "leaf", node.name)
        box.shape, box.grad = node.shape, sizes.get(node)  # a module's last node is its output
        boxes[node] = box
        for parent in filter(None, node.parents):
            if not call or (parent not in named and boxes[parent] not in (box, *box.inputs)):
                box.inputs.append(boxes[parent])
    used = {source for box in boxes.values() for source in box.inputs} | {boxes[nodes[0]]}
    return Drawing([box for box in dict.fromkeys(boxes.values()) if box in used])


def owners_of(nodes: list[Node], folded: list[Any]) -> dict[Node, Any]:
    """For each node, the outermost call in which it was made, or None. Calls are in order."""
    owners, calls = {}, iter(folded)
    call = next(calls, None)
    for node in reversed(nodes):
        while call and call.last < node.number:
            call = next(calls, None)
        owners[node] = call if call and call.first < node.number else None
    return owners
