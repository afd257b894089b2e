"""The experiment form's editable lists, such as its cases and variants, with undo for removed items.

A list is stored as one field of space-separated item ids, and each item's own fields are named after its id.
"""

import json
from collections.abc import Iterable, Mapping

from playground.web.feature import Action, Feature
from playground.web.session import Alert, Button, Session

TAB = "Experiments"
feature = Feature()
_LAST_ID, _REMOVED, _EXAMPLE = "last-item", "removed-items", "example-content"
_MAX_UNDO = 20


def items(session: Session, name: str) -> list[str]:
    return session.text(name).split()


def field(item: str, part: str) -> str:
    """Returns the name of the form input for one part of a list item, such as "item-3-prompt" for a case's prompt."""
    return f"item-{item}-{part}"


def add_item(session: Session, name: str, parts: Mapping[str, str] | None = None) -> str:
    """Appends an item to the form's list `name` and returns its id. `parts` has the initial text of its inputs."""
    item = session.fields[_LAST_ID] = str(int(session.text(_LAST_ID) or 0) + 1)
    session.fields[name] = " ".join([*items(session, name), item])
    session.fields.update({field(item, part): text for part, text in (parts or {}).items()})
    return item


def mark_as_example(session: Session, added: Iterable[tuple[str, str]], inputs: Iterable[str]) -> None:
    """Records what an example card has filled in: items, each as its list's name and its id, and single inputs."""
    listed, single = json.loads(session.text(_EXAMPLE) or "[[], {}]")
    listed += [(name, item, _content(session, item)) for name, item in added]
    session.fields[_EXAMPLE] = json.dumps([listed, single | {name: session.text(name) for name in inputs}])


def remove_example(session: Session, cases: str) -> bool:
    """Removes what example cards have filled in, and returns whether anything went.

    Once the user has edited or removed a part, the design is theirs: only an unedited item of the list `cases` goes.
    """
    listed, single = json.loads(session.text(_EXAMPLE) or "[[], {}]")
    session.fields.pop(_EXAMPLE, None)
    unedited = [(name, item) for name, item, content in listed if content == _content(session, item)]
    unedited = [(name, item) for name, item in unedited if item in items(session, name)]
    is_untouched = len(unedited) == len(listed) and all(session.text(name) == text for name, text in single.items())
    removed = [(name, item) for name, item in unedited if is_untouched or name == cases]
    for name, item in removed:
        session.fields[name] = " ".join(one for one in items(session, name) if one != item)
        _forget(session, item)
    for name in single if is_untouched else ():
        del session.fields[name]
    return bool(removed)


def _content(session: Session, item: str) -> dict[str, str]:
    everything = (*session.fields.items(), *session.record.files.items())
    return {name: str(content) for name, content in everything if content and name.startswith(field(item, ""))}


@feature.action("remove-item")
def _remove(session: Session, action: Action) -> None:
    """Removes an item from a list in the experiment form. The last 20 removed items are kept for Undo."""
    name, item = action.subject.split()
    if item in (listed := items(session, name)):
        session.fields[name] = " ".join(one for one in listed if one != item)
        removed = [*items(session, _REMOVED), f"{name}:{item}"]
        for old in removed[:-_MAX_UNDO]:
            _forget(session, old.partition(":")[2])
        session.fields[_REMOVED] = " ".join(removed[-_MAX_UNDO:])
        session.alert = Alert("Removed.", buttons=(Button("Undo", "restore-item"),))
    session.focus(f"#add-to-{name}")


@feature.action("restore-item")
def _restore(session: Session, action: Action) -> None:
    if removed := items(session, _REMOVED):
        name, item = removed.pop().split(":")
        session.fields[name] = " ".join(sorted([*items(session, name), item], key=int))
        session.fields[_REMOVED] = " ".join(removed)
    if removed:
        session.alert = Alert("Restored.", buttons=(Button("Undo the previous removal", "restore-item"),))


def _forget(session: Session, item: str) -> None:
    for inner in items(session, field(item, "texts")):
        _forget(session, inner)
    for store in (session.fields, session.record.files):
        for name in [name for name in store if name.startswith(field(item, ""))]:
            del store[name]
