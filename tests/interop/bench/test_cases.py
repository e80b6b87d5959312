"""Files of cases, and the same from flags."""

import random
from pathlib import Path

import pytest

import adapter as ad
from interop._bench.cases.case import expand
from interop._bench.cases.checking import require_memory
from interop._bench.cases.reading import read_cases
from interop._bench.cases.tour import tour

SAMPLE = (Path(__file__).parent / "samples/cases-1.toml").read_text(encoding="utf-8")


@pytest.fixture
def read(tmp_path):
    def read(content, **overrides):
        path = tmp_path / "cases.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(path, overrides)

    return read


def facts(cases):
    return [(x.label, x.operands, x.sweep, x.tolerance, x.groups) for x in cases]


def test_the_sample_of_version_1(read):
    cases = read(SAMPLE)
    assert [case.label for case in cases] == [
        *(f"Projection, 5 µs m={m} {x}" for x in ("bfloat16", "float32") for m in (1, 4)),
        *(f"bij,bjk->bik b=1000 i=j=k={size} float32 row,transposed" for size in (4, 8)),
        "attention [1,4,16,32] [1,2,16,32] [1,2,16,32] float16 causal=False",
    ]
    assert cases[1].operands == [((4, 32), ad.bfloat16, "row"), ((48, 32), ad.bfloat16, "row")]
    assert cases[5].operands[1] == ((1000, 8, 8), ad.float32, "transposed")
    assert cases[5].tolerance == 0.001 and cases[5].sweep[1:] == ("i=j=k", 8)
    assert "compile" not in cases[5].groups and cases[6].groups == ["adapter", "torch"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_as_windows_saves_it(read, encoding, newline):
    assert facts(read(SAMPLE.replace("\n", newline).encode(encoding))) == facts(read(SAMPLE))


@pytest.mark.parametrize(
    ("clean", "other"),
    [
        *(("bfloat16", x) for x in ("bf16", "BFloat16", "BF16", "torch.bfloat16", " bfloat16 ")),
        ('"float16"', '"Half"'),
        ("[[case]]\nop", "[[Case]]\nOP"),
        ("version", "Version"),
        ("linear", "Linear"),
        ("n = 48", 'N = "48"'),
        ("causal", "Causal"),
        ("1x4x16x32", "1 X 4 X 16 X 32"),
        ('"1x4x16x32"', "[1, 4, 16, 32]"),
        ('"row"', '"Row-Major"'),
        ('"torch"', '"PyTorch"'),
        ("0.001", '"0.001"'),
        ("bij,bjk->bik", "bij, bjk -> bik"),
    ],
)
def test_other_spellings(read, clean, other):
    assert facts(read(SAMPLE.replace(clean, other))) == facts(read(SAMPLE))


@pytest.mark.parametrize(
    ("clean", "mistake", "message"),
    [
        ("version = 1", "version = 2", "line 1: the version is 2, and this release reads 1"),
        ('"linear"', '"linaer"', "line 5, case 1: op: .* did you mean 'linear'"),
        ("n = 48", "n = 0", "line 6, case 1: sizes: .* above 0; got '0'"),
        ("n = 48", 'n = "1,024"', "line 6, case 1: sizes: commas part the sizes of a sweep"),
        ("n = 48, ", "", "line 6, case 1: sizes: no value is given for n"),
        ('"bfloat16"', '"int8"', "line 7, case 1: dtype: there is no dtype to time 'int8'"),
        ("4..8", "8..4", "line 11, case 2: sizes: a sweep must rise"),
        ("4..8", "1..9999+1", "line 11, case 2: sizes: the sweeps make more than 1000"),
        ("layouts", "layuots", "line 12, case 2: layuots: .* did you mean 'layouts'"),
        ("0.001", "nan", "line 13, case 2: tolerance: .* got nan"),
        ('"compile"', '"mkl"', "line 14, case 2: skip: there is no contender 'mkl'"),
        ("1x4x16x32", "1x4x16x31", "line 18, case 3: shapes: attention: "),
        ("causal", "casual", "line 20, case 3: options: there is no option 'casual'"),
        ("false", '"false"', "line 20, case 3: options: .*causal"),
        ('dtype = "float16"', "dtype = float16", "not valid TOML: .* line 19"),
        ("0.001", "[" * 2000, "not valid TOML"),
        (SAMPLE, "[case]\nop = 'mm'", r"line 1: each case starts with \[\[case"),
        (SAMPLE, "[[case]]\nop='neg'\nshapes=[2]\n" * 2, "line 4, case 2: name: an earlier"),
        (SAMPLE, "", r"has no \[\[case"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_its_place(read, clean, mistake, message):
    with pytest.raises(ValueError, match=f"cases.toml.*{message}"):
        read(SAMPLE.replace(clean, mistake))


def test_another_encoding_is_not_guessed(read):
    with pytest.raises(ValueError, match="line 4: this is not UTF-8"):
        read(SAMPLE.encode("cp1252"))


def test_a_damaged_file_is_read_or_refused_by_name(read):
    chance, refused = random.Random(0), 0
    for _ in range(150):
        data, at = bytearray(SAMPLE.encode()), chance.randrange(len(SAMPLE))
        data[at : at + chance.randrange(3)] = chance.choice(
            [b"", b"0", b'"', b"9" * 30, b",", b"x"]
        )
        try:
            read(bytes(data))
        except ValueError as error:
            assert "cases.toml" in str(error)
            refused += 1
    assert 50 < refused < 150


@pytest.mark.parametrize(
    ("written", "sizes"),
    [("2..20", [2, 4, 8, 16]), ("2..8+3", [2, 5, 8]), ("3,1", [3, 1]), (range(1, 3), [1, 2])],
)
def test_sweeps(written, sizes):
    cases = expand({"op": "neg", "shapes": "n", "sizes": {"n": written}})
    assert [case.operands[0].shape for case in cases] == [(size,) for size in sizes]


def test_flags_replace_or_narrow_a_files_contenders(read):
    assert {tuple(case.groups) for case in read(SAMPLE, only=["compile"])} == {("compile",)}
    *_, swept, last = read(SAMPLE, skip=["torch"])
    assert not {"torch", "compile"} & set(swept.groups) and last.groups == ["adapter"]


@pytest.mark.parametrize(
    "entry",
    [
        {"op": "neg", "shapes": [10**13]},
        {"op": "i,j->ij", "sizes": {"ij": 10**7}},
        {"op": "attention", "sizes": {"bhd": 1, "qk": 10**7}},
    ],
    ids=["operand", "result", "reference"],
)
def test_a_case_too_large_for_memory(entry):
    with pytest.raises(ValueError, match=r"needs [\d,.]+ GiB on cpu, .* nothing was run"):
        require_memory(expand(entry), ad.Device("cpu"))


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_the_tour_is_valid(place):
    labels = [case.label for case in tour(ad.Device(place), False, {})]
    assert len(set(labels)) == len(labels) > 15
