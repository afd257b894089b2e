"""Defines Reply, which accumulates the events of a running request into the text and details of one model reply."""

from dataclasses import dataclass, field, replace

from engine.core.chat.reply_format import PLAIN, ReplyFormat, ReplyParts
from engine.core.notices import Code, Notice
from engine.core.options.params import GeneratorParams, prompt_values
from engine.core.requests.events import Delta, Finished, Progress, Started
from engine.core.requests.internal_events import Accepted, AnyEvent, Beams, Ended, Moved, PromptInfo, TokenScore
from engine.core.requests.origin import Origin


@dataclass(eq=False)
class Reply:
    """One reply of a model, with everything needed to show it, explain it and reproduce it."""

    seed: int = 0
    text: str = ""
    token_ids: tuple[int, ...] = ()
    scores: dict[int, TokenScore] = field(default_factory=dict)
    beams: list[Beams] = field(default_factory=list)
    forced: tuple[int, ...] = ()  # The positions of the tokens that the user picked.
    typed_length: int = 0  # How many of the first characters of `text` the user typed.
    given_length: int = 0  # How many of the first tokens were given as text, and so were read with the prompt.
    row: int = 0  # The reply's index in the latest request that generated or continued it.
    sample: int = 0  # The reply's number in the request that began it.
    start_length: int = 0  # How many of the reply's tokens the latest request was given to continue from.
    already_drawn: int = 0  # How many of the given tokens count against max_new_tokens.
    params: GeneratorParams | None = None
    origin: Origin = field(default_factory=Origin)
    prompt: PromptInfo | None = None
    running: bool = True  # True until the request ends.
    progress: Progress | None = None  # Set while the reply waits.
    started: Started | None = None
    finished: Finished | None = None
    error: str = ""
    was_interrupted: bool = False  # The app ended while the reply was being generated.
    notices: tuple[Notice, ...] = ()
    reply_format: ReplyFormat = PLAIN

    def apply(self, event: AnyEvent) -> None:
        """Updates this reply with one event of its request. Events about the request's other replies are ignored."""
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
                self.notices, self.progress = (*self.notices, event), None
            case Moved():
                self.origin = event.origin

    def parts(self, call_id: str = "call_") -> ReplyParts:
        """Splits the text into reasoning, answer and tool calls. Tool call ids are `call_id` followed by 0, 1, ..."""
        is_whole = self.finished is not None or not self.running
        return self.reply_format.read(self.text, is_whole, call_id)

    @property
    def all_notices(self) -> tuple[Notice, ...]:
        """The notices about the reply's request, followed by those about what happened while it ran."""
        return (*(self.started.notices if self.started else ()), *self.notices)

    @property
    def ended_itself(self) -> bool:
        """Whether the reply ended at an end token or a stop text, as opposed to a limit, an error or cancellation."""
        return self.finished is not None and self.finished.finish_reason in ("eos", "stop")

    @property
    def speculated(self) -> bool:
        # The notices are checked too, because `prompt` may since have been rebuilt on a provider that can speculate.
        was_unavailable = self.started and any(one.code == Code.NO_SPECULATION for one in self.started.notices)
        return bool(self.prompt and self.params and self.prompt.speculates(self.params) and not was_unavailable)

    @property
    def can_continue(self) -> bool:
        return bool(self.text) and not self.running and not self.ended_itself

    @property
    def tokens(self) -> tuple[int, ...]:
        """The reply's token ids, followed by the end token if the model generated one."""
        end = self.scores.get(len(self.token_ids))
        ended = self.finished is not None and self.finished.finish_reason == "eos"
        return (*self.token_ids, end.token_id) if end and ended else self.token_ids

    def _begin(self, job: Accepted) -> None:
        if not self.origin.has_same_model(job.origin):
            # The model has changed, so the token ids recorded so far are meaningless.
            self.scores, self.forced = {}, ()
        if self._had_other_prompt(job):
            self.scores = {}
        self.params, self.seed = job.rows[self.row]
        if self.params.num_samples > 1:
            self.sample = self.row
        self.origin, self.prompt, self.reply_format = job.origin, job.prompt, job.prompt.reply_format
        self.start_length, self.already_drawn = job.start_length, job.already_drawn
        self.given_length = job.prompt.given_length
        self.running, self.finished, self.error, self.beams = True, None, "", []
        self.was_interrupted = False

    def _had_other_prompt(self, job: Accepted) -> bool:
        """Returns whether the tokens so far got their probabilities after another prompt than this request's."""
        if self.prompt:
            return list(self.prompt.ids) != list(job.prompt.ids)
        return self.params is not None and prompt_values(self.params) != prompt_values(job.rows[self.row][0])
