"""Validates requests and builds their prompts in the caller's thread, so that a bad request fails at once."""

import hashlib
from dataclasses import replace

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.params import GeneratorParams, new_seed, option_notices, refuse_conflicts
from engine.core.requests.events import Started
from engine.core.requests.internal_events import PromptInfo
from engine.core.requests.request import Generate, Request, Rescore, Score
from engine.generation.budget import MemoryBudget
from engine.generation.sequence import option_start_ids, prefilled_length
from engine.generation.validated import ValidatedRequest
from engine.runtime.loaded import LoadResult
from engine.text.framing import encode_reply_start
from engine.text.prompt import Prompt, PromptBuilder
from engine.text.tokenizer import Tokenizer


class Intake:
    def __init__(self, loaded: LoadResult, tokenizer: Tokenizer) -> None:
        folder, abilities = loaded.plan.folder, loaded.abilities
        self.loaded, self._tokenizer = loaded, tokenizer
        self.prompts = PromptBuilder(folder, tokenizer, abilities.vocab_size, abilities.context_length)
        self._budget = MemoryBudget(loaded, self.prompts)

    def validate(self, request: Request) -> tuple[ValidatedRequest, Started]:
        """Returns the request with its prompt built, and its Started event. Raises InputError if it cannot run."""
        rows = self._seeded_rows(request)
        params, seed = rows[0]
        start, uncounted = self._reply_start(request, params)
        nearest = nearest_examples(request, params)
        prompt = self.prompts.build(request, with_examples(params, nearest), uncounted)
        notices = [*option_notices(params), *prompt.notices]
        notices += self._speed_notices(request, prompt, len(rows) * params.num_beams)
        obstacle = self.loaded.abilities.why_no_speculation
        if obstacle and any(row_params.speculate for row_params, _ in rows):
            notices.append(Notice(Code.NO_SPECULATION, f"speculate has no effect: {obstacle}."))
        if request.check_memory:
            self._budget.check(request, prompt, params, uncounted)
        info = self._prompt_info(prompt, params, tuple(example["assistant"] for example in nearest))
        info = replace(info, given_length=self._given_length(request, params, start))
        validated = ValidatedRequest(request, prompt, info, rows, start, uncounted)
        if isinstance(request, Generate):
            # This raises if the model cannot use a logit bias or a constraint, or the reply start breaks a constraint.
            for row in range(1 + len(request.variants)):
                validated.sequence(row, self._tokenizer).sampler.history(start)
        started = Started(
            params=params,
            seed=seed,
            prompt_tokens=len(prompt.ids),
            image_tokens=prompt.image_tokens,
            context_length=validated.info.limit(params),
            estimated_memory_bytes=self._budget.estimate_batch(prompt, [params for params, _ in rows], uncounted).total,
            dropped_messages=prompt.dropped_messages,
            unseen_images=prompt.unseen_images,
            notices=tuple(notices),
            nearest_examples=tuple((example["user"], example["assistant"]) for example in nearest),
        )
        return validated, started

    def _seeded_rows(self, request: Request) -> tuple[tuple[GeneratorParams, int], ...]:
        """Returns a (params, random seed) pair for each reply requested, with the model's defaults filled in."""
        variants = request.variants if isinstance(request, Generate) else ()
        rows = [self.loaded.plan.folder.with_model_defaults(params) for params in (request.params, *variants)]
        for params in rows:
            refuse_conflicts(params)
        random_seed = new_seed()
        seeded = tuple((params, params.random_seed if params.random_seed >= 0 else random_seed) for params in rows)
        first, seed = seeded[0]
        if variants or not isinstance(request, Generate):
            return seeded
        if first.num_beams > 1:
            return seeded * first.num_return_sequences
        return tuple((first, (seed + sample) % 2**63) for sample in range(first.num_samples))

    def _reply_start(self, request: Request, params: GeneratorParams) -> tuple[tuple[int, ...], int]:
        """Returns the token ids given as the reply's beginning, and how many are exempt from max_new_tokens."""
        if not isinstance(request, Generate | Rescore):
            return (), 0
        start = (request.reply_start or params.reply_start) if isinstance(request, Generate) else request.reply
        ids = encode_reply_start(self._tokenizer, start, params) if isinstance(start, str) else start
        self.prompts.check_ids(ids)
        return ids, len(ids) - request.already_drawn

    def _given_length(self, request: Request, params: GeneratorParams, start: tuple[int, ...]) -> int:
        is_text = isinstance(request, Generate) and isinstance(request.reply_start, str)
        given = len(start) if is_text else request.given_length
        return given if given > prefilled_length(start, option_start_ids(params, self._tokenizer)) else 0

    def _speed_notices(self, request: Request, prompt: Prompt, width: int) -> list[Notice]:
        """Returns warnings if this model runs the request slowly. Raises InputError for a text too long to score."""
        abilities = self.loaded.abilities
        if isinstance(request, Score) and not (abilities.gives_all_logits and abilities.takes_chunks):
            switch = abilities.rope_switch
            if switch and not abilities.gives_all_logits and len(prompt.ids) > switch.length + 1:
                raise InputError(
                    f"This build gives logits for the last token only, so it cannot score more than "
                    f"{switch.length + 1:,} tokens. Score a shorter text, or use a build that gives all logits."
                )
            slow = "This build or provider cannot score a text in chunks, so scoring is as slow as generating."
            return [Notice(Code.SLOW_PATH, slow)]
        if width > 1 and not abilities.takes_batches:
            slow = "This provider cannot run a batch, so beams and samples run one by one, which is slower."
            return [Notice(Code.SLOW_PATH, slow)]
        return []

    def _prompt_info(self, prompt: Prompt, params: GeneratorParams, nearest_answers: tuple[str, ...]) -> PromptInfo:
        plan, abilities = self.loaded.plan, self.loaded.abilities
        digest = hashlib.sha256(f"{plan.folder.fingerprint} {plan.provider}".encode() + prompt.keys.tobytes())
        return PromptInfo(
            int.from_bytes(digest.digest()[:7]),
            prompt.ids,
            prompt.completion,
            prompt.end_ids,
            abilities.vocab_size,
            abilities.context_length,
            plan.folder.tokenizer_file,
            prompt.reply_format,
            can_speculate=not abilities.why_no_speculation,
            closing_id=self.prompts.format_for(params).closing_among(prompt.end_ids),
            nearest_answers=nearest_answers,
        )


def nearest_examples(request: Request, params: GeneratorParams) -> list[dict[str, str]]:
    """Returns the examples that the option example_pool has for a request's last question."""
    questions = [message.text for message in request.messages if message.role == "user"]
    if not (params.example_pool and params.nearest_examples and questions) or request.raw:
        return []
    from engine.evaluation.example_pool import load_pool  # The readers of case files are slow to import.

    template = params.prompt_template
    pool = load_pool(params.example_pool, anywhere=request.may_read_files, template=template)
    return pool.nearest(questions[-1], params.nearest_examples, template)


def with_examples(params: GeneratorParams, more: list[dict[str, str]]) -> GeneratorParams:
    return params.replace(examples=[*params.examples, *more]) if more else params
