"""Renders the board, and handles its buttons."""

from engine import InputError, Notice
from engine.core.chat.messages import Message
from engine.core.options.params import option_notices
from playground.board.board import SAMPLE_COUNTS, SAMPLES, Board, SamplePair
from playground.board.figures import MEANINGS, figures, split_at_difference
from playground.board.samples import Sample, seeded
from playground.chat.attached_files import attachments_of
from playground.config.bench import Bench
from playground.config.open_in_config import open_in_config
from playground.config.panels import BOARD, IN_BOARD, IN_STRIP, PANEL
from playground.config.reply_views import EXAMPLES
from playground.config.tab import PLACE, PROMPT
from playground.settings.box_text import changes_between
from playground.settings.settings import Settings
from playground.store.conversation import UserMessage
from playground.store.pins import store_prompt_pin
from playground.store.tabs import TabFile
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Button, Session
from playground.web.templates import macros

EXCERPTS = "board-excerpts"
_UNDO = Button("Undo", "undo-board")
feature = Feature({SAMPLES: SAMPLE_COUNTS[0], EXCERPTS: False})
_html = macros("board/board.html")


@feature.watch(IN_BOARD)
def _update(session: Session) -> None:
    session[Board].update()


@feature.view("board-head", IN_BOARD)
def _head(session: Session) -> str:
    board, problem = session[Board], ""
    if not (pairs := board.pairs()):
        return str(_html.empty(EXAMPLES, session[Bench].turn))
    try:
        board.current()
    except InputError as error:
        problem = str(error)
    everything = [pair for pin_pairs in pairs.values() for pair in pin_pairs]
    before, after = figures([pair.before for pair in everything]), figures([pair.current for pair in everything])
    changes, counts = changes_between(board.kept, session[Settings].params), sorted(SAMPLE_COUNTS)
    return str(_html.head(pairs, everything, changes, problem, before, after, MEANINGS, counts))


@feature.view("sample-progress", IN_BOARD, IN_STRIP, is_live=True)
def _progress(session: Session) -> str:
    if not (writer := session[Board].writer):
        return str(_html.no_model(session.backend.host.is_opening))
    done, wanted = writer.progress()
    error = writer.task.error if writer.task else None
    return str(_html.progress(done, wanted, writer.is_stopped, error or "")) if done < wanted else ""


@feature.view("board", IN_BOARD, is_live=True)
def _board(session: Session) -> list[str]:
    board, entries = session[Board], []
    is_comparing = board.kept != session[Settings].params
    for at, (pin, pairs) in enumerate(board.pairs().items()):
        shown = [pair.current for pair in pairs]
        entries.append(_html.pin(at, pin, _notices(shown)))
        entries += [_pair(f"{at} {index}", pair, is_comparing, len(pairs) == 1) for index, pair in enumerate(pairs)]
    return entries


def _notices(samples: list[Sample | None]) -> list[Notice]:
    """Returns the samples' notices, except those about options, which are shown under the options."""
    replies = [sample.reply for sample in samples if sample and sample.reply.params and sample.reply.all_notices]
    shown = option_notices(replies[0].params) if replies and replies[0].params else []
    return [notice for reply in replies for notice in reply.all_notices if notice not in shown]


def _pair(subject: str, pair: SamplePair, is_comparing: bool, is_alone: bool) -> str:
    if not is_comparing or pair.status == "same":
        return str(_html.single(subject, pair.current, is_comparing, is_alone))
    old, new = (sample.reply.text if sample else "" for sample in (pair.before, pair.after))
    if pair.before and pair.before.result and pair.after and pair.after.result:
        return str(_html.both(subject, pair, split_at_difference(old, new), split_at_difference(new, old)))
    # Until the new sample is whole, the forecast says where the two part.
    kept = pair.forecast.kept if pair.forecast and pair.forecast.changes else None
    parts = [(text[:kept], text[kept:], "") if kept is not None else ("", "", text) for text in (old, new)]
    return str(_html.both(subject, pair, *parts))


def store_typed(session: Session, text: str) -> TabFile:
    """Stores the prompt that is typed on the Config tab, with its attached files, as a pin."""
    message = UserMessage.from_text(text, attachments_of(session, PROMPT)).message
    if not (message.content.strip() or message.pictures):
        raise InputError("The prompt is empty. Type something, or attach a file.")
    return store_prompt_pin([message])


def store_example(text: str) -> TabFile:
    return store_prompt_pin([Message.of("user", text)])


@feature.action("pin-typed", place=PLACE)
def _pin_typed(session: Session, action: Action) -> None:
    session[Board].pin(store_typed(session, action.text))
    session.record.files.pop(PROMPT, None)


@feature.action("pin-examples", place=PLACE)
def _pin_examples(session: Session, action: Action) -> None:
    session[Board].pin(*map(store_example, [action.subject] if action.subject else EXAMPLES))


@feature.action("pin-shown", place=PLACE)
def _pin_shown(session: Session, action: Action) -> None:
    if file := session[Board].store_shown():
        session[Board].pin(file)


@feature.action("unpin")
def _unpin(session: Session, action: Action) -> None:
    session[Board].unpin(action.subject)
    session.alert = Alert("Unpinned.", buttons=(Button("Undo", "undo-unpin"),))


@feature.action("undo-unpin")
def _undo_unpin(session: Session, action: Action) -> None:
    session[Board].undo_unpin()


@feature.action("keep-change", "revert-change")
def _keep_or_revert(session: Session, action: Action) -> None:
    board = session[Board]
    if not (changes := changes_between(board.kept, session[Settings].params)):
        return
    board.remember()
    if action.name == "keep-change":
        board.current()
        session[Settings].keep()
        words = "Kept " + ", ".join(f"{name} {new}" for name, _, new in changes)
    else:
        board.revert()
        words = "Back to " + ", ".join(f"{name} {old}" for name, old, _ in changes)
    session.alert = Alert(f"{words}.", buttons=(_UNDO,))


@feature.action("undo-board")
def _undo(session: Session, action: Action) -> None:
    session[Board].undo()


@feature.action("stop-samples", "resume-samples")
def _stop_or_resume(session: Session, action: Action) -> None:
    if writer := session[Board].writer:
        writer.stop() if action.name == "stop-samples" else writer.resume()


@feature.action("open-sample", place=PLACE)
def _open_sample(session: Session, action: Action) -> None:
    """Runs a sample again in the Reply panel, where its tokens can be inspected."""
    board, (at, index) = session[Board], action.numbers()
    pin, params = board.read(board.files)[at], board.current()
    seed = seeded(params, index + 1)[index].random_seed
    request = pin.request(params.replace(random_seed=seed) if params.random_seed >= 0 else params)
    turn = open_in_config(session, request.params, request.messages, seed, is_framed=request.is_framed)
    if pin.saved:
        board.opened_cases[turn.parent] = pin.saved, pin.number


@feature.action("show-board")
def _show_board(session: Session, action: Action) -> None:
    session.fields[PANEL] = BOARD
    session.effects.append(("tab", "Config"))
