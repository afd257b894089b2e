"""Presets as people save and type them."""

import random

import pytest

from engine import InputError
from engine.core.options import OPTIONS
from engine.core.presets import load_preset

CLEAN = "do_sample: true\ntemperature: 0.75\nmax_new_tokens: 2048\nsystem_prompt: Réponds\nstop:\n  - no\n"
VALUES = {"do_sample": True, "temperature": 0.75, "max_new_tokens": 2048, "system_prompt": "Réponds", "stop": ("no",)}


@pytest.fixture
def read(tmp_path):
    def values(content):
        (tmp_path / "preset.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_preset(tmp_path / "preset.yaml").values

    return values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(read, encoding, line_end):
    assert read(CLEAN.replace("\n", line_end).encode(encoding)) == VALUES


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("do_sample", "DO_SAMPLE").replace("max_new_tokens", "maxNewTokens"),
        CLEAN.replace("_", "-"),
        CLEAN.replace(": ", ":\t").replace("  - ", "\t-\t"),
        CLEAN.replace(": ", "\xa0:\xa0").replace("\n", " \t\n"),
        CLEAN.replace(": 0.75", ":0.75").replace(": 2048", " = 2048"),
        CLEAN.replace("0.75", "0.75\t# warm"),
        "Search:\n" + "".join(f"\t{line}\n" for line in CLEAN.splitlines()),
        f"---\n# mine\n{CLEAN}top_k:\n---\n",
        f"```yaml\n{CLEAN}```\n",
        '// mine\n{\n\t"search": {"do_sample": True, “temperature”: "0.75", "max_new_tokens": 2048.0, "batch_size":1,},'
        '\n\t"system_prompt": "Réponds", stop: \'no\', # last\n}',
    ],
    ids=["case", "hyphens", "tabs", "nbsp", "no-space", "comment", "nested", "documents", "fence", "json"],
)
def test_other_ways_of_typing(read, text):
    assert read(text) == VALUES


def test_block_text_is_left_as_it_is(read):
    assert read("system_prompt: |\n  a:1\n  \tb:\t2\n\ntop_k:3\n") == {"system_prompt": "a:1\n\tb:\t2\n", "top_k": 3}


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("min_p", ["1e-5", "1E-05", "1.0e-5", "'0.00001'"], 1e-5),
        ("top_p", [".9", "0,9", "+0.90", "90%", "０.９", "0,900"], 0.9),
        ("max_length", ["4096.0", "4,096", "4_096", "4 096", "04096", "4.096e3", '"4096"'], 4096),
        ("random_seed", ["-1", "−1"], -1),
        ("do_sample", ["False", "FALSE", "no", "Off", "0", '"False"'], False),
    ],
)
def test_spellings_of_numbers_and_booleans(read, name, spellings, value):
    assert [read(f"{name}: {spelling}")[name] for spelling in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("top_k: 3\ntemprature: 1", "line 2: There is no option 'temprature'. Did you mean temperature"),
        ("top_k: 3\nTop-K: 4", "line 2: top_k is set twice"),
        ("repetition_penalty: 1,100", "comma could also separate thousands"),
        ("max_length: 1.000", "point could also separate thousands"),
        ("system_prompt: Note: be brief", "line 1: .*Put quotes around"),
        ("- top_k: 3", "not a list of options"),
        ("top_k: 3\n---\ntop_k: 4", "several YAML documents"),
        ("top_k: !!python/object/apply:os.getcwd []", "top_k must be a whole number"),
        (" \n", "is empty"),
        ("# " + "x" * 100_000, "larger than the limit of 100 kB"),
        ("stop: " + "[" * 40_000, "nested too deeply"),
        ('{"stop": ' + "[" * 40_000, "nested too deeply"),
        ("search: &a {search: *a}", "through its aliases"),
        ("model: {" + ", ".join(f"k{n}: &a{n} [{f'*a{n - 1},' * 9 * (n > 0)}]" for n in range(30)) + "}\nstop: *a29",
         "line 2: a value must be"),
    ],
    ids=lambda value: value[:20],
)  # fmt: skip
def test_what_cannot_be_read_names_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_any_damage_gives_values_or_a_clear_error(read):
    chance = random.Random(0)
    for _ in range(600):
        data = bytearray(chance.choice([CLEAN, '{"search": {"top_k": 3, "stop": ["a"]}}']).encode())
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 2)] = [chance.choice(b"\0\t\n :-[]{}&*!|>'\"%@#,?\\\xff")]
        try:
            assert set(read(bytes(data))) <= set(OPTIONS)
        except InputError as error:
            assert "preset.yaml" in str(error)
