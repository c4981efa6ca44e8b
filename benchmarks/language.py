"""Language models beside torch and transformers: training steps, logits, generation and loading."""

import argparse
import dataclasses
import math
import tempfile
from importlib.metadata import version
from typing import Any

import numpy as np

import minitransformer as mt
from minitransformer.cli import allocator
from minitransformer.data.running_text import Windows, cover
from minitransformer.decoding.sampling import Sampling
from minitransformer.hub import published
from minitransformer.runs.folder import Folder, build_model
from minitransformer.training import loop
from minitransformer.training.commands import sources
from minitransformer.training.commands.setup import Command
from minitransformer.training.commands.text_tasks import Language

from . import lora, race
from .trainers import as_the_command, job_for

SMALLEST = "distilbert/distilgpt2"
PUBLISHED = [SMALLEST, "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT = "In 2017, a paper called Attention Is All You Need showed that"


def setup(name: str | None) -> tuple[Any, Any, Windows]:
    """The model, the settings that `train --text` would use, and a batch of random tokens."""
    given = {"text": "-"} | ({"init": name} if name else {})
    given |= {"d_model": 768} if name else {}  # as --init would, for the choice of workers
    config, settings = Command(given).settings(None)
    length, size = (128, 50257) if name else (config.max_positions, 65)
    ids = np.random.default_rng(0).integers(0, size, (settings.batch_tokens // length, length + 1))
    return dataclasses.replace(config, vocab_size=size), settings, Windows(ids)


def fresh(config: mt.Config) -> mt.LanguageModel:
    mt.manual_seed(0)
    return mt.LanguageModel(config)


def theirs(name: str) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(
        published.download(name), dtype=torch.float32
    )


class OurStep:
    def __init__(self, name: str | None) -> None:
        config, settings, self.batch = setup(name)
        model = mt.load(f"hf:{name}").model if name else fresh(config)
        self.modes = as_the_command(settings.workers)
        self.job = job_for(model, Language(None, settings))

    def loss_without_dropout(self) -> float:
        with mt.nn.module.evaluating(self.job.model.modules()):
            return float(self.job.task.loss(self.job.model, self.batch))

    def train(self, steps: int) -> None:
        for number in range(steps):
            loop.step(self.job, self.batch, number)

    def memory(self) -> float:
        return race.peak_megabytes()


class TorchStep:
    def __init__(self, name: str | None) -> None:
        import torch

        from .torch_language import TorchLanguageModel

        allocator.keep_freed_memory()
        config, self.settings, batch = setup(name)
        self.torch, self.ids, self.name = torch, torch.from_numpy(batch.ids), name
        self.model = theirs(name) if name else TorchLanguageModel(config)
        if not name:
            self.model.load_state_dict(
                {k: torch.tensor(x) for k, x in fresh(config).state_dict().items()}
            )
        self.adam = torch.optim.AdamW(self.model.parameters(), 1e-5, weight_decay=0.1, fused=True)

    def loss(self) -> Any:
        ids = self.ids[:, :-1]
        logits = self.model(ids, use_cache=False).logits if self.name else self.model(ids)
        return self.torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), self.ids[:, 1:].flatten()
        )

    def loss_without_dropout(self) -> float:
        self.model.eval()
        with self.torch.no_grad():
            return float(self.loss())

    def train(self, steps: int) -> None:
        self.model.train()
        for _ in range(steps):
            self.loss().backward()
            self.torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
            self.adam.step()
            self.adam.zero_grad()

    def memory(self) -> float:
        return race.peak_megabytes()


class OurModel:
    """The plain code in a Python program, with no allocator setting."""

    def __init__(self, name: str) -> None:
        self.loaded, self.peak = mt.load(f"hf:{name}"), race.peak_megabytes()

    def loading(self) -> float:
        """The whole process's peak, over the float32 weights."""
        return self.peak / (4e-6 * sum(x.size for x in self.loaded.model.parameters()))

    def prompt(self) -> list[int]:
        return list(self.loaded.tokenizer.encode([PROMPT])[0])

    @mt.no_grad()
    def logits(self, ids: list[int]) -> np.ndarray:
        return self.loaded.model([ids]).numpy()

    def greedy(self, ids: list[int], count: int = 50) -> list[int]:
        how = Sampling(max_new_tokens=count, temperature=0)
        return [token for _, token in self.loaded.draws([ids], how)]


class TheirModel:
    def __init__(self, name: str) -> None:
        import torch

        torch.set_grad_enabled(False)
        self.torch, self.model = torch, theirs(name)

    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model(self.torch.tensor([ids])).logits.numpy()

    def greedy(self, ids: list[int], count: int = 50) -> list[int]:
        out = self.model.generate(self.torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        return [x for x in out[0, len(ids) :].tolist() if x != self.model.config.eos_token_id]


def speed(
    ours: race.Process, other: race.Process, call: tuple[Any, ...], rounds: int
) -> tuple[str, float]:
    mine, others = race.take_turns([(ours, *call), (other, *call)], rounds)
    return race.spread([b / a for a, b in zip(mine, others, strict=True)]), float(np.median(mine))


def step_row(title: str, kinds: Any, name: str | None, steps: int, rounds: int) -> list[str]:
    with race.processes() as running:
        both = running["ours"], running["torch"] = [race.Process(x, name) for x in kinds]
        losses = [each.call("loss_without_dropout")[0] for each in both]
        if not math.isclose(*losses, rel_tol=1e-4):
            raise SystemExit(f"the contenders do not compute the same loss: {losses}")
        ratio, seconds = speed(*both, ("train", steps), rounds)
        mine, others = (each.call("memory")[0] for each in both)
    return [
        title,
        f"{1000 * seconds / steps:,.0f}",
        ratio,
        f"{mine:,.0f} ({mine / others:.2f})",
    ]


def model_row(name: str, rounds: int) -> list[str]:
    with race.processes() as running:
        both = running["ours"], running["theirs"] = (
            race.Process(OurModel, name),
            race.Process(TheirModel, name),
        )
        ids, peak = both[0].call("prompt")[0], both[0].call("loading")[0]
        mine, others = (each.call("greedy", ids)[0] for each in both)
        a, b = (each.call("logits", ids + others)[0] for each in both)
        ratio, seconds = speed(*both, ("greedy", ids), rounds)
        reading, _ = speed(*both, ("greedy", (ids * 512)[:512], 1), rounds)
    same = f"{sum(x == y for x, y in zip(mine, others, strict=False))} of {len(others)}"
    return [
        name,
        f"{np.abs(a - b).max():.1e}",
        same,
        f"{len(mine) / seconds:.0f}",
        ratio,
        reading,
        f"{peak:.2f}",
    ]


def losses_on(text: str) -> list[str]:
    """The validation loss of `train --text`, and of torch from the same weights and batches."""
    import torch

    from .torch_language import TorchLanguageModel

    config, settings = Command({"text": text}).settings(None)
    task = sources.read_text(settings, config.max_positions, None, None, print)
    with tempfile.TemporaryDirectory() as out, as_the_command(1):
        Command({"text": text}).train(Folder(out))
        run, ours = Folder(out).read_run(), Folder(out).read_metrics()[-1]["valid_loss"]

    model = TorchLanguageModel(run.model)
    model.load_state_dict({k: torch.tensor(x) for k, x in build_model(run).state_dict().items()})
    groups = [{"params": x, "weight_decay": 0.1 * (x.ndim > 1)} for x in model.parameters()]
    adam = torch.optim.AdamW(groups, betas=(0.9, settings.beta2), fused=True)

    def loss(batch: Any) -> Any:
        ids = torch.from_numpy(batch.ids).long()
        return torch.nn.functional.cross_entropy(
            model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()
        )

    for step, batch in zip(range(1, settings.steps + 1), task.batches(1), strict=False):
        for group in adam.param_groups:
            group["lr"] = run.training.rate(step, config.d_model)
        adam.zero_grad()
        loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        adam.step()
    batches = cover(task.data.valid, config.max_positions, 12)
    others = sum(loss(x).item() * x.tokens for x in batches) / sum(x.tokens for x in batches)
    return [f"{ours:.3f}", f"{others:.3f}"]


def main() -> None:
    parts = ["step", "fine-tuning", "lora", "published"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--text", help="also train on this file, with the defaults and in torch")
    parser.add_argument("--models", nargs="+", default=PUBLISHED)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(f"{race.machine()}, torch {version('torch')}, transformers {version('transformers')}\n")
    if args.text:
        print(race.table(["Our validation loss", "Torch's"], [losses_on(args.text)]) + "\n")
    jobs = {"step": ((OurStep, TorchStep), None, 20)}
    jobs |= {"fine-tuning": ((OurStep, TorchStep), SMALLEST, 1)}
    jobs |= {"lora": ((lora.Ours, lora.Torch), SMALLEST, 2)}
    if rows := [step_row(x, *job, args.rounds) for x, job in jobs.items() if x in args.only]:
        print(
            race.table(["Training step", "ms", "Speed over torch", "Peak MB"], rows) + "\n",
            flush=True,
        )
    if "published" in args.only:
        header = ["Model", "Largest logit error", "Same greedy tokens", "Tokens/s"]
        header += ["Speed over transformers", "On a 512-token prompt", "Loading peak over weights"]
        print(race.table(header, [model_row(name, args.rounds) for name in args.models]))


if __name__ == "__main__":
    main()
