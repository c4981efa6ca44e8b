"""Describe a model: its kind, its size, its settings and the names of its weights."""

import argparse

from ..explain.describing import describe
from .common import add_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)


def run(args: argparse.Namespace) -> None:
    for name, value in describe(args.model).items():
        print(name, value)
