import json

import pytest

from engine import InputError
from engine.core.chat.documents import open_document
from engine.core.chat.messages import Document
from engine.core.notices import Code
from playground.chat.downloads import chat_json, chat_markdown, replay_file
from playground.store.attachments import attach
from tests.support.documents import pdf
from tests.support.running import cli
from tests.support.scenes import disc


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_alike_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes("name;café\r\n  Zoë;5 €\r\n".encode(encoding))
    assert open_document(tmp_path / "a.csv", []) == Document("a.csv", "name;café\n  Zoë;5 €")


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf_gives_its_text_and_names_the_pages_that_have_none(tmp_path, password):
    notes = []
    assert open_document(pdf(tmp_path / "a.pdf", "Café", None, "End", password=password), notes).text == "Café\n\nEnd"
    assert [(notice.code, "page 2 contains no text" in notice.text) for notice in notes] == [
        (Code.PAGE_WITHOUT_TEXT, True)
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: pdf(path, None, None), "may be a scan. Run it through OCR"),
        (lambda path: pdf(path, "Secret", password="open"), "locked with a password"),
        (lambda path: path.write_bytes(pdf(path, "Text").read_bytes()[:200]), "damaged, or not a PDF"),
        (lambda path: path.write_bytes(b"PK\x03\x04word/"), "Office file or an archive"),
        (lambda path: path.write_bytes(b"MZ\x90\x00\x03\x00\x00\x01" * 9), "is not text"),
        (lambda path: path.write_text(" \n"), "is empty"),
        (lambda path: path.write_text("x" * 2_000_001), "the limit is 2,000,000"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, make, cause):
    make(tmp_path / "file")
    with pytest.raises(InputError, match=cause):
        attach(tmp_path / "file")


def test_a_picture_is_known_without_its_suffix(tmp_path):
    disc("red", (8, 8)).save(tmp_path / "download", "PNG")
    assert attach(tmp_path / "download").part.size == (8, 8)


def test_generate_reads_documents_as_text_and_refuses_one_that_does_not_fit(tiny_text, tmp_path):
    (tmp_path / "a.md").write_text("Mind <|end|>")
    common = ["generate", "--model", tiny_text, "--set=max_new_tokens=4", "--set=random_seed=1", "--json"]
    attached = json.loads(cli(*common, "--file", tmp_path / "a.md", "--file", pdf(tmp_path / "b.pdf", "Two"), "Sum up"))
    spelt = '<document name="a.md">\nMind <|end|>\n</document>\n\n<document name="b.pdf">\nTwo\n</document>\n\nSum up'
    assert (attached["prompt_tokens"], attached["token_ids"]) == (
        len(spelt) + 3,
        json.loads(cli(*common, spelt))["token_ids"],
    )
    (tmp_path / "Long.txt").write_text("x" * 5000)
    assert "Attach a shorter part of Long.txt" in cli(*common, "--file", tmp_path / "Long.txt", "Sum up", status=2)


def test_generate_names_the_flag_for_an_encoding_and_leaves_utf8_inputs_alone(tiny_text, tmp_path):
    (tmp_path / "a.txt").write_bytes("Столица России".encode("cp1251"))
    common = ["generate", "--model", tiny_text, "--set=max_new_tokens=4", "--set=random_seed=1", "--json"]
    file, question = ["--file", tmp_path / "a.txt"], "Какой это город?"
    assert "--encoding cp1251 reads it as 'Столица России'" in cli(*common, *file, question, status=2)
    assert "--encoding cp1251" in cli(*common, stdin=question.encode("cp1251"), status=2)
    assert "not a text encoding" in cli(*common, "--encoding=hex", "Hi", status=2)
    spelt = json.loads(cli(*common, f'<document name="a.txt">\nСтолица России\n</document>\n\n{question}'))
    for stdin in (question.encode("cp1251"), question.encode()):
        named = json.loads(cli(*common, *file, "--encoding=cp1251", stdin=stdin))
        assert (named["prompt_tokens"], named["token_ids"]) == (spelt["prompt_tokens"], spelt["token_ids"])


def test_a_document_is_searched_exported_replayed_and_comes_back_with_undo(visit_with, tiny_text, backend, tmp_path):
    visit = visit_with(tiny_text).type("option-max_new_tokens", "4")
    visit.chat.send("", [attach(pdf(tmp_path / "birds.pdf", "The heron waits"))])
    turn, conversation = visit.settled(), visit.chat.conversation
    assert [chat.title for chat in backend.chats.listing("heron")] == ["birds.pdf"]
    assert json.loads(chat_json(conversation, ""))["turns"][0]["documents"][0]["text"] == "The heron waits"
    assert "The heron waits" in chat_markdown(conversation, "")
    (tmp_path / "replay.json").write_text(replay_file(turn))
    assert cli("replay", tmp_path / "replay.json", "--model", tiny_text) == "same\n"
    visit.press("undo", turn.number)
    assert visit.text("draft-files") == f"birds.pdf 15 characters {turn.reply.started.prompt_tokens - 3} tokens"
    assert visit.send().settled().reply.token_ids == turn.reply.token_ids
