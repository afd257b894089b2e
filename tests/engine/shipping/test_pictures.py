"""Pictures in exported programs, against onnxruntime-genai itself."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image

from engine import GeneratorParams
from engine.core.chat.messages import Message
from engine.core.chat.pictures import open_picture
from engine.core.errors import InputError
from engine.core.notices import Code
from engine.core.requests.request import Request
from engine.evaluation.cases.case import Case
from engine.shipping.obstacles import NotExportableError
from engine.shipping.pictures import tiling_advice
from engine.shipping.plan import plan_export
from engine.text.framing import encode_reply_start
from tests.support import phi, tiny
from tests.support.oracles import oracle_python
from tests.support.running import InspectableModel, reply
from tests.support.scenes import scene
from tests.support.shipping import bundled, destination, exported, run_python

pytestmark = pytest.mark.slow

TILING = {
    "phi": {"max_image_tiles": 16, "enlarge_images": True},
    "qwen2_5_vl": {},
    "qwen3_vl": {"max_image_tiles": 1},
    "qwen3_5": {},
    "gemma3": {"max_image_tiles": 1},
}
# Prints the tokens of each case's prompt and reply, and saves its pixels.
LOOK = """
import json, sys
import numpy as np
from assistant import Assistant
from test_cases import load_cases, run_case

assistant, seen = Assistant(), []
start, inputs = assistant._start, assistant._picture_inputs

def record_prompt(*arguments):
    started = start(*arguments)
    seen.append({"prompt": started[0].get_sequence(0).tolist()})
    return started

def record_pixels(*arguments):
    tensors = inputs(*arguments)
    np.save(f"{sys.argv[1]}/{len(seen)}.npy", tensors["pixel_values"].as_numpy())
    return tensors

assistant._start, assistant._picture_inputs = record_prompt, record_pixels
for case in load_cases():
    tokens = run_case(assistant, case).token_ids
    seen[-1] |= {"reply": tokens, "recorded": case["token_ids"]}
print(json.dumps(seen))
"""


def with_full_size_pictures(folder):
    """Makes a tiny Gemma's picture 256 tokens long, as onnxruntime-genai assumes, by repeating its four."""
    model = onnx.load(file := folder / "vision_encoder" / "model.onnx")
    [last] = [node for node in model.graph.node if "image_features" in node.output]
    last.output[0] = "four"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([64, 1]), "repeats"))
    model.graph.node.append(onnx.helper.make_node("Tile", ["four", "repeats"], ["image_features"]))
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 256
    del model.graph.value_info[:]
    onnx.save(model, file)


def with_several_pictures(folder):
    """Makes a tiny Phi's vision tower take several pictures at once, as the real one does, by running it for each."""
    model, node = onnx.load(file := folder / "vision.onnx"), onnx.helper.make_node
    inputs = [one.name for one in model.graph.input]
    body = onnx.compose.add_prefix_graph(model.graph, "one_")
    model.graph.ClearField("initializer")
    model.graph.ClearField("node")
    model.graph.node.extend(node("SplitToSequence", [name], [f"each_{name}"]) for name in inputs)
    model.graph.node.append(node("SequenceMap", [f"each_{name}" for name in inputs], ["each"], body=body))
    model.graph.node.append(node("ConcatFromSequence", ["each"], ["image_features"], axis=0))
    onnx.save(model, file)


@pytest.fixture(scope="module")
def folders(phi_builds, family_builds, tmp_path_factory):
    root = tmp_path_factory.mktemp("seeing")
    with_several_pictures(phi.vision_folder(phi_builds / "vision-cpu", root / "phi", early=False))
    # Qwen3.5 trims a message together with its pictures, and Gemma trims only the text.
    plain = tiny.TEMPLATE.replace("<image>", "<start_of_image>")
    trimming = plain.replace("{{ message.content }}", "{{ message.content | trim }}")
    templates = {"qwen3_5": trimming, "gemma3": trimming.replace("part.text", "(part.text | trim)")}
    for name in TILING.keys() - {"phi"}:
        folder, text = shutil.copytree(family_builds / f"{name}-mobius", root / name), templates.get(name, plain)
        tiny.edit_json(folder / "tokenizer_config.json", lambda config, text=text: config.update(chat_template=text))
    with_full_size_pictures(root / "gemma3")
    return root


def asking(text, *pictures):
    return Message.of("user", text, [open_picture(scene(one) if isinstance(one, tuple) else one) for one in pictures])


