import pytest

from minitransformer.course import grader, skeleton
from minitransformer.data.exact_tokenizers import Pieces

from ..published_models import make
from .answers import imported


@pytest.fixture(scope="module")
def solution(tmp_path_factory):
    skeleton.write_solution(folder := tmp_path_factory.mktemp("solution"))
    with imported(folder) as package:
        yield package


@pytest.fixture
def published(tmp_path):
    make(tmp_path / "gpt2", "gpt2")
    tokenizer = Pieces.learn(grader.PROMPT * 9, 260)
    (tmp_path / "gpt2/tokenizer.json").write_text(tokenizer.to_json(), "utf-8")
    return tmp_path / "gpt2"
