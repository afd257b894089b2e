"""Renders the reply shown on the Config tab: its tokens, its exact prompt and its other versions."""

from markupsafe import Markup

from engine.core.options.inertness import greedy_cause
from engine.core.requests.reply import Reply
from engine.core.tokens import common_prefix_length
from playground.chat.current_chat import CurrentChat
from playground.chat.reply_stats import stats_line
from playground.config.bench import Bench
from playground.config.panels import IN_REPLY
from playground.config.tokens import TINTS, TokenTextDecoder, prompt_tokens, token_strip
from playground.settings.box_text import changes_between
from playground.store.conversation import Turn
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

# A smaller estimated gain from speculation is within the noise, and is not offered.
_LEAST_SPEEDUP = 1.1
_PROMPT_TOKENS_SHOWN = 20_000
EXAMPLES = (
    "Why is the sky blue?",
    "Write a four-line poem about a lighthouse.",
    "Write a Python function that reverses a string.",
    "Suggest five names for a bakery.",
)
feature = Feature()
_html, _tokens_html = macros("config/reply_views.html"), macros("config/tokens.html")


class ReplyViewState(SessionState):
    decoder: TokenTextDecoder | None = None
    shows_prompt = False


def _reply_key(session: Session) -> object:
    bench, shows_prompt = session[Bench], session[ReplyViewState].shows_prompt
    reply = bench.turn and bench.turn.reply
    return bench.state, reply and (reply.progress, reply.notices), session[CurrentChat].chat.version, shows_prompt


@feature.view("bench-question", IN_REPLY, key=_reply_key)
def _question(session: Session) -> str:
    if not (turn := session[Bench].turn):
        hint = "Run a prompt, then drag a slider to see the new token probabilities and where the reply would change."
        return str(parts.welcome("See what each slider does", hint, "bench-example", EXAMPLES))
    return str(_html.question(turn, session[CurrentChat].conversation.path()))


@feature.view("bench-reply", IN_REPLY, is_live=True, key=_reply_key)
def _reply(session: Session) -> str:
    if not (turn := session[Bench].turn):
        return ""
    stats = "" if turn.reply.running else stats_line(turn.reply)
    legend, speculation = _tokens_html.legend(TINTS, turn.reply.speculated), session[Bench].speculation(turn)
    if speculation and not turn.reply.speculated and max(speculation.speedups, default=0) < _LEAST_SPEEDUP:
        speculation = None
    return str(_html.reply(turn, stats, legend, speculation, session[ReplyViewState].shows_prompt))


@feature.view("strip", IN_REPLY, is_live=True, key=lambda session: session[Bench].state)
def _strip(session: Session) -> list[str]:
    bench, state = session[Bench], session[ReplyViewState]
    if not (turn := bench.turn):
        return []
    if not (turn.reply.token_ids or turn.reply.finished) or not (tokenizer := bench.tokenizer(turn.reply)):
        return [_html.plain(turn.reply.text)]
    if not state.decoder or state.decoder.tokenizer is not tokenizer:
        state.decoder = TokenTextDecoder(tokenizer)
    speculation = bench.speculation(turn) if turn.reply.speculated else None
    return token_strip(turn.reply, state.decoder, speculation.drafted if speculation else ())


def _prompt_key(session: Session) -> object:
    turn = session[Bench].turn
    return session[ReplyViewState].shows_prompt and turn and (turn, turn.reply.prompt)


@feature.view("exact-prompt", IN_REPLY, key=_prompt_key)
def _exact_prompt(session: Session) -> str:
    turn = session[Bench].turn
    if not (session[ReplyViewState].shows_prompt and turn and (prompt := turn.reply.prompt)):
        return ""
    return str(exact_prompt(session, turn.reply)) + str(_html.replay_buttons(turn.number, prompt.ids.min() < 0))


def exact_prompt(session: Session, reply: Reply) -> str:
    if not (reply.prompt and (tokenizer := session[Bench].tokenizer(reply))):
        return ""
    ids = reply.prompt.ids
    tokens = prompt_tokens(ids[-_PROMPT_TOKENS_SHOWN:].tolist(), tokenizer)
    return Markup(_tokens_html.prompt(tokens, len(ids), _PROMPT_TOKENS_SHOWN))


@feature.action("exact-prompt")
def _toggle_prompt(session: Session, action: Action) -> None:
    session[ReplyViewState].shows_prompt = not session[ReplyViewState].shows_prompt


@feature.view("bench-versions", IN_REPLY, key=lambda session: (_reply_key(session), session[Bench].is_busy))
def _versions(session: Session) -> str:
    """Lists the versions of the shown reply, quoting each from just before it diverges from the one before it."""
    shown, path = session[Bench].turn, session[CurrentChat].conversation.path()
    versions = session[Bench].versions(shown) if shown else []
    if len(versions) < 2:
        return ""
    rows = []
    for index, turn in enumerate(versions):
        text, neighbour = turn.reply.text, versions[index - 1 if index else 1]
        common = common_prefix_length(text, neighbour.reply.text)
        common = 0 if text == neighbour.reply.text else common
        before = "…" + text[common - 30 : common].split(" ", 1)[-1] if common > 30 else text[:common]
        rows.append((turn, _what_changed(neighbour, turn) if index else "", before, text[common : common + 200]))
    return str(_html.versions(rows, shown, path))


def _what_changed(earlier: Turn, turn: Turn) -> str:
    """Names the settings in which a version differs from the one before it."""
    before, after = earlier.reply.params, turn.reply.params
    if not (before and after):
        return ""
    changes = {name: new for name, _, new in changes_between(before, after)}
    if (seed := changes.pop("random_seed", "")) and not greedy_cause(after):
        changes["seed"] = seed
    return ", ".join(f"{name} {new}" for name, new in changes.items())
