"""Each recipe of docs/architecture.md, followed to the letter in a copy of the source."""

import json
import shutil
import subprocess
import sys

import onnx
import pytest

from engine import InputError
from run import ROOT
from tests.support import tiny
from tests.support.running import InspectableModel, logits_after, reply
from tests.support.scenes import disc
from tests.support.scripted import scripted_model


@pytest.fixture
def source(tmp_path):
    for name in ("engine", "playground", "presets"):
        # Other tests' processes write bytecode meanwhile, through temporary files that vanish during the copy.
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "app.py", tmp_path / "source")
    return tmp_path / "source"


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def generate(source, model, *flags):
    command = ["generate", "--model", model, "--set", "max_new_tokens=12", "--json", *flags, "Hi"]
    return json.loads(subprocess.check_output([sys.executable, "app.py", *map(str, command)], cwd=source))


def test_a_format_of_tool_calls(source, tmp_path):
    (source / "engine/text/formats/acme.py").write_text(
        "from engine.text.formats.base import CallFormat\n"
        "class AcmeCalls(CallFormat):\n"
        "    name, signatures, opener, closer = 'acme', ('<do>',), '<do>', '</do>'\n"
    )
    registry = source / "engine/text/formats/registry.py"
    edit(registry, "import THINK\n", "import THINK\nfrom engine.text.formats.acme import AcmeCalls\n")
    edit(registry, "(Phi4Calls,", "(AcmeCalls, Phi4Calls,")
    template = "{{ tools | tojson }} <do>" + tiny.TEMPLATE
    model = scripted_model(tmp_path / "acme", '<do>{"name": "ping", "arguments": {}}</do>', template=template)
    printed = generate(source, model, "--set", 'tools=[{"name": "ping"}]', "--set", "max_new_tokens=60")
    assert [call["function"]["name"] for call in printed["tool_calls"]] == ["ping"]


def test_a_task(source, tmp_path):
    (source / "engine/evaluation/tasks/rhyme.py").write_text(
        "from engine.evaluation.checks.verdict import verdict\n"
        "from engine.evaluation.tasks.base import BaseTask\n"
        "class Rhyme(BaseTask):\n"
        "    name, rule = 'rhyme', 'rhymes'\n"
        "    def suits(self): return self.answer_columns == ('rhyme answer',)\n"
        "    def test_for(self, case): return lambda reply: verdict(reply.text[-2:] == case.expected[-2:], 'No.')\n"
    )
    registry = source / "engine/evaluation/tasks/registry.py"
    edit(registry, "import Number\n", "import Number\nfrom engine.evaluation.tasks.rhyme import Rhyme\n")
    edit(registry, "in (Label,", "in (Rhyme, Label,")
    edit(registry, "= (ToolCalling,", "= (Rhyme, ToolCalling,")
    cases = [{"prompt": "cat", "rhyme answer": "hat", "reply": "mat"}]
    (file := tmp_path / "sweep.json").write_text(json.dumps({"cases": cases, "replies": "reply"}))
    report = json.loads(subprocess.check_output([sys.executable, "app.py", "sweep", file, "--json"], cwd=source))
    assert (report["task"], report["best"]["score"]) == ("rhyme", 1)


def test_a_sampler(source, tiny_text):
    stage = (
        "def top_a(scores, history, params):\n"
        "    odds = softmax(scores)\n"
        "    return np.flatnonzero(odds >= min(params.top_a * odds.max() ** 2, odds.max())) if params.top_a else None\n"
    )
    edit(source / "engine/sampling/cutoffs.py", "def softmax(", f"{stage}\n\ndef softmax(")
    edit(source / "engine/sampling/distribution.py", "cutoffs.min_p,", "cutoffs.min_p, cutoffs.top_a,")
    option = '    top_a = Option(0.0, "Drop unlikely tokens.", valid=(0, 999), slider=(0, 1, 0.01))\n'
    edit(source / "engine/core/options/table.py", "    min_p = Option(", f"{option}    min_p = Option(")
    loose, tight = (
        generate(source, tiny_text, "--set=random_seed=1", f"--set=top_a={a}")["token_ids"] for a in (0, 999)
    )
    assert loose != tight == list(reply(InspectableModel(tiny_text), max_new_tokens=12).token_ids)
    page = (
        "from playground.page.layout import build_page; page = build_page();"
        "print([type(block).__name__ for block in page.blocks.values() if block.elem_id == 'top_a'])"
    )
    assert subprocess.check_output([sys.executable, "-c", page], cwd=source, text=True).strip() == "['Slider']"


