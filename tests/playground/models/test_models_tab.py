"""The Models tab's list, and the offer of a larger model in an empty chat."""

import re

import pytest

from engine.sources.catalogue import CATALOGUE, DEFAULT_MODEL, LARGER_MODELS
from playground.chat.first_screen import TOOL_EXAMPLE
from playground.models import larger_model
from playground.models.rows import FILTER
from playground.store.recents import remember_model
from tests.support import tiny
from tests.support.hub import in_hub_cache
from tests.support.running import wait_until
from tests.support.tools import WEATHER

GB = 10**9
REPO = "someone/model"


@pytest.fixture
def tab(visit_with, tiny_text):
    return visit_with(tiny_text).type("tabs", "Models")


@pytest.fixture
def room(monkeypatch):
    """A function that sets how many gigabytes of memory and disk another model could use."""

    def set_room(memory, disk):
        measure = classmethod(lambda cls, loaded, gpus: cls(int(memory * GB), int(disk * GB), gpus))
        monkeypatch.setattr(larger_model.Room, "beside", measure)

    return set_room


def names(visit):
    return re.findall(r"<h3>(.*?)</h3>", visit.html("shelf"))


def row(visit, name):
    [html] = re.findall(rf'<section[^>]* aria-label="{re.escape(name)}">(.*?)</section>', visit.html("shelf"), re.S)
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def opened(visit):
    host = visit.session.backend.host
    host.opening.ended.wait()
    assert host.opening.error is None
    remember_model(host.model.options)
    return host.model


def test_the_filter_takes_words_and_abilities_and_counts_what_it_cannot_judge(tab):
    assert len(names(tab)) == len(CATALOGUE) + 1
    assert names(tab.type(FILTER, " mit  VISION 3.5")) == ["microsoft/Phi-3.5-vision-instruct-onnx"]
    assert names(tab.type(FILTER, "smol thinks")) == [LARGER_MODELS[0]]
    tab.type(FILTER, "smol").press("require-ability", "tools")
    assert names(tab) == list(LARGER_MODELS)
    assert names(tab.press("require-ability", "thinks")) == [LARGER_MODELS[0]]
    tab.type(FILTER, "qwen3.5").press("require-ability", "runs")
    assert "No model is known to match. The filter hides 3 models" in tab.text("shelf")
    assert len(names(tab.press("clear-model-filter"))) == len(CATALOGUE) + 1


def test_abilities_are_shown_without_a_request_and_those_of_a_folder_are_read_from_it(tab, hub):
    assert "No pictures Thinks Calls tools Runs on CPU Exports to genai" in row(tab, LARGER_MODELS[0])
    assert "CPU: unknown No genai export Check" in row(tab, "onnx-community/gemma-4-E2B-it-ONNX")
    wait_until(lambda: "No pictures No thinking Not trained for tools Runs on CPU Exports to genai" in row(tab, "text"))
    assert hub.requests == []


def test_a_typed_id_is_checked_without_its_weights(tab, hub, tiny_vision):
    hub.add(REPO, tiny_vision)
    tab.type(FILTER, "granite").type("model-source", "someone/missing").press("check-typed")
    wait_until(lambda: "Check the spelling" in row(tab, "someone/missing"))
    tab.type("model-source", f"https://huggingface.co/{REPO}").press("check-typed")
    wait_until(lambda: "Sees pictures" in row(tab, REPO))
    assert re.search(r"\d+ kB download Fits .* Runs on CPU No genai export$", row(tab, REPO))
    assert (names(tab)[0], [name for name in hub.downloads if name.endswith(".data")]) == (REPO, [])


def test_a_checkpoint_is_freed_and_another_precision_says_that_it_downloads_again(tab, hub, tmp_path, home):
    hub.add(REPO, tiny.write_checkpoint(tmp_path / "source"))
    opened(tab.press("open-model", REPO))
    size = f"{(tmp_path / 'source/model.safetensors').stat().st_size / 1000:.0f} kB"
    assert f"Free up {size}" in row(tab, REPO)
    tab.press("free-checkpoint", "someone--model/download")
    assert (f"Freed {size}" in tab.text("toast"), "Free" in row(tab, REPO)) == (True, False)

    hub.requests.clear()
    opened(tab.press("unload").press("open-model", REPO))
    assert (hub.requests, "again" in row(tab, REPO)) == ([], False)
    warning = f"to int4 for CPU downloads its checkpoint again ({size})"
    wait_until(lambda: warning in row(tab.type("load-precision", "int4"), REPO))
    assert warning in tab.press("reload-model").text("toast")
    assert opened(tab).options.precision == "int4"


