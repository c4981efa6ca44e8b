"""A demo for each stage. `mt` is the student's package."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...explain import explore
from .. import grader
from ..checks.decoding import continuation, greedily
from ..checks.tools import part_of
from .screen import chart, shaded, side_by_side


def weights(mt: Any, *shapes: tuple[int, ...], size: float = 1.0) -> list[Any]:
    rng = np.random.default_rng(0)
    return [mt.tensor(rng.normal(0, size, shape), requires_grad=True) for shape in shapes]


def descend(leaves: list[Any], loss: Callable[[int], Any], steps: int, lr: float) -> None:
    """Gradient descent by hand, since the optimizers come in stage 6."""
    for step in range(steps):
        loss(step).backward()
        for x in leaves:
            x.data, x.grad = np.asarray(x.data - lr * x.grad), None


def fit(optimizer: Any, loss: Callable[[], Any], steps: int) -> list[float]:
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    return losses


def a_derivative(mt: Any) -> None:
    print("Nobody has told your engine the derivative of sin(x²) − x. Your walk finds it:")
    x = mt.tensor(np.linspace(0, 3, 64), requires_grad=True)
    (y := (x**2).sin() - x).backward(np.ones(64))
    chart(x.data, ("·", "sin(x²) − x", y.data), ("*", "its derivative", x.grad))

    def forward() -> Any:
        a, b = mt.tensor(2.0, requires_grad=True), mt.tensor(3.0, requires_grad=True)
        c = a - b
        loss = c**2 - c.sin()
        return loss

    explore(forward).save(page := Path(mt.__path__[0]).with_name("stage-1.html"))
    print(f"To watch your walk one step at a time, open this page in a browser: {page}")


def a_growth_curve(mt: Any) -> None:
    print("Your rules fit a·tanh(b·x + c) to noisy points, one point at a time:")
    x = np.linspace(-3, 3, 40)
    y = 2 * np.tanh(1.5 * x - 1) + np.random.default_rng(0).normal(0, 0.25, 40)
    a, b, c = leaves = weights(mt, (), (), (), size=0.5)
    descend(leaves, lambda i: (a * (b * x[i * 7 % 40] + c).tanh() - y[i * 7 % 40]) ** 2, 2000, 0.01)
    chart(x, ("·", "the points", y), ("*", "your fit", a.data * np.tanh(b.data * x + c.data)))


def any_curve(mt: Any) -> None:
    print("Broadcasting and a sum join 12 of those curves, and together they fit a wave:")
    x = np.linspace(-3, 3, 64)
    a, b, c = leaves = weights(mt, (12,), (12,), (12,))

    def curve() -> Any:
        return (a * (b * x[:, None] + c).tanh()).sum(axis=1)

    descend(leaves, lambda _: ((curve() - np.sin(2 * x)) ** 2).mean(), 4000, 0.05)
    chart(x, ("·", "sin(2x)", np.sin(2 * x)), ("*", "your fit", curve().data))


def a_picture_from_two_tables(mt: Any) -> None:
    print("A product of two thin matrices learns a picture, from four random rows at a time:")
    ring = 1.0 * (abs(np.hypot(*np.mgrid[-6:7, -6:7]) - 4.5) < 1.2)

    def learnt(rank: int) -> list[str]:
        left, right = leaves = weights(mt, (13, rank), (rank, 13), size=0.1)
        rows = np.random.default_rng(0).integers(0, 13, (1500, 4))
        descend(leaves, lambda i: ((left[rows[i]] @ right - ring[rows[i]]) ** 2).sum(), 1500, 0.005)
        return shaded((left @ right).data)

    side_by_side({f"{rank} column(s)": learnt(rank) for rank in (1, 2, 5)})


def a_bug_found(mt: Any) -> None:
    print("Your checker tests your own rules, and then one whose gradient is wrong by 0.1%:")
    x, y = weights(mt, (3, 3), (3, 3))
    functions = {
        "x * y / exp(y)": lambda x, y: x * y / y.exp(),
        "tanh(x @ y.T)": lambda x, y: (x @ y.T).tanh(),
        "x[[0, 0]] + y.max(0)": lambda x, y: x[[0, 0]] + y.max(0),
        "the planted bug": mt.op(lambda x, y: (x * y, lambda grad: (grad * y, grad * x * 1.001))),
    }
    for name, f in functions.items():
        try:
            print(f"{name:24}right, to within {mt.gradcheck(f, [x, y]).max_error:.0e}")
        except mt.GradcheckError as error:
            print(f"{name:24}WRONG: {error}")


def spirals(mt: Any, arms: int, loss: Callable[..., Any]) -> None:
    rng, nn = np.random.default_rng(0), mt.nn
    radius, labels = rng.uniform(0.2, 2, 300), rng.integers(0, arms, 300)
    angle = (9 * radius + 2 * np.pi * labels) / arms  # so that the arms are equally far apart
    points = np.float32(radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1))
    grid = np.stack(np.meshgrid(np.linspace(-2, 2, 36), np.linspace(-2, 2, 18)), axis=-1)
    hidden = nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh()
    model, pictures = nn.Sequential(*hidden, nn.Linear(32, arms)), {}
    sgd = mt.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for steps in (20, 980):
        fit(sgd, lambda: loss(model(points), labels), steps)
        right = (model(points).data.argmax(axis=1) == labels).mean()
        classes = model(np.float32(grid)).data.argmax(axis=-1) / (arms - 1)
        pictures[f"step {sgd.steps}: {right:.0%} right"] = shaded(classes, "·▒█", wide=1)
    side_by_side(pictures)


def two_spirals(mt: Any) -> None:
    print("Your MLP learns to tell two spirals apart. This is its answer at every point:")
    spirals(mt, 2, lambda scores, labels: mt.nn.functional.mse_loss(scores, np.eye(2)[labels]))


def three_spirals(mt: Any) -> None:
    print("With your softmax and your loss, the MLP chooses among three spirals:")
    spirals(mt, 3, lambda z, labels: mt.nn.functional.label_smoothed_kl(z, labels, pad_id=None))


def a_deep_stack(mt: Any) -> None:
    print("The size of a signal as it goes through 32 layers, each x + dropout(linear(x)):")
    nn, sizes = mt.nn, dict[str, list[float]]()
    for mark, norm in (("·", lambda x: x), ("*", nn.LayerNorm(64))):
        x, sizes[mark] = weights(mt, (8, 64))[0], []
        for _ in range(32):
            x = norm(x + nn.Dropout(0.1)(nn.Linear(64, 64)(x)))
            sizes[mark].append(np.log10(x.data.std()))
    chart(
        range(1, 33), ("·", "log₁₀ of it, alone", sizes["·"]), ("*", "with LayerNorm", sizes["*"])
    )


def an_attention_map(mt: Any) -> None:
    print("Your attention learns to reverse 8 vectors. A row is a query, and a column is a key:")
    rng, pictures = np.random.default_rng(0), {}
    q, k = leaves = weights(mt, (8, 8), (8, 8), size=0.7)

    def loss() -> Any:
        v = rng.normal(size=(8, 32))
        return ((mt.nn.functional.scaled_dot_product_attention(q, k, v) - v[::-1]) ** 2).mean()

    sgd = mt.optim.SGD(leaves, 2.0, momentum=0.9)
    for steps in (0, 20, 200):
        fit(sgd, loss, steps)
        seen = mt.nn.rules.attention_weights(q.data, k.data, mt.nn.Mask())
        pictures[f"step {sgd.steps}"] = shaded(seen**0.5)
    side_by_side(pictures)


def copy_task(mt: Any, optimizer: Callable[[Any], Any], steps: int) -> tuple[Any, list[float]]:
    mt.manual_seed(0)
    rng, model = np.random.default_rng(0), mt.Transformer(mt.Config.preset("toy", vocab_size=14))

    def loss() -> Any:
        digits = rng.integers(4, 14, (32, 5))
        return model.loss(digits, np.insert(digits, 0, 1, 1), np.insert(digits, 5, 2, 1))

    return model, fit(optimizer(model.parameters()), loss, steps)


def with_sgd(mt: Any) -> list[float]:
    return copy_task(mt, lambda weights: mt.optim.SGD(weights, 0.05, momentum=0.9), 150)[1]


def with_adam(mt: Any, steps: int) -> tuple[Any, list[float]]:
    def rate(step: int) -> float:
        return mt.optim.noam_rate(step, 64, 0.3, 50)

    return copy_task(mt, lambda weights: mt.optim.Adam(weights, rate), steps)


def a_transformer_learns(mt: Any) -> None:
    print("Your whole Transformer learns to copy five digits, with your SGD:")
    chart(range(1, 151), ("*", "the loss at each step", with_sgd(mt)))


def a_race(mt: Any) -> None:
    print("Your Adam and your SGD race on the copy task:")
    chart(range(1, 151), ("·", "SGD's loss", with_sgd(mt)), ("*", "Adam's", with_adam(mt, 150)[1]))


def copies(mt: Any) -> None:
    print("Your model trains, and then your search writes its copies of new sequences:")
    digits = np.random.default_rng(1).integers(4, 14, (8, 5))
    decoder = part_of(mt, "CachedDecoder")(with_adam(mt, 300)[0], digits)
    for source, written in zip(digits, greedily(mt, decoder, [9] * 8), strict=True):
        print(*source - 4, " -> ", *np.array(written, int) - 4)


def a_published_model(mt: Any, model: str) -> None:
    print("Published weights, on your engine:")
    prompt = "The best way to learn how a neural network works is"
    loaded, about, weights = grader.published(model, prompt)
    written = continuation(mt, about["config"], weights, about["prompt"], 30)
    print(prompt + loaded.tokenizer.decode(written))


IN_ORDER = [
    *(a_derivative, a_growth_curve, any_curve, a_picture_from_two_tables, a_bug_found, two_spirals),
    *(three_spirals, a_deep_stack, an_attention_map, a_transformer_learns, a_race, copies),
]
