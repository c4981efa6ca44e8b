"""The `train` command beside a plain torch loop that follows the docs, step by step."""

import itertools

import numpy as np
import pytest
import sacrebleu
import safetensors.numpy
import torch

import minitransformer as mt
from benchmarks.torch_model import TorchTransformer
from minitransformer.data.batches import Corpus, Sentences
from minitransformer.runs.folder import Folder
from minitransformer.support import streams

from ..helpers import assert_close, number_pairs, run, train_args, write_corpus
from ..op_table.layers import dense_kl

SEED, STEPS, SMOOTHING, CLIP, SPLIT = 7, 14, 0.25, 0.8, 2


def our_dropout(x, p, training, inplace=False):
    """Torch's dropout, with the mask that the current stream gives."""
    if not (training and p):
        return x
    return x * torch.tensor(streams.keep_mask(streams.new_seed(p), p, x.shape, "cpu")) / (1 - p)


def rate(step):
    noam = 0.3 * 16**-0.5 * min(step**-0.5, step * 4**-1.5)
    return noam * min(1, (STEPS + 1 - step) / (STEPS - 8))


def summed_loss(model, batch):
    logits = model(torch.tensor(batch.src), torch.tensor(batch.inputs))
    return dense_kl(logits, batch.targets, SMOOTHING) * batch.tokens


def torch_loop(model, corpus, decay):
    groups = [{"params": x, "weight_decay": decay * (x.ndim > 1)} for x in model.parameters()]
    adam = torch.optim.AdamW(groups, 0.0, (0.9, 0.98), 1e-9)
    order = (rows for epoch in itertools.count() for rows in corpus.epoch([SEED, 0, epoch, 1], 200))
    for step, rows in zip(range(1, STEPS + 1), order, strict=False):
        batch, total = corpus.batch(rows), 0.0
        adam.zero_grad()
        for index, part in enumerate(batch.split(SPLIT)):
            with streams.using([SEED, step, index]):
                loss = summed_loss(model, part)
            (loss / batch.tokens).backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        for group in adam.param_groups:
            group["lr"] = rate(step)
        adam.step()
        yield total, batch.tokens


@pytest.mark.parametrize(
    ("flag", "decay"), [("--kernels", 0.1), ("--no-kernels", 0.1), ("--optimizer=adam", 0.0)]
)
def test_the_real_loop_is_the_plain_one(tmp_path, monkeypatch, flag, decay):
    valid = write_corpus(tmp_path, 40, 1, "valid")
    settings = {"seed": SEED, "steps": STEPS, "smoothing": SMOOTHING, "clip_norm": CLIP}
    settings |= {"lr_factor": 0.3, "warmup": 4, "cooldown_start": 8, "cooldown_end": STEPS}
    settings |= {"dropout": 0.2, "activation_dropout": 0.1, "batch_tokens": 200, "split": SPLIT}
    settings["activation"] = "gelu"  # at ReLU's kink, rounding alone can send two runs apart
    settings |= {"workers": 2, "log_every": 2, "valid_every": STEPS, "bleu_tokenize": "char"}
    assert run(*train_args(tmp_path, valid_src=valid[0], valid_tgt=valid[1], **settings), flag) == 0
    ours, lines = mt.load(tmp_path / "run"), Folder(tmp_path / "run").read_metrics()

    def corpus_of(pairs):
        return Corpus(*(Sentences(ours.tokenizer.encode(x)) for x in zip(*pairs, strict=True)))

    mt.manual_seed(SEED)
    config = ours.model.config
    theirs = TorchTransformer(config).load(mt.Transformer(config).state_dict())
    monkeypatch.setattr(torch.nn.functional, "dropout", our_dropout)
    updates = torch_loop(theirs, corpus_of(number_pairs(120)), decay)
    totals = np.array([(0, 0), *updates]).cumsum(axis=0)

    steps = [line["step"] for line in lines]
    assert steps == [1, *range(2, STEPS + 1, 2)] and lines[-1]["epoch"] >= 2
    sums, tokens = np.diff(totals[[0, *steps]], axis=0).T
    assert_close([line["loss"] for line in lines], sums / tokens, 2e-5)
    assert [line["tokens"] for line in lines] == totals[steps, 1].tolist()
    assert [line["lr"] for line in lines] == pytest.approx([rate(step) for step in steps])
    for name, value in safetensors.numpy.load_file(tmp_path / "run/model.safetensors").items():
        if (
            "in_proj_bias" not in name
        ):  # a key's bias has no gradient but rounding, which Adam grows
            assert_close(value, theirs.get_parameter(name), 2e-3)

    pairs = number_pairs(40, 1)
    whole = corpus_of(pairs).batch(np.arange(40))
    assert_close(lines[-1]["valid_loss"], summed_loss(theirs.eval(), whole) / whole.tokens, 2e-5)
    sources, references = zip(*pairs, strict=True)
    bleu = sacrebleu.corpus_bleu(ours.translate(sources, beam=1), [references], tokenize="char")
    assert lines[-1]["valid_bleu"] == pytest.approx(bleu.score) and bleu.score > 0