def assert_same_as_scored(folder, tmp_path, chats, **options):
    """Bundles the chats, and compares the prompts, pixels and replies of the bundle's Python with ours."""
    model, options = InspectableModel(folder), {"max_new_tokens": 8, **TILING[folder.name], **options}
    bundle = bundled(model, tmp_path / "bundle", [Case(tuple(chat)) for chat in chats], **options)
    (bundle / "python" / "look.py").write_text(LOOK)
    seen = json.loads(run_python(bundle, "look.py", tmp_path)[0])
    params, prompts = (
        model.folder.with_model_defaults(GeneratorParams("precise", **options)),
        destination(folder).prompts,
    )
    start = encode_reply_start(prompts.tokenizer, params.reply_start, params)
    picture_ids = {prompts.tokenizer.token_id(one) for one in ("<|image_pad|>", "<image_soft_token>")}
    for number, (chat, theirs) in enumerate(zip(chats, seen, strict=True)):
        ours = prompts.build_untruncated(Request(params=params, messages=tuple(chat)), params)
        assert [-1 if one < 0 or one in picture_ids else one for one in theirs["prompt"]] == [*ours.ids, *start], number
        if len(ours.images) == 1:
            [(picture, tiling)], family = ours.images, prompts.family
            pixels, image = np.load(tmp_path / f"{number}.npy"), picture.decode()
            if folder.name == "phi":
                pixels, expected = pixels[0, : tiling.crops], family.crops(image, tiling)
            else:
                expected = family.graph_inputs(image, tiling)[0]["pixel_values"]
            np.testing.assert_allclose(pixels, expected, atol=1e-5, err_msg=str(number))
            assert tiling.tokens <= family.most_tokens(params)
        assert theirs["reply"] == theirs["recorded"], number
    return bundle


@pytest.mark.parametrize("name", TILING)
def test_a_bundle_gives_the_model_our_tokens_and_pixels(folders, tmp_path, name):
    answered = Message.of("assistant", "Yes")
    chats = [
        [asking("No picture")],
        [asking(" What is {{picture}}? ", (1300, 900))],
        [asking("One", (350, 400)), answered, asking("And now?")],
    ]
    if name.startswith("qwen"):
        chats += [[asking("Small", (30, 20))], [asking("Thin", (2100, 12))]]
    if name != "gemma3":
        chats += [[asking("Two", (100, 900), (700, 90))], [asking("A", (90, 700)), answered, asking("B", (900, 100))]]
    assert_same_as_scored(folders / name, tmp_path, chats)


def test_gemma_takes_several_pictures_if_its_features_have_an_axis_for_them(folders, tmp_path):
    folder, node = shutil.copytree(folders / "gemma3", tmp_path / "gemma3"), onnx.helper.make_node
    features = onnx.helper.make_tensor_value_info("image_features", onnx.TensorProto.FLOAT, ["pictures", "tokens", 64])
    tower = onnx.load(file := folder / "vision_encoder" / "model.onnx")
    squeeze, tile = tower.graph.node[-2:]
    tile.input[:] = [squeeze.input[0], "repeats_each"]
    tower.graph.node.remove(squeeze)
    tower.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 64, 1]), "repeats_each"))
    tower.graph.output[0].CopyFrom(features)
    onnx.save(tower, file)
    embedding = onnx.load(file := folder / "embedding" / "model.onnx")
    for one in embedding.graph.node:
        one.input[:] = ["rows" if name == "image_features" else name for name in one.input]
    embedding.graph.node.insert(0, node("Flatten", ["image_features"], ["rows"], axis=2))
    embedding.graph.input[1].CopyFrom(features)
    onnx.save(embedding, file)
    assert_same_as_scored(folder, tmp_path, [[asking("None")], [asking("Two", (100, 900), (700, 90))]])
    run_python(bundled(InspectableModel(folder), tmp_path / "text", [Case.of("Hi")], regex="[a-z]{8}"), "test_cases.py")


