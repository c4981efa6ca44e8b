"""Translate a file and score it against a reference, with BLEU and chrF."""

import argparse

from tqdm import tqdm

from ..data import scores, text
from ..runs.folder import Folder
from ..runs.translator import Search
from ..support.errors import InputError
from .common import given, pick_device
from .translate import FIELDS, add_search, checked, chunks


def configure(parser: argparse.ArgumentParser) -> None:
    add_search(parser)
    parser.add_argument("--src", required=True, metavar="FILE", help="the sentences to translate")
    parser.add_argument("--ref", required=True, metavar="FILE", help="their reference translations")
    parser.add_argument(
        "--tokenize",
        choices=scores.TOKENIZERS,
        default="13a",
        help="sacreBLEU's tokenizer: none for tokenised text, zh or char for text with no spaces",
    )


def run(args: argparse.Namespace) -> None:
    options = given(args, FIELDS)
    search, metrics = Search(**options), [scores.bleu(args.tokenize), scores.chrf()]
    pairs = text.read_aligned(args.src, args.ref)
    if not pairs:
        raise InputError(f"{args.src} and {args.ref} hold no text")
    translator = Folder(args.dir).load(pick_device(args))
    sources = list(checked(translator, (src for src, _ in pairs), search))

    outputs: list[str] = []
    with tqdm(total=len(sources), unit=" lines", disable=None) as bar:
        for chunk in chunks(sources):
            outputs += translator.translate(chunk, **options)
            bar.update(len(chunk))
    for metric in metrics:
        score = metric.corpus_score(outputs, [[ref for _, ref in pairs]])
        print(f"{score}\n  signature: {metric.get_signature()}")
