"""The API tab's views and actions: the server's address, and the log of API calls."""

import json
import time
from dataclasses import replace

from engine import InputError
from engine.core.chat.messages import Message
from engine.core.notices import Code, Notice
from engine.core.options.params import new_seed
from engine.core.options.table import OPTIONS
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.core.requests.request import Generate
from playground.api.samples import client_sample, curl_sample, powershell_sample, python_sample
from playground.backend.call_log import MAX_LOGGED_BYTES, MAX_LOGGED_CALLS, LoggedCall
from playground.chat.reply_stats import stats_line
from playground.config.open_in_config import open_in_config
from playground.config.reply_views import exact_prompt
from playground.experiments.cases import add_case
from playground.settings.settings import Settings
from playground.web.controls import container, view
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros
from playground.wording.basics import count

TAB = "API"
_SAMPLE = "api-sample"
feature = Feature()
_html = macros("calls/tab.html")


class ExpandedCall(SessionState):
    number = 0  # Zero while no call is expanded.


def build() -> None:
    with container(name="calls"):
        view("api-head", "api-sample", "api-log", "api-calls")


@feature.view("api-head", TAB)
def _head(session: Session) -> str:
    return str(_html.head(session.origin))


@feature.view("api-sample", TAB)
def _sample(session: Session) -> str:
    params, model, origin = session[Settings].params, session.backend.host.model, session.origin
    samples = {
        "curl": curl_sample(params, origin),
        "PowerShell": powershell_sample(params, origin),
        "Python": python_sample(params, origin),
        "OpenAI client": client_sample(params, origin, model.name if model else "default"),
    }
    shown = session.text(_SAMPLE) if session.text(_SAMPLE) in samples else "curl"
    return str(_html.sample(list(samples), shown, samples[shown]))


@feature.action("show-sample")
def _show_sample(session: Session, action: Action) -> None:
    session.fields[_SAMPLE] = action.subject


@feature.view("api-log", TAB)
def _log_switch(session: Session) -> str:
    log = session.backend.calls
    return str(_html.log(log.is_on, len(log.calls), MAX_LOGGED_CALLS, MAX_LOGGED_BYTES))


def _list_key(session: Session) -> object:
    return session[ExpandedCall].number, [(call.number, call.is_running) for call in session.backend.calls.calls]


@feature.view("api-calls", TAB, key=_list_key)
def _calls(session: Session) -> list[str]:
    rows, expanded = [], session[ExpandedCall].number
    for call in session.backend.calls.calls:
        clock = time.strftime("%H:%M:%S", time.localtime(call.time))
        rows.append(_html.call(call, clock, _prompt_summary(call), _outcome(call), call.number == expanded))
    return rows


def _detail_key(session: Session) -> object:
    call = session.backend.calls.find(session[ExpandedCall].number)
    return call and (call.number, call.is_running, [len(reply.token_ids) for reply in call.replies])


@feature.view("api-call", TAB, key=_detail_key)
def _detail(session: Session) -> str:
    call = session.backend.calls.find(session[ExpandedCall].number)
    if not (call and call.request):
        return ""
    params, reply = call.request.params, next(iter(call.replies), None)
    settings = [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), params.origin(name))
        for name, value in params.values.items()
        if params.origin(name) == "override" or value != OPTIONS[name].default
    ]
    prompt = exact_prompt(session, reply) if reply else ""
    replies = [(one, one.parts(), stats_line(one) if one.finished else "") for one in call.replies]
    return str(_html.detail(params.preset.name, settings, prompt, replies))


@feature.action("show-call")
def _toggle_call(session: Session, action: Action) -> None:
    expanded, [number] = session[ExpandedCall], action.numbers()
    expanded.number = 0 if expanded.number == number else number


@feature.action("log-calls")
def _set_logging(session: Session, action: Action) -> None:
    session.backend.calls.is_on = action.subject == "on"


@feature.action("clear-calls")
def _clear(session: Session, action: Action) -> None:
    session.backend.calls.clear()


@feature.action("open-call")
def _open(session: Session, action: Action) -> None:
    """Regenerates a logged API call's reply on the Config tab with the same seed, since API calls keep no logits."""
    (call, request), model = _logged_request(session, action), session.backend.host.current()
    seed = call.replies[0].seed if call.replies else new_seed()
    params = model.folder.with_model_defaults(request.params)
    if request.raw:  # Nothing was put around its text.
        framing = [name for name, option in OPTIONS.items() if option.shapes == "chat" and params.values[name]]
        params = params.replace(raw=True, **{name: OPTIONS[name].default for name in framing})
    turn = open_in_config(session, params, request.messages, seed)
    answered, loaded = call.replies[0].origin if call.replies else model.origin, model.origin
    if request.model != model.name:
        text = f"The API call was answered by {request.model}, but this reply is from {model.name}."
        turn.reply.notices += (Notice(Code.OTHER_MODEL, text),)
    elif not answered.has_same_model(loaded) or answered.provider != loaded.provider:
        then, now = (f"{one.precision} on {PROVIDER_TITLES[one.provider]}" for one in (answered, loaded))
        change = f"was answered in {then}, and this reply in {now}" if then != now else "was answered by other weights"
        text = f"The API call {change}, so the two may differ."
        turn.reply.notices += (Notice(Code.OTHER_MODEL, text),)
    elif _outcome(call) == "scored":
        text = "The API call only scored its prompt. This reply is a new continuation of that prompt."
        turn.reply.notices += (Notice(Code.OTHER_PROMPT, text),)
    elif call.request and call.request.input_ids:
        text = "The API call sent token ids. Their text was tokenised again, so the ids may differ."
        turn.reply.notices += (Notice(Code.OTHER_PROMPT, text),)


@feature.action("add-call")
def _add_as_case(session: Session, action: Action) -> None:
    call, request = _logged_request(session, action)
    reply = next((reply for reply in call.replies if reply.finished), None)
    needs = [name for name in ("tools", "json_schema") if request.params.values[name]]
    if request.raw:
        needs.append("raw")
    advice = f" A case does not store the call's settings, so set {' and '.join(needs)} yourself." if needs else ""
    add_case(session, request.messages, reply, advice)


def _logged_request(session: Session, action: Action) -> tuple[LoggedCall, Generate]:
    """Returns the logged API call whose button was pressed, and its request, with any token ids decoded to text."""
    call = session.backend.calls.find(action.numbers()[0])
    if not (call and (request := call.request)):
        raise InputError("That API call is no longer in the log. Send it again.")
    if request.input_ids is None:
        return call, request
    if not (call.replies and (prompt := call.replies[0].prompt) and prompt.tokenizer_file.is_file()):
        raise InputError("No tokenizer is available to decode this call's token ids. Send its prompt as text.")
    text = session.backend.logit_cache.tokenizer(prompt.tokenizer_file).decode_with_markers(request.input_ids, None)
    return call, replace(request, messages=(Message.of("user", text),), input_ids=None, raw=True)


def _outcome(call: LoggedCall) -> str:
    if call.is_running:
        return "running"
    if call.was_abandoned:
        return "stopped"
    if call.error:
        return "failed" if call.replies else "refused"
    has_reply = any(reply.finished for reply in call.replies)
    return count(sum(len(reply.token_ids) for reply in call.replies), "token") if has_reply else "scored"


def _prompt_summary(call: LoggedCall) -> str:
    request = call.request
    if request and request.messages:
        last = request.messages[-1]
        text = last.content or ("A picture" if last.pictures else "")
        return f"Tool result: {text}" if last.results else text
    return f"{len(request.input_ids or ()):,} token ids" if request else call.excerpt or "An empty request body"
