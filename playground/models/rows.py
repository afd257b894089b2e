"""The Models tab's list: a row for each model with its abilities and cost, and the filter above them."""

from dataclasses import dataclass, replace

from engine import EngineError
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.discovery import discovered_models
from engine.experiments.training.chat_check import describe_chat_check
from engine.preview import Preview
from playground.models.costs import Cost, Room, cost_of
from playground.models.header import model_list_key
from playground.models.load_form import LoadForm
from playground.models.model_list import ModelEntry, list_models
from playground.models.previews import Previews
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros
from playground.wording.calibration import describe_calibration
from playground.wording.teaching import describe_training

FILTER = "model-filter"
# For each fact of a Preview: the filter's button, and what a row says if the fact holds, does not, or is unknown.
_LABELS = {
    "pictures": ("Sees pictures", "Sees pictures", "No pictures", "Pictures: unknown"),
    "thinks": ("Thinks", "Thinks", "No thinking", "Thinking: unknown"),
    "tools": ("Calls tools", "Calls tools", "Not trained for tools", "Tools: unknown"),
    "runs": ("Runs here", "Runs on {}", "Does not run on {}", "{}: unknown"),
    "exports": ("Exports to genai", "Exports to genai", "No genai export", "Export: unknown"),
}
feature = Feature({FILTER: ""})
_html = macros("models/rows.html")


class RequiredAbilities(SessionState):
    """The names of the facts that must hold of a model for it to be shown."""

    names = frozenset[str]()


@dataclass(frozen=True)
class Row:
    entry: ModelEntry
    preview: Preview
    cost: Cost
    error: EngineError | None  # Why the user's check failed.
    can_check: bool
    is_checking: bool

    @property
    def badges(self) -> list[tuple[str, bool | None, str]]:
        """The label, truth and explanation of each of the model's abilities."""
        title, column = PROVIDER_TITLES[self.preview.provider], {True: 1, False: 2, None: 3}
        facts = self.preview.facts.items()
        return [(_LABELS[name][column[fact.holds]].format(title), fact.holds, fact.why) for name, fact in facts]

    def matches(self, words: str) -> bool:
        """Returns whether each of the `words` is in the model's entry, or in the label of an ability that it has."""
        text = " ".join([self.entry.search_text, *(label for label, holds, _ in self.badges if holds)]).casefold()
        return all(word in text for word in words.casefold().split())

    @property
    def download_size(self) -> str:
        """The catalogue knows a size only to a tenth of a gigabyte."""
        return f"{self.cost.download / 1e9:.1f} GB" if self.entry.catalogue else byte_size(self.cost.download)

    @property
    def location(self) -> str:
        entry, cached = self.entry, self.entry.discovered
        on_disk = byte_size(sum(item.size for item in entry.stored))
        if cached and entry.folder:
            return f"{byte_size(sum(cached.builds.values()))} in the cache of {cached.program}"
        if entry.made_here:
            return f"{entry.made_here.capitalize()} here"
        if entry.folder:
            return "Your folder" if entry.is_ready else "Folder not found"
        if entry.is_ready or (entry.stored and not entry.source):
            return f"On disk, {on_disk}"
        download = f"{self.download_size} download" if self.cost.download else "Needs a download"
        is_interrupted = any(item.is_interrupted for item in entry.stored)
        return f"{download}; partly downloaded, {on_disk}" if is_interrupted else download

    @property
    def history(self) -> list[tuple[str, str]]:
        """What this app calibrated or trained the model on, and what it has forgotten, as notices with their kinds."""
        if self.entry.calibration:
            return [(describe_calibration(self.entry.calibration), "note")]
        if not (record := self.entry.training):
            return []
        chat = [(describe_chat_check(record.chat), "warning")] if record.chat and record.chat.has_forgotten else []
        return [(describe_training(record), "note"), *chat]

    @property
    def repeated_download(self) -> str:
        """Says that the chosen precision needs a checkpoint that was freed, or is "" if it does not."""
        if not self.cost.downloads_again:
            return ""
        size = f" ({self.download_size})" if self.cost.download else ""
        target = f"{self.cost.precision} for {PROVIDER_TITLES[self.preview.provider]}"
        return f"Converting {self.entry.name} to {target} downloads its checkpoint again{size}."


def row_of(session: Session, entry: ModelEntry, room: Room) -> Row:
    previews, options = session[Previews], session[LoadForm].estimate(entry.source)
    preview = previews.of(entry, options.provider, list(room.gpus))
    has_unknown = any(fact.holds is None for fact in preview.facts.values())
    is_findable = bool(entry.source) and (entry.is_ready or not entry.folder)
    can_check = has_unknown and is_findable and not previews.was_checked(entry, options.provider)
    # The loaded model's row shows where it runs, and its cost is for where it would run next.
    to_open = previews.of(replace(entry, is_loaded=False), options.provider, list(room.gpus))
    cost, error = cost_of(entry, to_open, options, room), previews.error(entry, options.provider)
    return Row(entry, preview, cost, error, can_check, bool(entry.source) and previews.checking == entry.source)


def _list_key(session: Session) -> object:
    form, previews = session[LoadForm], session[Previews]
    return model_list_key(session), form.values(), form.gpus, session.text(FILTER), previews.version


@feature.view("shelf", "Models", key=_list_key)
def _model_list(session: Session) -> str:
    form, previews, model = session[LoadForm], session[Previews], session.backend.host.model
    entries, room = list_models(model, discovered_models(), previews.typed), Room.beside(model, form.gpus)
    previews.read_files_on_disk(entries, str(form.values()["provider"]))
    rows = [row_of(session, entry, room) for entry in entries]
    checked = [row for row in rows if previews.typed and row.entry.source == previews.typed]
    named = [row for row in rows if row.matches(session.text(FILTER)) and row not in checked]
    required = session[RequiredAbilities].names
    truths = [{row.preview.facts[name].holds for name in required} - {True} for row in named]
    shown = [row for row, others in zip(named, truths, strict=True) if not others]
    sections = {
        "Checked": checked,
        "On this computer": [row for row in shown if row.entry.is_ready],
        "Not on this computer": [row for row in shown if not row.entry.is_ready],
    }
    return str(_html.model_list(sections, model, room.gpus, bool(shown), truths.count({None})))


@feature.view("model-abilities", "Models")
def _ability_filter(session: Session) -> str:
    labels = {name: labels[0] for name, labels in _LABELS.items()}
    return str(_html.ability_filter(labels, session[RequiredAbilities].names))


@feature.action("require-ability")
def _require_ability(session: Session, action: Action) -> None:
    session[RequiredAbilities].names ^= {action.subject} & _LABELS.keys()


@feature.action("clear-model-filter")
def _clear_filter(session: Session, action: Action) -> None:
    session.fields[FILTER], session[RequiredAbilities].names = "", frozenset()
