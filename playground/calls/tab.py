"""The API tab: the server's address, and the log of its calls."""

import json
import time
from dataclasses import replace

from engine import InputError
from engine.core.chat.messages import Message
from engine.core.options.params import new_seed
from engine.core.options.table import OPTIONS
from engine.core.requests.request import Generate
from playground.backend.call_log import CLIENT_LEFT, MAX_LOGGED_BYTES, MAX_LOGGED_CALLS, LoggedCall
from playground.chat.figures import figures
from playground.config.opening import open_on_bench
from playground.config.reply_views import exact_prompt
from playground.experiments.cases import add_case
from playground.web.controls import container, view
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros
from playground.wording.basics import count

TAB = "API"
feature = Feature()
_html = macros("calls/tab.html")


class Reading(SessionState):
    """The number of the call that is unfolded."""

    number = 0


def build() -> None:
    with container(name="calls"):
        view("api-head", "api-calls")


@feature.view("api-head", TAB)
def _head(session: Session) -> str:
    log = session.backend.calls
    return str(_html.head(session.origin, log.is_on, len(log.calls), MAX_LOGGED_CALLS, MAX_LOGGED_BYTES))


def _state(session: Session) -> object:
    calls = session.backend.calls.calls
    return session[Reading].number, [(call.number, call.is_open) for call in calls]


@feature.view("api-calls", TAB, key=_state)
def _calls(session: Session) -> list[str]:
    return [
        _html.call(
            call,
            time.strftime("%H:%M:%S", time.localtime(call.time)),
            _asked(call),
            _outcome(call),
            call.number == session[Reading].number,
        )
        for call in session.backend.calls.calls
    ]


def _detail_state(session: Session) -> object:
    call = session.backend.calls.find(session[Reading].number)
    return call and (call.number, call.is_open, [len(reply.token_ids) for reply in call.replies])


@feature.view("api-call", TAB, key=_detail_state)
def _detail(session: Session) -> str:
    call = session.backend.calls.find(session[Reading].number)
    if not (call and call.request):
        return ""
    params, reply = call.request.params, next(iter(call.replies), None)
    settings = [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), params.origin(name))
        for name, value in params.values.items()
        if params.origin(name) == "override" or value != OPTIONS[name].default
    ]
    prompt = exact_prompt(session, reply) if reply else ""
    replies = [(one, one.parts(), figures(one) if one.finished else "") for one in call.replies]
    return str(_html.detail(params.preset.name, settings, prompt, replies))


@feature.action("show-call")
def _show(session: Session, action: Action) -> None:
    reading, [number] = session[Reading], action.numbers()
    reading.number = 0 if reading.number == number else number


@feature.action("log-calls")
def _switch(session: Session, action: Action) -> None:
    session.backend.calls.is_on = action.subject == "on"


@feature.action("clear-calls")
def _clear(session: Session, action: Action) -> None:
    session.backend.calls.clear()


@feature.action("open-call")
def _open(session: Session, action: Action) -> None:
    """It is run again with its seed, since the API keeps no logits."""
    (call, request), model = _request(session, action), session.backend.host.current()
    seed = call.replies[0].seed if call.replies else new_seed()
    turn = open_on_bench(
        session, model.folder.with_model_defaults(request.params), request.messages, seed, is_raw=request.raw
    )
    if request.model != model.name:
        turn.reply.notices += (f"The call was answered by {request.model}, and this reply is from {model.name}.",)
    elif _outcome(call) == "scored":
        turn.reply.notices += ("The call only scored its prompt. Here the model goes on from it.",)
    elif call.request and call.request.input_ids:
        turn.reply.notices += ("The call gave token ids. Here their text is tokenised again, perhaps otherwise.",)


@feature.action("add-call")
def _add(session: Session, action: Action) -> None:
    call, request = _request(session, action)
    reply = next((reply for reply in call.replies if reply.finished), None)
    needs = [name for name in ("tools", "json_schema") if request.params.values[name]] + ["raw"] * request.raw
    more = f" A case has no settings, so set {' and '.join(needs)} yourself." if needs else ""
    add_case(session, request.messages, reply, more)


def _request(session: Session, action: Action) -> tuple[LoggedCall, Generate]:
    """With token ids written out as text."""
    call = session.backend.calls.find(action.numbers()[0])
    if not (call and (request := call.request)):
        raise InputError("That call is no longer in the log. Send it again.")
    if request.input_ids is None:
        return call, request
    if not (call.replies and (prompt := call.replies[0].prompt) and prompt.tokenizer_file.is_file()):
        raise InputError("This call has only token ids, which no model here has read. Send its prompt as text.")
    text = session.backend.kept.tokenizer(prompt.tokenizer_file).decode_marked(request.input_ids, None)
    return call, replace(request, messages=(Message.of("user", text),), input_ids=None, raw=True)


def _outcome(call: LoggedCall) -> str:
    if call.is_open:
        return "running"
    if call.error:
        return "stopped" if call.error == CLIENT_LEFT else "failed" if call.replies else "refused"
    is_written = any(reply.finished for reply in call.replies)
    return count(sum(len(reply.token_ids) for reply in call.replies), "token") if is_written else "scored"


def _asked(call: LoggedCall) -> str:
    request = call.request
    if request and request.messages:
        last = request.messages[-1]
        return "Result: " * bool(last.results) + (last.content or "A picture" * bool(last.pictures))
    return f"{len(request.input_ids or ()):,} token ids" if request else call.excerpt or "An empty body"
