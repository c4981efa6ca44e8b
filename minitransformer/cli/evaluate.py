"""Translate a file and score it against a reference, with BLEU and chrF."""

import argparse

from tqdm import tqdm

from ..data import scores, text
from ..inference.translator import Search
from ..support.errors import InputError, note, require
from .common import add_files, given
from .translate import FIELDS, add_search, check, chunks, loaded


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR --src FILE --ref FILE [--beam N] [...]"
    add_files(parser, "--src", "the sentences to translate", required=True)
    add_files(parser, "--ref", "reference translations, all of which are used", required=True)
    about = "sacreBLEU's tokenizer: none for tokenised text, zh or char for text with no spaces"
    about += " (default: %(default)s)"
    parser.add_argument("--tokenize", choices=scores.TOKENIZERS, default="13a", help=about)
    add_search(parser)


def run(args: argparse.Namespace) -> None:
    options = given(args, FIELDS)
    search, bleu = Search(**options), scores.bleu(args.tokenize)
    if len(args.ref) % len(args.src):
        raise InputError("give the same number of --ref files for each --src, in the same order")
    each = len(args.ref) // len(args.src)
    groups = [(src, *args.ref[i * each : (i + 1) * each]) for i, src in enumerate(args.src)]
    rows = [row for paths in groups for row in text.read_aligned(*paths)]
    if not (scored := [row for row in rows if any(row[1:])]):
        raise InputError(f"{args.src[0]} and {args.ref[0]} hold no text")
    if blank := sum(not line for row in rows if row[0] for line in row[1:]):
        note(f"ignoring {blank} blank reference(s); a sentence that has no other is not scored")
    sources, *columns = map(list, zip(*scored, strict=True))
    # sacreBLEU skips None, but would take "" for a reference of length 0.
    references = [[line or None for line in column] for column in columns]
    every = [line for column in columns for line in column if line]
    scores.note_if_tokenised(every, args.tokenize, "--tokenize", note)

    outputs: list[str] = []
    with loaded(args) as translator, tqdm(total=len(sources), unit=" lines", disable=None) as bar:
        check(translator, (row[0] for row in rows), search)
        for chunk in chunks(sources):
            outputs += translator.translate(chunk, **options)
            bar.update(len(chunk))
    for metric in (bleu, require("sacrebleu", "text").CHRF()):
        counts = scores.statistics(metric, outputs, references)
        print(f"{scores.score_of(metric, counts)}\n  signature: {metric.get_signature()}")
        if metric is bleu:
            print(f"  {scores.interval(bleu, counts)}")
    if scores.too_short_for_bleu(every, args.tokenize):
        right = sum(
            output in row[1:] for output, row in zip(outputs, scored, strict=True) if output
        )
        note(scores.too_short_note(f"{right} of {len(scored)} match exactly", "--tokenize"))