def test_an_architecture(source, tiny_text, tmp_path):
    """It is a Llama whose logits are negated, so its best token is the Llama's worst."""
    checkpoint = tiny.write_checkpoint(tmp_path / "checkpoint", model_type="contrary", logit_sign=-1)
    (source / "engine/convert/architectures/contrary.py").write_text(
        "from engine.convert.architectures.base import Architecture\n"
        "class Contrary(Architecture):\n"
        "    title, genai_type = 'Contrary', 'llama'\n"
        "    logit_sign: int = 1\n"
        "    @property\n"
        "    def scales(self): return super().scales._replace(logits=self.logit_sign)\n"
    )
    entry = "from engine.convert.architectures.contrary import Contrary\nARCHITECTURES = {'contrary': Contrary,"
    edit(
        source / "engine/convert/architectures/registry.py",
        "ARCHITECTURES: Mapping[str, type[Architecture]] = {",
        entry,
    )
    worst = logits_after(InspectableModel(tiny_text), [tiny.USER, *b"Hi", tiny.END, tiny.ASSISTANT]).argmin()
    command = [sys.executable, "app.py", "convert", checkpoint, tmp_path / "model", "--precision=fp32"]
    subprocess.run(command, cwd=source, check=True)
    assert reply(InspectableModel(tmp_path / "model"), max_new_tokens=1).token_ids == (worst,)


def test_a_family_with_an_input_of_its_own(source, own_copy):
    graph = onnx.load(own_copy / "model.onnx", load_external_data=False)
    next(value for value in graph.graph.input if value.name == "attention_mask").name = "visible"
    for node in graph.graph.node:
        node.input[:] = ["visible" if name == "attention_mask" else name for name in node.input]
    expected = reply(InspectableModel(own_copy), max_new_tokens=12).token_ids
    (own_copy / "model.onnx").write_bytes(graph.SerializeToString())
    tiny.edit_json(own_copy / "genai_config.json", lambda config: config["model"].update(type="odd"))
    with pytest.raises(InputError, match=r"does not know \(visible"):
        InspectableModel(own_copy)
    (source / "engine/families/odd.py").write_text(
        "from engine.families.family import Family\n"
        "class Odd(Family):\n"
        "    roles = (*Family.roles, 'visible')\n"
        "    def inputs(self, *step):\n"
        "        usual = super().inputs(*step)\n"
        "        return usual | {'visible': usual['attention_mask']}\n"
    )
    register(source, "odd", "Odd")
    assert tuple(generate(source, own_copy, "--preset=precise")["token_ids"]) == expected


def register(source, name, family):
    registry = source / "engine/families/registry.py"
    edit(registry, "\nFAMILIES:", f"from engine.families.{name} import {family}\n\nFAMILIES:")
    edit(registry, '"gemma3":', f'"{name}": {family}, "gemma3":')


def test_a_vision_family(source, tiny_vision, tmp_path):
    (source / "engine/families/glance.py").write_text(
        "from engine.families.vision import Tiling, VisionFamily, normalised\n"
        "class Glance(VisionFamily):\n"
        "    tile_size, patches = 32, 16\n"
        "    def tiling_within(self, size, budget): return Tiling(1, 1, 1, 4)\n"
        "    def canvas(self, image, tiling): return image.resize((32, 32))\n"
        "    def placeholder(self, tiling, row_mark): return row_mark * 4\n"
        "    def graph_inputs(self, image, tiling):\n"
        "        return [{'pixel_values': normalised(self.canvas(image, tiling), [0.5] * 3, [0.5] * 3)[None]}]\n"
    )
    register(source, "glance", "Glance")
    folder, results = shutil.copytree(tiny_vision, tmp_path / "model"), []
    tiny.edit_json(folder / "genai_config.json", lambda config: config["model"].update(type="glance"))
    for colour in ("red", "blue"):
        disc(colour).save(tmp_path / "disc.png")
        results.append(generate(source, folder, "--preset=precise", "--image", tmp_path / "disc.png"))
    assert (results[0]["image_tokens"], results[0]["token_ids"] != results[1]["token_ids"]) == (4, True)


def test_a_provider(source, tiny_text):
    """It stands on the CPU's kernels, as the only device that every machine has."""
    (source / "engine/runtime/providers/spare.py").write_text(
        "import onnxruntime as ort\n"
        "from engine.runtime.providers.base import Provider\n"
        "class Spare(Provider):\n"
        "    name = 'spare'\n"
        "    def place(self, array): return ort.OrtValue.ortvalue_from_numpy(array.copy())\n"
        "    def allocate(self, shape, dtype): return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype.type)\n"
    )
    listed = "from engine.runtime.providers.spare import Spare\nGPUS = (Spare(), "
    edit(source / "engine/runtime/providers/__init__.py", "GPUS = (", listed)
    edit(source / "engine/core/requests/load_options.py", '{"cpu": "CPU",', '{"cpu": "CPU", "spare": "Spare",')
    result = generate(source, tiny_text, "--preset=precise", "--provider=spare")
    assert (result["provider"], tuple(result["token_ids"])) == (
        "spare",
        reply(InspectableModel(tiny_text), max_new_tokens=12).token_ids,
    )