def test_a_model_keeps_its_precision_and_does_not_pass_it_on(tab, tmp_path):
    one, other = (tiny.write_checkpoint(tmp_path / name) for name in ("one", "other"))
    opened(tab.type("load-precision", "fp32").press("open-model", one))
    assert opened(tab.press("open-model", other)).options.precision == "int8"
    assert opened(tab.press("open-model", one)).options.precision == "fp32"


@pytest.mark.parametrize("repo", [DEFAULT_MODEL, REPO])
def test_a_cached_id_has_one_row_however_it_was_opened_and_its_cache_is_kept(tab, hub, user, tmp_path, repo):
    source = tiny.write_checkpoint(tmp_path / "source", architectures=["LlamaForCausalLM"])
    cached = in_hub_cache(source, user, repo)
    before = set(user.rglob("*"))
    assert "in the cache of Hugging Face" in row(tab.press("clear-model-filter"), repo)
    opened(tab.press("open-model", cached))
    assert names(tab).count(repo) == 1
    hub.add(repo, source)
    opened(tab.press("open-model", repo))
    assert "On disk" in row(tab, repo)
    tab.press("unload").press("delete-model", repo.replace("/", "--"))
    assert ("converted to" in row(tab, repo), set(user.rglob("*"))) == (False, before)


def test_a_cached_onnx_model_of_the_catalogue_has_one_row(tab, user, tiny_text):
    repo = "microsoft/Phi-4-mini-instruct-onnx"
    in_hub_cache(tiny_text, user, repo)
    assert re.search("Open from the Hub .* in the cache of Hugging Face", row(tab.press("clear-model-filter"), repo))


@pytest.mark.parametrize(
    ("memory", "disk", "expected"),
    [
        (16, 100, r"in int8. Switch to SmolLM3-3B \(6.2 GB download\)"),
        (4.2, 100, r"in int4. Switch to SmolLM3-3B \(6.2 GB download\)"),
        (16, 7, r"Switch to SmolLM2-1.7B-Instruct \(3.4 GB download\)"),
        (1.5, 100, "See other models"),
        (16, 4, "See other models"),
    ],
)
def test_an_empty_chat_offers_the_best_larger_model_that_fits(visit_with, tiny_text, room, memory, disk, expected):
    room(memory, disk)
    assert re.search(f"text is tiny.*{expected}", visit_with(tiny_text).text("larger-model"))


def test_one_press_opens_the_offered_model_in_the_offered_precision(visit_with, tiny_text, hub, room, tmp_path):
    hub.add(LARGER_MODELS[0], tiny.write_checkpoint(tmp_path / "source", shards=2))
    room(4.2, 100)
    model = opened(visit_with(tiny_text).press("open-larger", LARGER_MODELS[0]))
    assert (model.name, model.options.precision) == (LARGER_MODELS[0], "int4")


def test_a_model_that_is_not_tiny_is_not_called_so(visit_with, tiny_text, monkeypatch):
    monkeypatch.setattr(larger_model, "_TINY_PARAMETERS", 50_000)
    assert visit_with(tiny_text).text("larger-model") == ""


def test_the_examples_tool_can_be_removed_and_never_replaces_the_users_own(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("option-max_new_tokens", "2").press("tool-example", TOOL_EXAMPLE)
    assert "May call get_weather" in visit.text("composer")
    assert "Remove the tool" in visit.press("new-chat").text("transcript")
    assert "Remove the tool" not in visit.press("reset-option", "tools").text("transcript")
    visit.press("tool-example", TOOL_EXAMPLE).settled()
    assert visit.press("new-chat").press("example", "Hi").settled().reply.params.tools == ""
    visit.press("new-chat")
    visit.settings.set("tools", [WEATHER])
    own = visit.settings.params.tools
    assert TOOL_EXAMPLE not in visit.text("transcript")
    assert visit.press("tool-example", TOOL_EXAMPLE).settings.params.tools == own


def test_the_header_names_the_precision_and_a_report_goes_when_the_model_does(visit_with, tmp_path):
    visit = visit_with(tiny.tiny_model(tmp_path / "packed", "int4")).type("tabs", "Models")
    assert visit.text("facts").startswith("int4 CPU")
    visit.press("report")
    wait_until(lambda: "Copy the report" in visit.text("doctor"))
    assert "changed since the last report" in visit.press("unload").text("doctor") and "packed" not in visit.text(
        "doctor"
    )
    assert "Open packed" in visit.text("banner") and "Try again" not in visit.text("banner")