@pytest.mark.parametrize("name", ["phi", "qwen2_5_vl", "gemma3"])
@pytest.mark.parametrize(
    "options",
    [
        {"reply_start": "Kind:", "system_prompt": "Be brief."},
        {"regex": "Kind: [a-z]{6}", "prompt_template": "Look: {{prompt}}"},
        {"raw": True},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_options_work_beside_a_picture(folders, tmp_path, name, options):
    assert_same_as_scored(folders / name, tmp_path, [[asking("What is it?", (60, 500))]], **options)


def test_a_reply_start_under_a_regex_is_carried_where_text_can_spell_its_tokens(folders, tmp_path):
    options = {"reply_start": "Kind:", "regex": "Kind: [a-z]{6}"}
    assert_same_as_scored(folders / "qwen2_5_vl", tmp_path, [[asking("What is it?", (60, 500))]], **options)
    # After Phi's <|assistant|>, any text begins with a space, which the regex does not allow.
    with pytest.raises(NotExportableError, match="reply_start cannot be exported: beside a picture"):
        planned(folders / "phi", pictures=1, **TILING["phi"], **options)


def test_a_case_picture_is_stored_as_we_saw_it_and_main_takes_one(folders, tmp_path):
    turned, see_through, exif = tmp_path / "turned.jpg", tmp_path / "clear.webp", Image.Exif()
    exif[0x0112] = 6
    scene((200, 100)).save(turned, exif=exif)
    Image.new("RGBA", (90, 60), (200, 0, 0, 90)).save(see_through)
    chats = [[asking("Hi", turned)], [asking("Hi", see_through)]]
    bundle = assert_same_as_scored(folders / "qwen2_5_vl", tmp_path, chats, regex="[a-z]{8}")
    case = json.loads((bundle / "cases.jsonl").read_text().splitlines()[0])
    stored = bundle / case["pictures"][0]
    assert Image.open(stored).size == (100, 200)
    assert run_python(bundle, "main.py", "Hi", stored)[0] == case["reply"] + "\n"
    assert "neither a PNG nor a JPEG" in run_python(bundle, "main.py", "Hi", see_through, status=1)[1]
    assert "must not spell" in run_python(bundle, "main.py", "<|vision_start|>", stored, status=1)[1]
    run_python(bundle, "test_cases.py")


def test_the_snippet_resizes_as_we_do_and_needs_no_file_for_text(folders, tmp_path):
    folder, options = shutil.copytree(folders / "qwen2_5_vl", tmp_path / "model"), {"regex": "[a-z]{8}"}
    scene((1300, 900)).save(picture := tmp_path / "picture.png")
    (script := tmp_path / "tuned.py").write_text(exported("python", folder, max_image_tiles=1, **options).text)
    model, before = InspectableModel(folder), set(folder.iterdir())
    for pictures in ([], [picture]):
        assert set(folder.iterdir()) == before
        done = subprocess.run([oracle_python(), script, "Hi", *pictures], capture_output=True, text=True)
        assert done.stdout == reply(model, "Hi", images=pictures, max_image_tiles=1, **options).text + "\n", done.stderr


def planned(folder, pictures=0, leave_out=False, provider="cpu", **options):
    place = destination(folder, provider)
    params = place.folder.with_model_defaults(GeneratorParams("precise", **options))
    return plan_export(params, place, pictures=pictures, leave_out=leave_out)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("phi", "set max_image_tiles to 16 and enlarge_images to true"), ("gemma3", "set max_image_tiles to 1")],
)
def test_a_tiling_that_genai_lacks_is_refused_only_where_pictures_matter(folders, name, advice):
    for_text = planned(folders / name)
    assert for_text.pictures is None
    assert [advice in one.text for one in for_text.notices if one.code == Code.EXPORT_OMITS] == [True]
    assert advice in tiling_advice(for_text.destination.folder, for_text.params)
    for given in ({"pictures": 1}, {"max_image_tiles": 9}):
        with pytest.raises(NotExportableError, match=advice):
            planned(folders / name, **given)
        plan = planned(folders / name, leave_out=True, **given)
        assert plan.pictures
        assert TILING[name].items() <= plan.params.values.items()
        assert not tiling_advice(plan.destination.folder, plan.params)


def test_a_pictures_tokens_count_towards_the_longrope_switch(folders, tmp_path):
    model, picture = InspectableModel(folders / "phi"), tmp_path / "thin.png"
    scene((100, 900)).save(picture)
    options = {"max_new_tokens": 8, "regex": "[0-9]{6}", **TILING["phi"]}
    size = reply(model, "a", images=[picture], **options).prompt_tokens

    def question(tokens_to_spare):
        return "a" + " a" * (phi.VISION_SWITCH - size - tokens_to_spare)

    fits, crosses = (Case((asking(question(spare), picture),)) for spare in (6, 2))
    with pytest.raises(InputError, match=r"With a vision model.*: 2\b"):
        bundled(model, tmp_path / "refused", [fits, crosses], **options)
    bundle = bundled(model, tmp_path / "bundle", [fits], **options)
    run_python(bundle, "test_cases.py")
    start = list(reply(model, question(2), images=[picture], **options).token_ids[:3])
    ask = f"cut = assistant.Assistant().ask({question(2)!r}, pictures=[{str(picture)!r}])"
    (bundle / "python" / "ask.py").write_text(f"import assistant; {ask}; print([cut.token_ids, cut.is_complete])")
    assert run_python(bundle, "ask.py")[0] == f"{[start, False]}\n"


def test_a_bundle_for_text_runs_with_the_default_tiling(folders, tmp_path):
    bundle = bundled(InspectableModel(folders / "phi"), tmp_path / "bundle", [Case.of("Hi")], regex="[a-z]{8}")
    run_python(bundle, "test_cases.py")
    assert "one question" in run_python(bundle, "main.py", "Hi", "picture.png", status=1)[1]


def test_pictures_that_genai_cannot_take_are_refused(folders):
    with pytest.raises(InputError, match="only one picture in a chat, and a case has 2"):
        planned(folders / "gemma3", pictures=2, max_image_tiles=1)
    with pytest.raises(NotExportableError, match="beams with pictures"):
        planned(folders / "qwen3_vl", pictures=1, num_beams=2)
    with pytest.raises(NotExportableError, match="repetition_penalty cannot"):
        planned(folders / "phi", pictures=1, provider="dml", repetition_penalty=1.2, **TILING["phi"])
    blind = tiny.TEMPLATE.replace("'<image>'", "''")
    with pytest.raises(InputError, match="does not put a picture right before"):
        planned(folders / "gemma3", pictures=1, max_image_tiles=1, chat_template=blind)
    assert planned(folders / "gemma3", max_image_tiles=1, chat_template=blind).pictures is None
