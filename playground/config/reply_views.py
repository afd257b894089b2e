"""The reply on the bench: its tokens, its exact prompt and its other versions."""

from functools import partial

from engine.core.requests.reply import Reply
from engine.core.tokens import common_length
from playground.chat.chatting import Chatting
from playground.chat.figures import figures
from playground.chat.transcript import EXAMPLES
from playground.config.bench import Bench
from playground.config.tokens import Pieces, legend, prompt_tokens, token_strip
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

_VERSIONS_SHOWN = 16
_PROMPT_TOKENS_SHOWN = 20_000
feature = Feature()
_html, _tokens_html = macros("config/reply_views.html"), macros("config/tokens.html")


class Looking(SessionState):
    pieces: Pieces | None = None
    shows_prompt = False


def _state(session: Session) -> object:
    bench = session[Bench]
    reply = bench.turn and bench.turn.reply
    return bench.state, reply and (reply.progress, reply.notices), session[Chatting].chat.version


@feature.view(
    "bench-reply", "Config", is_live=True, key=lambda session: (_state(session), session[Looking].shows_prompt)
)
def _reply(session: Session) -> str:
    if not (turn := session[Bench].turn):
        words = (
            "Run a prompt, then drag a slider. The chart follows at once, and the reply shows where it would change."
        )
        return str(parts.welcome("See what each slider does", words, "bench-example", EXAMPLES))
    path, shows_prompt = session[Chatting].conversation.path(), session[Looking].shows_prompt
    shown_figures, guesses = "" if turn.reply.running else figures(turn.reply), session[Bench].guesses(turn)
    return str(_html.reply(turn, path, shown_figures, legend(turn.reply.speculated), guesses, shows_prompt))


@feature.view("strip", "Config", is_live=True, key=lambda session: session[Bench].state)
def _strip(session: Session) -> list[str]:
    bench, looking = session[Bench], session[Looking]
    if not (turn := bench.turn):
        return []
    if not (turn.reply.token_ids or turn.reply.finished) or not (tokenizer := bench.tokenizer(turn.reply)):
        return [_html.plain(turn.reply.text)]
    if not looking.pieces or looking.pieces.tokenizer is not tokenizer:
        looking.pieces = Pieces(tokenizer)
    guesses = bench.guesses(turn) if turn.reply.speculated else None
    return token_strip(turn.reply, looking.pieces, guesses.guessed if guesses else ())


def _prompt_state(session: Session) -> object:
    turn = session[Bench].turn
    return session[Looking].shows_prompt and turn and (turn, turn.reply.prompt)


@feature.view("exact-prompt", "Config", key=_prompt_state)
def _exact_prompt(session: Session) -> str:
    turn = session[Bench].turn
    if not (session[Looking].shows_prompt and turn and (prompt := turn.reply.prompt)):
        return ""
    return str(exact_prompt(session, turn.reply)) + str(_html.replay_buttons(turn.number, prompt.ids.min() < 0))


def exact_prompt(session: Session, reply: Reply) -> str:
    if not (reply.prompt and (tokenizer := session[Bench].tokenizer(reply))):
        return ""
    ids = reply.prompt.ids
    tokens = _tokens_html.prompt(prompt_tokens(ids[-_PROMPT_TOKENS_SHOWN:].tolist(), tokenizer))
    html: str = _html.exact_prompt(tokens, len(ids), _PROMPT_TOKENS_SHOWN)
    return html


@feature.action("exact-prompt")
def _toggle_prompt(session: Session, action: Action) -> None:
    session[Looking].shows_prompt ^= True


@feature.view("bench-versions", "Config", key=lambda session: (_state(session), session[Bench].is_busy))
def _versions(session: Session) -> str:
    """Each from just before where it leaves the others."""
    bench, path = session[Bench], session[Chatting].conversation.path()
    versions = bench.versions(shown) if (shown := bench.turn) else []
    if len(versions) < 2 and (not shown or shown in path or shown.parent.is_raw):
        return ""
    rows = []
    for number, turn in list(enumerate(versions, 1))[-_VERSIONS_SHOWN:]:
        text, in_common = turn.reply.text, partial(common_length, turn.reply.text)
        fork = max((in_common(other.reply.text) for other in versions if other is not turn), default=0)
        rows.append((number, turn, "…" * (fork > 30) + text[max(0, fork - 30) : fork], text[fork : fork + 200]))
    return str(_html.versions(rows, shown, path))
