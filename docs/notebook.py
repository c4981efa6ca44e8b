"""Running the teaching notebook without Jupyter, and keeping what each cell shows."""

import ast
import base64
import io
import json
import linecache
from pathlib import Path
from typing import Any

NOTEBOOK = Path(__file__).with_name("first-steps.ipynb")
FORMS = {"text/html": "_repr_html_", "image/svg+xml": "_repr_svg_", "text/plain": "__repr__"}


def last_value(source: str, name: str, names: dict[str, Any]) -> Any:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = ast.parse(source)
    last: Any = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec"), names)
    return last and eval(compile(ast.Expression(last.value), name, "eval"), names)


def shown_by(value: Any, pyplot: Any) -> list[dict[str, Any]]:
    forms = {kind: getattr(value, name)() for kind, name in FORMS.items() if hasattr(value, name)}
    shown = [] if value is None else [{kind: x for kind, x in forms.items() if x}]
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(picture := io.BytesIO(), dpi=72, bbox_inches="tight")
        shown.append({"image/png": base64.b64encode(picture.getvalue()).decode()})
    pyplot.close("all")
    return [{"output_type": "display_data", "data": x, "metadata": {}} for x in shown]


def run(names: dict[str, Any]) -> dict[str, Any]:
    """The notebook, with fresh outputs."""
    notebook = json.loads(NOTEBOOK.read_text("utf-8"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for count, cell in enumerate(cells, 1):
        value = last_value("".join(cell["source"]), f"cell {count}", names)
        cell |= {"execution_count": count, "outputs": shown_by(value, names["plt"])}
    return dict(notebook)


def save_outputs() -> None:
    NOTEBOOK.write_text(json.dumps(run({}), indent=1, ensure_ascii=False) + "\n", "utf-8")
