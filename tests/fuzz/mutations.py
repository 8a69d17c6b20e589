"""Changes one thing in a file and keeps the rest well formed, so that it gets past the headers.

Each mutator takes the file, a `random.Random`, and a function that changes bytes blindly. It may
raise for a file that it cannot take apart.
"""

import copy
import io
import json
import pickle
import pickletools
import re
import zipfile

import numpy as np
import onnx
from onnx import numpy_helper

INTEGERS = [-1, 0, 1, 2, 3, 7, 255, -(2**31), 2**31, 2**32, 2**48, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("inf"), float("nan")]
STRAYS = [None, True, "", "x", "float64", "bool", [], {}, [0], {"size": 0}, 2**64, *FLOATS]
CELLS = [*',;\t"\n\r .-+e\0\u2212\u0663', "1e9999", "9" * 5000, "nan", "-inf", "true", "1,234"]


def another_integer(value, chance):
    if chance.random() < 0.6 and abs(value) < 2**30:
        return value + chance.choice([-2, -1, 1, 2])
    return chance.choice(INTEGERS)


def places(nest):
    for key, item in nest.items() if isinstance(nest, dict) else enumerate(nest):
        yield nest, key
        if isinstance(item, dict | list):
            yield from places(item)


def mutate_nest(nest, chance):
    """Of JSON's values, in place."""
    everywhere = list(places(nest))
    owner, key = chance.choice(everywhere)
    alike = [other[name] for other, name in everywhere if type(other[name]) is type(owner[key])]
    match chance.randrange(8):
        case 0:
            del owner[key]
        case 1:
            owner[key] = copy.copy(chance.choice(STRAYS))
        case 2 if isinstance(owner, list):
            owner.insert(key, copy.deepcopy(chance.choice(owner)))
        case _ if type(owner[key]) is int:
            owner[key] = another_integer(owner[key], chance)
        case _:
            owner[key] = copy.deepcopy(chance.choice(alike))


def mutate_container(data, chance, blindly):
    end = 8 + int.from_bytes(data[:8], "little")
    header, tensors = json.loads(data[8:end]), data[end:]
    metadata = header.get("__metadata__", {})
    inner = [key for key in ["proa.contents", *["proa.program"] * 8] if key in metadata]
    if inner and chance.random() < 0.85:
        nest = json.loads(metadata[key := chance.choice(inner)])
        mutate_nest(nest, chance)
        metadata[key] = json.dumps(nest)
    elif chance.random() < 0.7:
        mutate_nest(header, chance)
    else:
        tensors = blindly(tensors)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + tensors


def mutate_pickle(data, chance):
    parsed = list(pickletools.genops(data))
    starts = [start for *_, start in parsed]
    pieces = [data[a:b] for a, b in zip(starts, [*starts[1:], len(data)], strict=True)]
    opcode, argument, _ = parsed[at := chance.randrange(len(pieces))]
    alike = [piece for piece, (other, *_) in zip(pieces, parsed, strict=True) if other is opcode]
    match chance.randrange(6):
        case 0:
            del pieces[at]
        case 1:
            pieces.insert(at, chance.choice(pieces))
        case 2:
            pieces[at] = pickle.dumps(chance.choice(STRAYS), 2)[2:-1]
        case _ if "INT" in opcode.name:
            pieces[at] = pickle.dumps(another_integer(argument, chance), 2)[2:-1]
        case _:
            pieces[at] = chance.choice(alike)
    return b"".join(pieces)


def mutate_torch(data, chance, blindly):
    archive = zipfile.ZipFile(io.BytesIO(data))
    records = {name: archive.read(name) for name in archive.namelist()}
    (name,) = [name for name in records if name.endswith("/data.pkl")]
    if chance.random() < 0.7:
        records[name] = mutate_pickle(records[name], chance)
    else:
        name = chance.choice([name, chance.choice(list(records))])
        records[name] = blindly(records[name])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, record in records.items():
            archive.writestr(zipfile.ZipInfo(name), record)
    return file.getvalue()


def mutate_csv(data, chance, _):
    pieces = re.split(r"([,;\t\n])", data.decode())
    pieces[chance.randrange(len(pieces))] = chance.choice(CELLS + pieces[:20])
    return "".join(pieces).encode()


def fields_in(message):
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from fields_in(inner)
        if field.is_repeated or not field.message_type:
            yield message, field


def another_array(array, chance):
    array = array.copy()
    match chance.randrange(8):
        case 0:
            return array.astype(chance.choice(["float32", "float64", "int64", "uint8", "bool"]))
        case 1:
            return np.resize(array, [chance.randrange(4) for _ in range(chance.randrange(4))])
        case 2:
            return np.resize(array, [max(n + chance.choice([-1, 0, 1]), 0) for n in array.shape])
    at = chance.randrange(array.size)
    is_whole = array.dtype.kind == "i"
    value = another_integer(int(array.flat[at]), chance) if is_whole else chance.choice(FLOATS)
    array.flat[at] = np.array(value).astype(array.dtype)
    return array


def mutate_onnx(data, chance, blindly):
    model = onnx.ModelProto.FromString(data)
    fields = list(fields_in(model))
    # Most of a model is names, and most of what can go wrong is in numbers.
    weights = [1 if field.type == field.TYPE_STRING else 3 for _, field in fields]
    ((message, field),) = chance.choices(fields, weights)
    value = getattr(message, field.name)

    def another(old):
        if isinstance(old, int):
            return another_integer(old, chance)
        if isinstance(old, str):
            alike = [getattr(x, other.name) for x, other in fields if other is field]
            names = [name for x in alike for name in (x if field.is_repeated else [x])]
            if field.name == "op_type":
                names = [schema.name for schema in onnx.defs.get_all_schemas()]
            return chance.choice([*names, ""])
        return chance.choice(FLOATS) if isinstance(old, float) else blindly(old)

    if isinstance(message, onnx.TensorProto) and chance.random() < 0.9:
        with np.errstate(all="ignore"):
            array = another_array(numpy_helper.to_array(message), chance)
        message.CopyFrom(numpy_helper.from_array(array, message.name))
    elif not field.is_repeated:
        setattr(message, field.name, another(value))
    elif not field.message_type and chance.random() < 0.7:
        value[at] = another(value[at := chance.randrange(len(value))])
    elif chance.random() < 0.5:
        del value[chance.randrange(len(value))]
    else:
        value.append(chance.choice(value))
    return model.SerializeToString()
