"""A run folder, and every file in it. docs/run-folder.md describes the format."""

import contextlib
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..data import answers
from ..data.exact_tokenizers import Characters, Pieces
from ..data.tokenizers import Digits, Letters, Subwords, Tokenizer
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn import Module
from ..support.errors import InputError, log_note, rephrased
from . import built_in, changed_code, files, formats, upgrade
from .built_in import Weights
from .formats import FORMAT_VERSION, LANGUAGE_TASKS, OWN_TASK, Run, sha256
from .state import Saved

LOCK = ".lock"
ELSEWHERE = "choose a new --out"
MALFORMED = (InputError, ValueError, TypeError, KeyError, AttributeError)  # from the wrong JSON


def built_in_class(run: Run) -> type:
    return LanguageModel if run.task in LANGUAGE_TASKS else Transformer


def build_model(run: Run, weights: Weights | None = None, given: Any = None) -> Any:
    """The run's model, in the class or instance that is `given`, or else in the built-in class."""
    if given is not None:
        built_in.check_kind(given, Module if run.task == OWN_TASK else built_in_class(run))
    given = built_in_class(run) if given is None else given
    return built_in.build(given, run.model, weights, run.training.seed)


def line_of(record: dict[str, Any]) -> str:
    return json.dumps(files.without_nan(record)) + "\n"


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.config = self.path / "config.json"
        self.tokenizer = self.path / "tokenizer.model"
        self.model = self.path / "model.safetensors"
        self.metrics = self.path / "metrics.jsonl"

    @contextlib.contextmanager
    def claim(self, note: Any = print) -> Iterator[None]:
        """Be the only trainer here, and never write among anyone's other files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a folder")
        created = not self.path.exists()
        if self.config.exists():
            self.read_run()  # before we put a lock file in what may be another program's folder
        elif not created and files.names_in(self.path) - {LOCK, self.config.name + files.PARTIAL}:
            raise InputError(f"{self.path} holds other files and no config.json; {ELSEWHERE}")
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        try:
            with files.locked(self.path / LOCK, note):
                yield
        finally:
            if created and set(os.listdir(self.path)) <= {LOCK}:  # nothing came of it
                with contextlib.suppress(OSError):
                    (self.path / LOCK).unlink(missing_ok=True)
                    self.path.rmdir()

    def write_run(self, run: Run, tokenizer: Tokenizer | None) -> None:
        files.write_bytes(self.config, formats.to_json(run))
        if tokenizer and tokenizer.saved and not self.tokenizer.exists():
            files.write_bytes(self.tokenizer, tokenizer.saved)

    def read_run(self) -> Run:
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.json")
        damaged = f"{self.config} is damaged or is not ours: "
        with rephrased(*MALFORMED, before=damaged):
            content = json.loads(self.config.read_bytes())
            is_published = "model_type" in content
        if is_published:
            raise InputError(f"{self.path} holds a model in Hugging Face's layout, and not a run")
        with rephrased(*MALFORMED, before=damaged):
            is_known = (version := content.pop("format_version")) <= FORMAT_VERSION
            if is_known and (content := upgrade.config(content, version)):
                return formats.from_content(content)
        if is_known:
            raise InputError(f"{self.config} was edited or damaged, so it may not fit the weights")
        advice = f"this release reads up to {FORMAT_VERSION}; upgrade minitransformer"
        raise InputError(f"{self.path} has format version {version}, and {advice}")

    def read_tokenizer(self, run: Run) -> Any:
        if run.tokenizer == Digits.kind:
            return Digits()
        if not self.tokenizer.is_file():
            raise InputError(f"{self.tokenizer} is missing")
        saved = self.tokenizer.read_bytes()
        if sha256(saved) != run.tokenizer_sha256:
            raise InputError(f"{self.tokenizer} is truncated or belongs to another run")
        kinds = {kind.kind: kind for kind in (Subwords, Letters, Characters, Pieces)}
        tokenizer = kinds[run.tokenizer](saved)
        if run.task == "answers":
            answers.give_an_end(tokenizer)
        return tokenizer

    def check_class(self, run: Run, given: Any, note: Any = log_note) -> None:
        if not (name := run.own.get("model")):
            return
        if given is None and run.model and name in (x.__name__ for x in built_in.MODELS):
            how = f"an instance of the changed {name} as model="
            how = f"model=mt.{name}, or else {how}" if run.task == OWN_TASK else how
            raise InputError(f"{self.path} needs its model to be named; give mt.load {how}")
        if given is None:
            how = "mt.load(..., model=) that class or an instance"
            how = how if run.task == OWN_TASK else f"--model FILE.py:{name}, or give {how}"
            raise InputError(f"{self.path} holds a model of your own class {name}; give {how}")
        kind = given if isinstance(given, type) else type(given)
        if name not in (base.__name__ for base in kind.__mro__):
            note(f"{self.path} was made with the class {name}, and not with {kind.__name__}")

    def read_model(self, given: Any = None) -> tuple[Any, Any]:
        """The model and its tokenizer. A run of `mt.train` has no tokenizer."""
        run = self.read_run()
        self.check_class(run, given)
        tokenizer = None if run.task == OWN_TASK else self.read_tokenizer(run)
        weights, about = files.read_arrays(self.model)
        if about.get("tokenizer_sha256", run.tokenizer_sha256) != run.tokenizer_sha256:
            raise InputError(f"{self.model} belongs to another run, with another vocabulary")
        if about.get("run_id", run.run_id) != run.run_id:
            raise InputError(f"{self.model} belongs to another run")
        changed = ", ".join(run.changed_code)
        cause = f"; it was trained with changes to {changed}" if changed else ""
        what = "config.json" if given is None else "the model that was given"
        with rephrased(InputError, before=f"{self.model} does not fit {what}: ", after=cause):
            model = build_model(run, weights, given)
        for name, weight in model.named_parameters():
            files.check_finite(self.model, name, weight.numpy())
        if unsaved := Saved.among(weights).unsaved:
            log_note(f"{', '.join(unsaved)} could not be saved, and so is not as training left it")
        if changed:
            names = changed_code.differences(run.changed_code, changed_code.changes_in(model))
            if names := changed_code.of_the_model(names):
                log_note(changed_code.warning(self.path, names))
        return model, tokenizer

    # Checkpoints hold all that resuming needs. Snapshots hold the weights of a validation.

    def numbered(self, kind: str, step: int) -> Path:
        return self.path / kind / f"step-{step:08d}.safetensors"

    def steps_of(self, kind: str) -> list[int]:
        names = (path.stem[len("step-") :] for path in self.path.glob(f"{kind}/step-*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def read_numbered(self, kind: str, step: int, run: Run) -> tuple[Weights, dict[str, Any]]:
        arrays, about = files.read_arrays(self.numbered(kind, step))
        if about.get("run_id") != run.run_id or about.get("kind") != kind:
            raise InputError(f"{self.numbered(kind, step)} is not one of this run's {kind}")
        for name in arrays if run.begun_in == 1 else ():  # it has no checksum
            files.check_finite(self.numbered(kind, step), name, arrays[name])
        return upgrade.checkpoint(arrays, about, run) if kind == "checkpoints" else (arrays, about)

    def write_numbered(self, kind: str, step: int, run: Run, arrays: Weights, **about: Any) -> None:
        about = {"run_id": run.run_id, "kind": kind, **about}
        files.write_arrays(self.numbered(kind, step), arrays, about)

    def write_model(self, run: Run, weights: Weights, **about: Any) -> None:
        about = {"tokenizer_sha256": run.tokenizer_sha256, "run_id": run.run_id, **about}
        files.write_arrays(self.model, weights, about)

    def about_model(self) -> dict[str, Any]:
        """With its `source` and `scores`."""
        about = files.read_about(self.model)
        if "scores" not in about:
            about["scores"] = upgrade.scores(about, self.read_metrics())
        return about

    def keep_model(self, step: int) -> str:
        """The name of a copy of the model, which is made if there is none. None is overwritten."""
        content = self.model.read_bytes()
        for copy in self.path.glob("model-step-*.safetensors"):
            if copy.read_bytes() == content:
                return copy.name
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        copies = (self.model.with_stem(f"model-step-{step}{ending}") for ending in endings)
        copy = next(path for path in copies if not path.exists())
        files.write_bytes(copy, content)
        return copy.name

    def prune(self, kind: str, keep: set[int]) -> None:
        paths = [self.numbered(kind, step) for step in set(self.steps_of(kind)) - keep]
        for pattern in (f"*{files.PARTIAL}", ".tmp??????"):  # ours and safetensors', left by a kill
            paths += [*self.path.glob(pattern), *self.path.glob(f"{kind}/{pattern}")]
        for path in paths:
            with files.writing(path):
                files.with_retries(path.unlink)

    def append_metrics(self, record: dict[str, Any], sync: bool) -> None:
        with files.writing(self.metrics):
            with files.with_retries(lambda: self.metrics.open("a", encoding="utf-8")) as file:
                file.write(line_of(record))
            if sync:
                files.sync(self.metrics)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The whole lines. A kill can leave the last one unfinished."""
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        with rephrased(*MALFORMED, before=f"{self.metrics} is damaged: "):
            records = [json.loads(line) for line in lines if line.strip()]
            records = [{k: math.nan if x is None else x for k, x in row.items()} for row in records]
            return sorted(records, key=lambda record: int(record["step"]))

    def write_metrics(self, records: list[dict[str, Any]]) -> None:
        files.write_bytes(self.metrics, "".join(map(line_of, records)).encode())
