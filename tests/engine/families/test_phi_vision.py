import gc

import numpy as np
import pytest
from PIL import Image

from engine import GeneratorParams
from engine.core.requests.arguments import make_request
from engine.families.phi3v import Phi3Vision
from tests.support import phi, tiny
from tests.support.oracles import ask_genai
from tests.support.running import InspectableModel, in_process, reply, runner_of
from tests.support.scenes import disc, scene

REFERENCE = {"max_image_tiles": 16, "enlarge_images": True}
FAMILY = Phi3Vision(None)
QUESTION = "<|user|>\n<|image_1|>\nHi<|end|>\n<|assistant|>\n"


@pytest.fixture(scope="module")
def folders(phi_builds, tmp_path_factory):
    root = tmp_path_factory.mktemp("phi-vision")
    layouts = {"early": {"early": True}, "later": {"early": False}, "fixed": {"early": False, "crops": 17}}
    return {name: phi.vision_folder(phi_builds / "vision-cpu", root / name, **how) for name, how in layouts.items()}


@pytest.mark.parametrize(
    ("size", "by_default", "as_reference"),
    [
        ((64, 64), 313, 2509),
        ((640, 480), 757, 1921),
        ((4032, 3024), 757, 1921),
        ((1080, 1920), 757, 2377),
        ((200, 2000), 781, 1717),
        ((9000, 1), 745, 2473),
    ],
)
def test_token_costs(size, by_default, as_reference):
    costs = [FAMILY.tiling(size, GeneratorParams(**options)).tokens for options in ({}, REFERENCE)]
    assert costs == [by_default, as_reference]


def test_pixels_and_ids_match_genais_processor(folders, tmp_path):
    sizes = [(64, 64), (640, 480), (481, 641), (1920, 1080), (200, 2000), (1333, 777)]
    jobs = []
    for index, size in enumerate(sizes):
        scene(size).save(tmp_path / f"{index}.png")
        files = {"pictures": [tmp_path / f"{index}.png"], "pixels_file": tmp_path / f"{index}.npy"}
        jobs.append(("look", {"folder": folders["later"], "prompt": QUESTION, **files}))
    loaded, params = in_process(folders["later"]), GeneratorParams(**REFERENCE)
    for index, (size, theirs) in enumerate(zip(sizes, ask_genai(*jobs), strict=True)):
        tiling = FAMILY.tiling(size, params)
        assert theirs["sizes"] == [[tiling.rows * 336, tiling.columns * 336]]
        pixels = np.load(tmp_path / f"{index}.npy")[0]
        assert np.abs(FAMILY.crops(scene(size), tiling) - pixels[: tiling.crops]).max() < 0.002, size
        assert not pixels[tiling.crops :].any()
        # genai leaves out the start token that the tokenizer asks for.
        ids = loaded._intake.prompts.build(make_request("Hi", params, [scene(size)]), params, 0).ids
        assert ids.tolist() == [1, *theirs["ids"]]


def test_merging_outside_the_graph_and_in_groups_gives_genais_reply(phi_builds, tmp_path):
    folder = phi.vision_folder(phi_builds / "vision-cpu", tmp_path / "model", early=False)
    tiny.edit_json(folder / "tokenizer.json", lambda tokenizer: tokenizer.update(post_processor=None))
    scene((1920, 1080)).save(tmp_path / "wide.png")
    job = {"folder": folder, "prompt": QUESTION, "pictures": [tmp_path / "wide.png"], "count": 12}
    [theirs] = ask_genai(("look", job))
    ours = reply(InspectableModel(folder), images=job["pictures"], max_new_tokens=12, **REFERENCE)
    assert list(ours.token_ids) == theirs["reply"]


def test_a_grid_encoded_in_groups_equals_one_run(folders):
    network, image = runner_of(in_process(folders["early"])), scene((1920, 1080))
    tiling = FAMILY.tiling(image.size, GeneratorParams(**REFERENCE))
    runs = FAMILY.graph_inputs(image, tiling)
    assert max(run["pixel_values"].shape[1] for run in runs) == 5
    whole = network.encode_image({"pixel_values": FAMILY.crops(image, tiling)[None], "image_sizes": [[1008, 1680]]})
    assert np.array_equal(FAMILY.assemble([network.encode_image(run) for run in runs], tiling), whole)


def test_all_layouts_give_one_reply_that_depends_on_each_picture(folders):
    red, blue, house = disc("red", (64, 64)), disc("blue", (64, 64)), scene((640, 480))
    sets = [[], [red, house], [blue, house], [red, scene((480, 640))], [house, red]]
    replies = {}
    for layout, folder in folders.items():
        model = InspectableModel(folder)
        replies[layout] = [reply(model, images=images, max_new_tokens=12).token_ids for images in sets]
    assert replies["early"] == replies["later"] == replies["fixed"]
    assert len(set(replies["early"])) == len(sets)


def test_two_large_pictures_pass_the_longrope_switch_and_come_back(folders):
    used, pictures = InspectableModel(folders["later"]), [disc("red", (64, 64)), disc("blue", (64, 64))]
    for count in (1, 2, 1):
        options = {"images": pictures[:count], "max_new_tokens": 6, **REFERENCE}
        result = reply(used, **options)
        assert (result.prompt_tokens > phi.VISION_SWITCH) == (count == 2)
        assert result.token_ids == reply(InspectableModel(folders["early"]), **options).token_ids


def test_typed_tags_are_text_with_and_without_a_picture(folders):
    model = InspectableModel(folders["later"])
    for images in ([], [disc("red", (64, 64))]):
        result = reply(model, "What do <|image_1|> and <|end|> mean?", images=images, max_new_tokens=2)
        assert result.image_tokens == 313 * len(images)
        assert result.prompt_tokens - result.image_tokens > 20


def test_twenty_replies_are_identical_with_inputs_from_a_function_that_has_returned(folders):
    def start(model):
        picture = Image.fromarray(np.asarray(scene((64, 64))))
        params = GeneratorParams("precise", max_length=7680, max_new_tokens=8, **REFERENCE)
        return model.generate("Describe this picture in as much detail as you can.", params, images=[picture])

    replies = set()
    for run in range(20):
        stream = start(InspectableModel(folders["early"]))
        gc.collect()
        # Whatever was freed is overwritten between steps.
        events = [(event, np.full(2550 + run, -(2**40)), np.full((5, 3, 336, 336), np.nan, "f"))[0] for event in stream]
        replies.add(events[-1].token_ids)
    assert events[-1].prompt_tokens > 2509
    assert [len(ids) for ids in replies] == [8]
