"""The commands that are printed for checkpoints that are not converted here."""

import random

import pytest

from engine import Model
from engine.convert.exporters import BY_BUILDER, BY_MOBIUS
from tests.support import tiny
from tests.support.families import BUILDS, checkpoint_job, printed_commands
from tests.support.oracles import ask_genai, made_by_transformers
from tests.support.running import reply

IDS, COUNT = random.Random(0).choices(range(2, 256), k=30), 8


def export_jobs(folder):
    root, jobs = folder / "my models", []
    tiny.write_tokenizer(root / "tokenizer")
    for name in BY_BUILDER:
        command, *_ = printed_commands(name, root / name, root / f"{name}-int4")
        jobs += [checkpoint_job(root, name), ("run_command", {"words": command, "folder": root})]
    return jobs


@pytest.fixture(scope="module")
def built():
    """The folder of the builder's outputs, and onnxruntime-genai's tokens from each."""
    root = made_by_transformers("printed-commands", export_jobs, overlay="mobius")[0] / "my models"
    jobs = [("greedy", {"folder": root / f"{name}-int4", "ids": IDS, "count": COUNT}) for name in BY_BUILDER]
    return root, dict(zip(BY_BUILDER, ask_genai(*jobs), strict=True))


@pytest.mark.parametrize("name", BY_BUILDER)
def test_the_builders_output_opens_and_gives_genais_tokens(built, name):
    root, expected = built
    assert list(reply(Model(root / f"{name}-int4"), IDS, max_new_tokens=COUNT).token_ids) == expected[name]


def test_each_of_mobius_commands_makes_one_of_the_families_builds():
    assert set() < {f"{name}-mobius" for name in BY_MOBIUS} <= set(BUILDS)
