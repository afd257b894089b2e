import json
import re

import pytest

from engine import Finished, GeneratorParams, NotEnoughMemoryError, Started
from engine.core.parsing.typed_values import read_byte_size
from engine.runtime import cache, memory
from engine.runtime.machine import free_memory
from tests.support import phi, tiny
from tests.support.running import InspectableModel, all_replies, cli, events, first, reply, runner_of
from tests.support.scenes import scene


@pytest.fixture
def empty_process(monkeypatch):
    """Or the estimate would count whatever earlier tests left in this process."""
    monkeypatch.setattr(memory, "resident_memory", lambda pid=None: 0)


def test_report_c_a_picture_that_will_not_fit_is_refused_and_fewer_tiles_succeed(phi_builds, tmp_path, empty_process):
    folder = phi.vision_folder(phi_builds / "vision-cpu", tmp_path / "vision", early=False)
    photo = {"images": [scene((4000, 3000))], "max_new_tokens": 4}
    few, many = (
        first(events(InspectableModel(folder), max_image_tiles=tiles, **photo), Started).estimated_memory_bytes
        for tiles in (2, 16)
    )
    limit = (few + many) // 2
    model = InspectableModel(folder, memory_limit=limit)
    with pytest.raises(NotEnoughMemoryError) as refusal:
        reply(model, max_image_tiles=16, **photo)
    told = re.match(r"This request needs about (.+?) \(weights .*, but (.+?) is allowed.*=(\d+),", str(refusal.value))
    assert (read_byte_size(told[1]), read_byte_size(told[2])) == pytest.approx((many, limit), abs=1e6)
    assert len(reply(model, max_image_tiles=told[3], **photo).token_ids) == 4
    forced = InspectableModel(folder, memory_limit=limit, check_memory=False)
    assert len(reply(forced, max_image_tiles=16, **photo).token_ids) == 4


def test_a_model_that_will_not_fit_is_refused_unless_forced(tiny_text):
    arguments = ("generate", "--model", tiny_text, "--memory-limit", "1MB", "--set", "max_new_tokens=2", "Hi")
    told = cli(*arguments, status=2)
    assert re.search(r"needs about \d+ MB .* but 1 MB is allowed.* raise the limit.* --force to try anyway", told)
    assert "other programs" not in told
    assert len(json.loads(cli(*arguments, "--force", "--json"))["token_ids"]) == 2


def test_the_cache_follows_the_tokens_in_use_and_old_slots_are_given_back(tmp_path):
    model, sizes = InspectableModel(tiny.tiny_model(tmp_path / "long", max_position_embeddings=131072)), []
    for prompt in ("x" * 3000, *"abcdefgh"):
        reply(model, prompt, max_length=131072, max_new_tokens=3)
        sizes.append(sum(at.block.capacity for at in runner_of(model).cache._locations.values()))
    assert sizes == [3072 + 256 * count for count in range(8)] + [8 * 256]


def test_under_a_memory_limit_fewer_run_at_once_and_no_prefix_is_kept(tiny_text, empty_process):
    options = {"preset": "balanced", "random_seed": 0, "max_new_tokens": 8}
    alone = first(events(InspectableModel(tiny_text), "x" * 700, **options), Started).estimated_memory_bytes
    tight, sizes, results = InspectableModel(tiny_text, memory_limit=alone + 500_000), set(), []
    for prompt in "xy":
        for event in tight.generate(prompt * 700, GeneratorParams(num_samples=6, **options)):
            sizes.add(len(list(tight._executor.scheduler._slots)))
            results += [event.token_ids] if isinstance(event, Finished) else []
    assert max(sizes) == 2
    roomy = InspectableModel(tiny_text)
    assert results == [
        one.token_ids for prompt in "xy" for one in all_replies(roomy, prompt * 700, num_samples=6, **options)
    ]


@pytest.mark.parametrize(
    ("line", "root", "files"),
    [
        ("0::/pod/app", "", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/pod/app", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_free_memory_keeps_to_the_tightest_control_group(tmp_path, monkeypatch, line, root, files):
    limit, usage, reclaimable = files
    for group, most in (("pod", 9000), ("pod/app", "max")):
        folder = tmp_path / root / group
        folder.mkdir(parents=True)
        for name, content in ((limit, most), (usage, 5000), ("memory.stat", f"{reclaimable} 1000")):
            (folder / name).write_text(f"{content}\n")
    (tmp_path / "membership").write_text(f"{line}\n")
    monkeypatch.setattr("engine.runtime.machine._CGROUP", tmp_path)
    monkeypatch.setattr("engine.runtime.machine._OWN_CGROUPS", tmp_path / "membership")
    assert free_memory() == 5000


@pytest.mark.parametrize(
    ("typed", "size"), [("8", 8e9), ("8 GB", 8e9), ("1,5g", 1.5e9), ("512MiB", 2**29), ("2000000000", 2e9)]
)
def test_sizes_as_people_type_them(typed, size):
    assert read_byte_size(typed) == size


def test_where_pages_are_committed_at_once_a_batch_has_no_spare_rows(tiny_text, monkeypatch):
    beams = {"do_sample": False, "num_beams": 2, "max_new_tokens": 12}
    expected = reply(InspectableModel(tiny_text), **beams).token_ids
    monkeypatch.setattr(cache, "ROW_STEP", 1)
    model, rows = InspectableModel(tiny_text), set()
    for event in model.generate("Hi", GeneratorParams("precise", **beams)):
        rows |= {place.block.rows for place in runner_of(model).cache._locations.values()}
        last = event
    assert (max(rows), last.token_ids) == (2, expected)
