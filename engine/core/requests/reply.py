"""A reply, with all that is needed to show it, explain it and make it again."""

from dataclasses import dataclass, field, replace

from engine.core.chat.reply_format import PLAIN, ReplyFormat, ReplyParts
from engine.core.options.params import GeneratorParams
from engine.core.requests.events import Delta, Finished, Notice, Progress, Started
from engine.core.requests.internal_events import Accepted, AnyEvent, Beams, Ended, Moved, PromptInfo, TokenScore
from engine.core.requests.origin import Origin

NO_SPECULATION = "speculate has no effect"


@dataclass(eq=False)
class Reply:
    """`progress` is set while it waits, and `running` until its job has ended in any way.

    It is reply number `row` of its last job. That job was given the first `start_length` tokens, of which
    `already_drawn` counted as new. The user picked the tokens at `forced`. `sample` is its number among the samples
    of the request that began it. The first `typed_length` characters of its text are the user's own.
    """

    seed: int = 0
    text: str = ""
    token_ids: tuple[int, ...] = ()
    scores: dict[int, TokenScore] = field(default_factory=dict)
    beams: list[Beams] = field(default_factory=list)
    forced: tuple[int, ...] = ()
    typed_length: int = 0
    row: int = 0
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
    reply_format: ReplyFormat = PLAIN

    def apply(self, event: AnyEvent) -> None:
        """The one fold of a job's events. Those of other rows change nothing."""
        match event:
            case Delta() | TokenScore() | Finished() if event.row != self.row:
                pass
            case Delta():
                self.text = event.text if event.replace else self.text + event.text
                self.token_ids = event.token_ids if event.replace else self.token_ids + event.token_ids
                self.progress = None
            case TokenScore():
                self.scores[event.position], self.progress = replace(event, logits=None, row=0), None
            case Finished():
                self.finished, self.progress = event, None
            case Beams():
                self.beams[event.step :] = [event]
            case Accepted():
                self._begin(event)
            case Started():
                self.started = event
            case Ended():
                self.error = str(event.error) if event.error and not self.finished else ""
                self.progress, self.running = None, False
            case _ if self.finished:
                pass
            case Progress():
                self.progress = event
            case Notice():
                self.notices, self.progress = (*self.notices, event.text), None
            case Moved():
                self.origin = event.origin

    def parts(self, call_id: str = "call_") -> ReplyParts:
        """`text` is all that the model wrote, with its markers. Each call's number is put after `call_id`."""
        is_whole = self.finished is not None or not self.running
        return self.reply_format.read(self.text, is_whole, call_id)

    @property
    def ended_itself(self) -> bool:
        return self.finished is not None and self.finished.finish_reason in ("eos", "stop")

    @property
    def speculated(self) -> bool:
        """Its `prompt` may have been built again since, on a provider that can do what the first could not."""
        could_not = self.started and any(note.startswith(NO_SPECULATION) for note in self.started.notes)
        return bool(self.prompt and self.params and self.prompt.speculates(self.params) and not could_not)

    @property
    def can_continue(self) -> bool:
        return bool(self.text) and not self.running and not self.ended_itself

    @property
    def tokens(self) -> tuple[int, ...]:
        """With the end token, if it drew one."""
        end = self.scores.get(len(self.token_ids))
        ended = self.finished is not None and self.finished.finish_reason == "eos"
        return (*self.token_ids, end.token_id) if end and ended else self.token_ids

    def _begin(self, job: Accepted) -> None:
        if self.origin.fingerprint != job.origin.fingerprint:
            # Another model's ids mean nothing to this one.
            self.scores, self.forced = {}, ()
        self.params, self.seed = job.rows[self.row]
        self.sample = self.row if self.params.num_samples > 1 else self.sample
        self.origin, self.prompt, self.reply_format = job.origin, job.prompt, job.prompt.reply_format
        self.start_length, self.already_drawn = job.start_length, job.already_drawn
        self.running, self.finished, self.error, self.beams = True, None, "", []
