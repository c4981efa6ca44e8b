"""Learn to copy sequences of 1 to 10 digits, then test on new ones."""

import argparse

from ..data import copy_task
from ..data.scores import exact_matches
from ..inference.translator import Translator
from ..models.config import LANGUAGE_ONLY
from ..runs import settings
from ..runs.folder import Folder
from ..training.commands.setup import Command
from ..training.commands.text_tasks import Copy
from .common import add_device, add_settings, given, pick_device

PRESETS = ("toy", "annotated")
MOST_SEQUENCES = 2_000_000  # a longer run goes over them again
ABOUT_TEXT = {*settings.FOR_PAIRS, *settings.FOR_TEXT, *LANGUAGE_ONLY} - {"encoder_layers"}
ABOUT_TEXT |= {"vocab_size", "epochs", "batch_tokens", "preset", "init", "tokenizer"}
FIELDS = [field for field in settings.FIELDS if field.name not in ABOUT_TEXT]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--out DIR] [--reverse] [--preset {toy,annotated}] [...]"
    parser.epilog = "The cooldown's defaults follow --steps: it is the second half of the run."
    parser.add_argument("--out", metavar="DIR", help="keep the run in this folder")
    about = "learn to reverse the digits, with toy in batches of 64"
    parser.add_argument("--reverse", action="store_true", help=about)
    about = "toy is too small to gain from a GPU; annotated, the Annotated Transformer's model, "
    about += "takes minutes without one (default: %(default)s)"
    parser.add_argument("--preset", choices=PRESETS, default=PRESETS[0], help=about)
    add_device(parser)
    runs = {f"--preset {x}": settings.defaults_for(settings.for_copy_task(x, {})) for x in PRESETS}
    add_settings(parser, FIELDS, runs)


def run(args: argparse.Namespace) -> None:
    chosen = settings.for_copy_task(args.preset, given(args, FIELDS), args.reverse)

    def make_task(s: settings.Settings) -> Copy:
        count = min((s.steps or 0) * (s.batch_sentences or 0), MOST_SEQUENCES)
        return Copy(copy_task.dataset(count, s.seed, args.reverse), s)

    command = Command(chosen, pick_device(args), make_task=make_task)
    job = command.train(args.out and Folder(args.out))
    translator = Translator(job.model, job.task.tokenizer)

    verb = "reversed" if args.reverse else "copied"
    seed = [chosen.get("seed", settings.Settings.seed), copy_task.TEST]
    for count, shortest, kind in ((1000, 1, "1 to 10"), (200, copy_task.LONGEST, "exactly 10")):
        pairs = copy_task.draw(count, [*seed, shortest], args.reverse, shortest)
        outputs = translator.translate([src for src, _ in pairs], beam=1)
        if shortest == 1:
            for (src, _), output in zip(pairs[:5], outputs, strict=False):
                print(f"{src:>19}  ->  {output}")
        right = exact_matches(outputs, [tgt for _, tgt in pairs])
        print(f"{verb} {right} of {count} new sequences of {kind} digits")
