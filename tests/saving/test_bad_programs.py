"""Whatever a file holds, `jit.load` gives a sound program or says what is wrong."""

import contextlib
import io
import random

import pytest

import proa
from proa.serialization import CheckpointError, DamagedFileError, ForeignFileError, NewerFormatError
from tests.saving.programs import HERE, edited, loaded, saved

GOOD = (HERE / "version_1.proa").read_bytes()


@pytest.fixture(scope="module")
def product():
    return saved(lambda x: (x @ proa.ones(3, 2)).sum(1), [proa.jit.InputSpec([4, 3])])


def checkpoint(**options):
    proa.save({"weight": proa.ones(2)}, file := io.BytesIO(), **options)
    return file.getvalue()


def test_other_files_are_named():
    for data, message in [
        (checkpoint(), "it is a Proa 'checkpoint'; use proa.load"),
        (checkpoint(format="torch"), "TorchScript or a PyTorch checkpoint"),
        (edited(GOOD, lambda _, metadata: metadata.clear()), "only tensors"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"some text that is no program", "not a program"),
    ]:
        with pytest.raises(ForeignFileError, match=message):
            loaded(data)
    with pytest.raises(ForeignFileError, match=r"it is a Proa 'program'; use proa\.jit\.load"):
        proa.load(io.BytesIO(GOOD))
    with pytest.raises(NewerFormatError, match="version 2"):
        loaded(edited(GOOD, lambda _, metadata: metadata.update({"proa.version": "2"})))


def test_a_truncated_file():
    for length in (0, 5, 100, len(GOOD) // 2, len(GOOD) - 1):
        with pytest.raises(DamagedFileError, match="truncated"):
            loaded(GOOD[:length])


def nested_calls(program):
    for _ in range(70):
        call = {"op": "call", "inputs": [], "outputs": [], "parameters": {"name": ""}}
        block = {"inputs": [], "ops": program["ops"], "outputs": []}
        program["ops"] = [call | {"blocks": [block]}]


def doubling_sizes(program):
    program["sizes"] = [["symbol", "a"], ["symbol", "b"]]
    program["sizes"] += [["floor_divide", {"size": i}, {"size": i + 1}] for i in range(60)]


def multiplying_sizes(program):
    program["sizes"] = [x for i in range(40) for x in (["fresh"], ["sum", {"size": 2 * i}, 1])]
    program["sizes"].append(["product", *({"size": 2 * i + 1} for i in range(40))])


def changing(position, part, **changes):
    return lambda program: program["ops"][position][part].update(changes)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (changing(1, "inputs", input=3), DamagedFileError, "as in a cycle"),
        (changing(1, "inputs", input=-1), DamagedFileError, "before it is defined"),
        (changing(0, "parameters", size=[300, 2]), DamagedFileError, "matmul"),
        (changing(2, "parameters", dim=[2]), DamagedFileError, "out of range"),
        (changing(2, "parameters", dim="__import__('os')"), DamagedFileError, "expected a list"),
        (changing(0, "parameters", size=[2**40, 2**40]), CheckpointError, "too large"),
        (changing(2, "parameters", novelty=1), NewerFormatError, "'novelty' of sum"),
        (lambda x: x["ops"][1].update(op="novelty"), NewerFormatError, "the op 'novelty'"),
        (lambda x: x["ops"][1].update(dtype="float64"), DamagedFileError, "gives float32"),
        (lambda x: x.update(sizes=[["sum", {"size": 0}]]), DamagedFileError, "as in a cycle"),
        (nested_calls, CheckpointError, "too deep"),
        (doubling_sizes, CheckpointError, "too large"),
        (multiplying_sizes, CheckpointError, "too large"),
    ],
)
def test_a_faulty_program(product, edit, error, message):
    with pytest.raises(error, match=message):
        loaded(edited(product, lambda data, _: edit(data["routines"][0]["program"])))


def test_json_that_is_too_deep(product):
    with pytest.raises(CheckpointError, match="too deep"):
        loaded(edited(product, lambda *_: "[" * 100_000))


def places(nest):
    for key, item in nest.items() if isinstance(nest, dict) else enumerate(nest):
        yield nest, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2, 3))])
def test_a_corrupted_file_is_refused_or_runs_safely(seed):
    chance, refused = random.Random(seed), 0

    def corrupt(data, _):
        everywhere = list(places(data))
        (owner, key), (other, its_key) = chance.sample(everywhere, 2)
        strays = [None, -1, 0, 1, 7, 2**62, 1.5, "x", "float64", [], {}, True, {"size": 0}]
        if chance.random() < 0.2:
            del owner[key]
        elif type(owner[key]) is int and chance.random() < 0.7:
            owner[key] += chance.choice([-2, -1, 1, 2])
        else:
            is_leaf = not isinstance(other[its_key], dict | list)
            owner[key] = chance.choice(strays + [other[its_key]] * 4 * is_leaf)

    for _ in range(60):
        if chance.random() < 0.8:
            data = edited(GOOD, corrupt)
        else:
            data = bytearray(GOOD)
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        try:
            module = loaded(data)
        except CheckpointError:
            refused += 1
            continue
        # It is another program now, whose sizes may not fit these inputs.
        with contextlib.suppress(ValueError, TypeError, IndexError, MemoryError), proa.no_grad():
            module(proa.ones(4, 3), {"floor": proa.tensor(0.0), "scale": 0.5})
    assert 30 < refused < 60
