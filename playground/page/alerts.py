"""The views shown on every tab: background tasks, the warning about unsaved work, and the latest alert."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from playground.background.host import Opening
from playground.background.tasks import Task
from playground.chat.current_chat import CurrentChat
from playground.config.bench_chat import BenchChat
from playground.store.saver import describe_unsaved
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Session
from playground.web.templates import alert_in, macros
from playground.wording.basics import describe_progress

feature = Feature()
feature.view("toast")(partial(alert_in, "toast"))
_html = macros("page/alerts.html")


@feature.view("tasks")
def _tasks(session: Session) -> str:
    """Renders the background task menu, without model loads and this browser tab's replies, which show elsewhere."""
    own = session[CurrentChat].chat.reply_task, session[BenchChat].chat.reply_task
    tasks = session.backend.host.runner.listed()
    return task_menu([task for task in tasks if not isinstance(task, Opening) and task not in own])


def task_menu(tasks: Sequence[Task]) -> str:
    """Renders the menu of tasks. Tasks with the same title and owner, such as one client's API calls, share a row."""
    alike: dict[tuple[str, tuple[str, ...]], list[Task]] = defaultdict(list)
    for task in tasks:
        alike[task.title, task.owner].append(task)
    return str(_html.tasks(len(tasks), [(group, _status(group)) for group in alike.values()])) if tasks else ""


def _status(tasks: Sequence[Task]) -> str:
    if all(task.cancelled.is_set() for task in tasks):
        return "stopping"
    waits = [progress for task in tasks if (progress := task.status())]
    return describe_progress(waits[0]) if len(waits) == len(tasks) else "running"


@feature.action("stop-task")
def _stop(session: Session, action: Action) -> None:
    for task_id in action.subject.split():
        session.backend.host.runner.cancel(task_id)


@feature.view("unsaved")
def _unsaved(session: Session) -> str:
    if not (unsaved := session.backend.saver.unsaved):
        return ""
    chat = next(iter(session.backend.chats.unsaved), None)
    return str(_html.unsaved(describe_unsaved(unsaved), unsaved[0].save_error, chat))


@feature.action("dismiss-alert")
def _dismiss(session: Session, action: Action) -> None:
    """Handles an alert's close button by doing nothing, since every button press already clears the current alert."""


@feature.action("failed")
def _show_failure(session: Session, action: Action) -> None:
    """Shows an alert for a failed upload or download. The browser reports these, as they bypass the WebSocket."""
    session.alert = Alert(action.text, "error")
