"""Runs requests on a real GPU provider, and holds their logits to the CPU's."""

from dataclasses import replace

import numpy as np

from engine import GeneratorParams
from engine.core.requests.arguments import make_request
from engine.core.requests.request import Recording, Rescore
from engine.sampling.divergence import mean_kl
from tests.support import tiny
from tests.support.running import logits_of

# A GPU's float16 may pick a token whose logit on the CPU is this close to the best.
NEAR_TIE = 0.1


def start(gpu, prompt, images=(), count=5, **options):
    """Submits a greedy request of `count` tokens that records its logits, and returns its job."""
    params = GeneratorParams(
        "precise", max_new_tokens=count, logit_bias={tiny.END: -100}, max_image_tiles=16, **options
    )
    return gpu.submit(replace(make_request(prompt, params, images), recording=Recording(logits=True)))


def held_to_the_cpu(job, cpu):
    """The reply, each token of which is the CPU's greedy one or a near-tie."""
    ours, request = np.array(logits_of(job)), job.validated.request
    [reply] = job.replies
    ids, given = reply.token_ids, {name: getattr(request, name) for name in ("params", "messages", "input_ids")}
    theirs = np.array(logits_of(cpu.submit(Rescore(**given, reply=ids, recording=request.recording))))[: len(ids)]
    assert reply.finished.provider != "cpu"
    assert max(mean_kl(a[None], b[None]) for a, b in zip(theirs, ours[: len(ids)], strict=True)) < 0.01
    theirs[:, tiny.END] = -np.inf
    assert (theirs.max(axis=1) - theirs[range(len(ids)), ids]).max() < NEAR_TIE
    return reply
