"""The contenders of the training benchmark. Each is built in a process of its own."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

import minitransformer as mt
from minitransformer.cli import allocator
from minitransformer.data.batches import Batch
from minitransformer.support import backend, workers
from minitransformer.training import job as training
from minitransformer.training import loop, precision
from minitransformer.training.commands.setup import Command, prepared
from minitransformer.training.commands.text_tasks import Translation

from .race import peak_megabytes


@dataclass(frozen=True)
class Job:
    given: dict[str, Any]  # training settings, as flags would give them
    vocab_size: int
    device: str
    batches: list[Batch]
    torch_device: str | None = None  # if not ours, as when ours is simulated

    def build(self) -> tuple[mt.Transformer, Any]:
        """The model, with the same weights every time, and the settings that `train` would use."""
        config, settings = Command(self.given, self.device).settings(None)
        mt.manual_seed(0)
        return mt.Transformer(dataclasses.replace(config, vocab_size=self.vocab_size)), settings


def job_for(model: Any, task: Any, device: str = "cpu") -> training.Job:
    precision.prepare(task.settings.precision, device)
    optimizer = prepared(model.train().to(device), task.settings, print)
    return training.Job(model, optimizer, task, task.settings)


def as_the_command(count: int, kernels: bool = True) -> contextlib.ExitStack:
    """Its allocator, its threads and its kernels, for as long as the result is kept."""
    allocator.keep_freed_memory()
    stack = contextlib.ExitStack()
    stack.enter_context(mt.use_kernels(kernels))
    stack.enter_context(workers.threads(count, hold_blas=True))
    return stack


class Ours:
    """The step that `minitransformer train` takes."""

    def __init__(self, job: Job, kernels: bool) -> None:
        model, settings = job.build()
        self.job, self.modes = job, as_the_command(settings.workers, kernels)
        self.training = job_for(model, Translation(None, settings), job.device)

    def loss_without_dropout(self) -> float:
        with mt.nn.module.evaluating(self.training.model.modules()):
            return self.training.loss(self.training.model, self.job.batches[0]).item()

    def train(self, numbers: list[int]) -> float:
        losses = [loop.step(self.training, self.job.batches[i], i) for i in numbers]
        return float(losses[-1])  # waits for the device

    def memory(self) -> float:
        if self.job.device == "cpu":
            return peak_megabytes()
        return backend.namespace(self.job.device).get_default_memory_pool().total_bytes() / 1e6


class Torch:
    """With the allocator that our command has, unless it is to race a plain program."""

    def __init__(self, job: Job, compiled: bool = False, tuned_allocator: bool = True) -> None:
        import torch

        from .torch_model import TorchTransformer, fast_kl

        if tuned_allocator:
            allocator.keep_freed_memory()
        ours, self.settings = job.build()
        job = dataclasses.replace(job, device=job.torch_device or job.device)
        self.torch, self.job, self.steps = torch, job, 0
        self.model = TorchTransformer(ours.config).load(ours.state_dict()).to(job.device)
        precision, kind = self.settings.precision, job.device.partition(":")[0]
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
        self.scaler = torch.amp.GradScaler(kind, enabled=precision == "fp16")
        weights, decay = list(self.model.parameters()), self.settings.decay
        groups = [
            {"params": [x for x in weights if x.ndim > 1], "weight_decay": decay},
            {"params": [x for x in weights if x.ndim <= 1], "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, 0.0, (0.9, 0.98), 1e-9, fused=True)

        def loss(src: Any, inputs: Any, targets: Any) -> Any:
            with torch.autocast(kind, half, enabled=half is not None):
                logits = self.model(src, inputs, mask_padding=False)
                return fast_kl(logits, targets, self.settings.smoothing)

        mode = "reduce-overhead" if kind == "cuda" else None  # which replays CUDA graphs
        self.loss = torch.compile(loss, dynamic=True, mode=mode) if compiled else loss

    def loss_of(self, batch: Batch) -> Any:
        arrays = batch.src, batch.inputs, batch.targets
        return self.loss(
            *(self.torch.from_numpy(x).to(self.job.device, non_blocking=True) for x in arrays)
        )

    def loss_without_dropout(self) -> float:
        self.model.eval()
        loss = self.loss_of(self.job.batches[0]).item()
        self.model.train()
        return loss

    def train(self, numbers: list[int]) -> float:
        for i in numbers:
            self.steps += 1
            for group in self.adam.param_groups:
                group["lr"] = self.settings.rate(self.steps, self.model.config.d_model)
            self.adam.zero_grad()
            loss = self.loss_of(self.job.batches[i])
            self.scaler.scale(loss).backward()
            self.scaler.step(self.adam)
            self.scaler.update()
        return loss.item()

    def memory(self) -> float:
        if self.job.device == "cpu":
            return peak_megabytes()
        return self.torch.cuda.max_memory_reserved(self.job.device) / 1e6
