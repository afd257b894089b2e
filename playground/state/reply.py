"""A reply, with all that is needed to show it, explain it and make it again."""

from dataclasses import dataclass, field

from engine import Finished, GeneratorParams, Progress, Started
from engine.core.recording import Beams, PromptInfo, TokenScore
from engine.worker.origin import Origin


@dataclass(eq=False)
class Reply:
    """`progress` is set while it waits, and `running` until it has ended in any way.

    Its last run was given the first `start_length` tokens, of which `already_drawn` counted as new. The user picked
    the tokens at `forced`. `sample` is its number among the samples of one request.
    """

    seed: int
    text: str = ""
    token_ids: tuple[int, ...] = ()
    scores: dict[int, TokenScore] = field(default_factory=dict)
    beams: list[Beams] = field(default_factory=list)
    forced: tuple[int, ...] = ()
    sample: int = 0
    start_length: int = 0
    already_drawn: int = 0
    params: GeneratorParams | None = None
    origin: Origin = field(default_factory=Origin)
    prompt: PromptInfo | None = None
    running: bool = True
    progress: Progress | None = None
    started: Started | None = None
    finished: Finished | None = None
    error: str = ""
    notices: tuple[str, ...] = ()

    @property
    def can_continue(self) -> bool:
        ended_itself = self.finished is not None and self.finished.finish_reason in ("eos", "stop")
        return bool(self.text) and not self.running and not ended_itself

    @property
    def tokens(self) -> tuple[int, ...]:
        """With the end token, if it drew one."""
        end = self.scores.get(len(self.token_ids))
        ended = self.finished is not None and self.finished.finish_reason == "eos"
        return (*self.token_ids, end.token_id) if end and ended else self.token_ids
