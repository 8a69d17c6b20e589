"""Seeded random nodes of each layer op, with attributes drawn from all that ONNX Runtime takes."""

import numpy as np

from tests.onnx.models import ints, single

SAMPLES = {}


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.pick(0, 1)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def between(self, low, high, *shape):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def codes(self, dtype, *shape):
        return np.asarray(self.rng.integers(0, 256, shape)).astype(dtype)

    def maybe(self, value):
        return self.pick(value, None)

    def constants(self, *positions):
        return self.pick(positions, ())


def sample(function):
    SAMPLES[function.__name__] = lambda seed: function(Draw(seed))
    return function


def window(draw, rank, dilates=True, crops=False):
    kernel = draw.numbers(1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": draw.numbers(1, 3, rank)}
    mode = draw.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode == "NOTSET":
        attributes["pads"] = [draw.number(0, size - 1) for size in kernel * 2]
    elif not crops:  # ONNX Runtime gives a pool a negative padding where the stride is longer
        attributes["strides"] = [draw.number(1, size) for size in kernel]
    if dilates and not mode.startswith("SAME"):  # which it refuses
        attributes["dilations"] = draw.numbers(1, 2, rank)
    return {**attributes, "auto_pad": mode}


def image(draw, rank, channels=2):
    return draw.floats(draw.number(1, 2), channels, *draw.numbers(5, 8, rank))


@sample
def conv(draw):
    rank, group = draw.number(1, 3), draw.number(1, 2)
    attributes = window(draw, rank, crops=True)
    weight = draw.floats(3 * group, 2, *attributes["kernel_shape"])
    inputs = [image(draw, rank, 2 * group), weight, draw.maybe(draw.floats(3 * group))]
    return single(
        "Conv", inputs, draw.pick(7, 11, 22), 1, draw.constants(1, 2), group=group, **attributes
    )


@sample
def conv_transpose(draw):
    rank, group = draw.number(1, 3), draw.number(1, 2)
    attributes = window(draw, rank, crops=True)
    x, strides = image(draw, rank, 2 * group), attributes["strides"]
    if attributes["auto_pad"] in ("NOTSET", "VALID"):
        attributes["output_padding"] = [draw.number(0, stride - 1) for stride in strides]
    if draw.flag() and attributes["auto_pad"] != "VALID":
        attributes.pop("pads", None)
        sizes = zip(x.shape[2:], strides, strict=True)
        attributes["output_shape"] = [(n - 1) * step + draw.number(-2, step) for n, step in sizes]
    weight = draw.floats(2 * group, 3, *attributes["kernel_shape"])
    inputs = [x, weight, draw.maybe(draw.floats(3 * group))]
    return single(
        "ConvTranspose",
        inputs,
        draw.pick(7, 11, 22),
        1,
        draw.constants(1, 2),
        group=group,
        **attributes,
    )


@sample
def max_pool(draw):
    rank, opset = draw.number(1, 3), draw.pick(7, 8, 10, 12, 22)
    attributes = window(draw, rank, opset >= 10)
    attributes |= {"storage_order": draw.flag()} if opset >= 8 else {}
    attributes |= {"ceil_mode": draw.flag()} if opset >= 10 else {}
    return single("MaxPool", [image(draw, rank)], opset, 1 + (opset >= 8), **attributes)


@sample
def average_pool(draw):
    rank, opset = draw.number(1, 3), draw.pick(7, 11, 19, 22)
    attributes = {**window(draw, rank, opset >= 19), "count_include_pad": draw.flag()}
    if opset >= 19 and not (attributes["count_include_pad"] and "dilations" in attributes):
        attributes["ceil_mode"] = draw.flag()
    return single("AveragePool", [image(draw, rank)], opset, **attributes)


@sample
def lp_pool(draw):
    rank, opset = draw.number(1, 3), draw.pick(7, 11, 18)
    attributes = window(draw, rank, opset >= 18) | (
        {"ceil_mode": draw.flag()} if opset >= 18 else {}
    )
    return single("LpPool", [image(draw, rank)], opset, p=draw.number(1, 3), **attributes)


@sample
def global_pool(draw):
    op = draw.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    attributes = {"p": draw.number(1, 3)} if op == "GlobalLpPool" else {}
    return single(op, [image(draw, draw.number(1, 3))], draw.pick(7, 18), **attributes)


@sample
def max_unpool(draw):
    x = draw.floats(2, 2, 3, 3)
    indices = draw.rng.permutation(100)[: x.size].reshape(x.shape)
    attributes = {
        "kernel_shape": [2, 3],
        "strides": [2, 2],
        "pads": [0, draw.flag(), draw.flag(), 1],
    }
    return single("MaxUnpool", [x, indices], draw.pick(9, 11, 22), **attributes)


@sample
def col2im(draw, rank=2):
    size, block = np.array(draw.numbers(5, 7, rank)), np.array(draw.numbers(1, 3, rank))
    steps, gaps, pads = (
        draw.numbers(1, 2, rank),
        draw.numbers(1, 2, rank),
        draw.numbers(0, 1, 2 * rank),
    )
    counts = (size + pads[:rank] + pads[rank:] - gaps * (block - 1) - 1) // steps + 1
    inputs = [draw.floats(2, 2 * block.prod(), counts.prod()), size, block]
    return single("Col2Im", inputs, 18, 1, (1, 2), strides=steps, dilations=gaps, pads=pads)


@sample
def resize(draw):
    x, mode = image(draw, 2), draw.pick("nearest", "linear", "cubic")
    coordinates = draw.pick(
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [2, 3]}
    roi = scales = sizes = None
    if coordinates == "tf_crop_and_resize":
        roi = np.concatenate([draw.between(-0.2, 0.4, 2), draw.between(0.6, 1.2, 2)])
        attributes["extrapolation_value"] = 7.0
    elif mode != "nearest":
        attributes["antialias"] = draw.flag()
    if mode == "nearest":
        attributes["nearest_mode"] = draw.pick(
            "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        )
    if mode == "cubic":
        attributes |= {"exclude_outside": draw.flag(), "cubic_coeff_a": draw.pick(-0.75, -0.5)}
    if draw.flag():
        scales = np.float32([draw.pick(0.25, 0.5, 0.6, 0.7, 1.5, 2, 2.3, 3) for _ in range(2)])
    else:
        sizes = ints(*(draw.pick(1, 2, 3, 4, 11, 16) for _ in range(2)))
        attributes["keep_aspect_ratio_policy"] = draw.pick(
            "stretch", "stretch", "not_larger", "not_smaller"
        )
    return single("Resize", [x, roi, scales, sizes], 19, 1, draw.constants(1, 2, 3), **attributes)


@sample
def old_resize(draw):
    x, mode, opset = image(draw, 2), draw.pick("nearest", "linear"), draw.pick(7, 9, 10, 11)
    options = (1.0, 1.5, 2.0, 3.0) if opset < 10 else (0.5, 0.6, 1.5, 2.0)
    scales = [1.0, 1.0, draw.pick(*options), draw.pick(*options)]
    if opset == 7:
        return single("Upsample", [x], 7, mode=mode, scales=scales)
    if opset < 11:
        op = "Upsample" if opset == 9 else "Resize"
        return single(op, [x, np.float32(scales)], opset, 1, draw.constants(1), mode=mode)
    attributes = {"mode": mode, "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    return single("Resize", [x, np.float32([]), np.float32(scales)], 11, 1, (1, 2), **attributes)


@sample
def batch_norm(draw):
    x, opset = image(draw, draw.number(0, 3), 3), draw.pick(7, 9, 15)
    attributes = {"epsilon": 0.01} | ({"spatial": draw.flag()} if opset == 7 else {})
    shape = x.shape[1:2] if attributes.get("spatial", 1) else x.shape[1:]
    inputs = [x, *(draw.floats(*shape) for _ in range(3)), draw.between(0.5, 2, *shape)]
    if opset == 15 and x.ndim > 2 and draw.flag():
        return single("BatchNormalization", inputs, 15, 3, training_mode=1, momentum=0.7)
    return single("BatchNormalization", inputs, opset, 1, draw.constants(1, 2, 3, 4), **attributes)


@sample
def channel_norm(draw):
    inputs = [image(draw, draw.number(1, 3), 6), draw.floats(6), draw.floats(6)]
    if draw.flag():
        return single("InstanceNormalization", inputs, draw.pick(7, 22), epsilon=0.01)
    return single("GroupNormalization", inputs, 21, num_groups=draw.pick(1, 2, 3), epsilon=0.01)


@sample
def trailing_norm(draw):
    x, axis = draw.floats(2, 3, 4, 5), draw.number(-4, 3)
    shape = draw.pick(x.shape[axis:], x.shape[-1:])
    if draw.flag():
        return single("RMSNormalization", [x, draw.floats(*shape)], 23, axis=axis)
    inputs = [x, *(draw.floats(*shape) for _ in range(draw.number(1, 2)))]
    return single("LayerNormalization", inputs, 17, draw.pick(1, 3), axis=axis)


@sample
def other_norm(draw):
    op, attributes = draw.pick(
        ("LpNormalization", {"axis": draw.number(-1, 3), "p": draw.number(1, 2)}),
        ("MeanVarianceNormalization", {"axes": draw.pick([0, 2, 3], [2, 3], [1, 2, 3])}),
        ("LRN", {"size": draw.pick(1, 3, 5), "alpha": 0.3, "beta": 0.6, "bias": 1.5}),
    )
    return single(op, [image(draw, 2, 4)], draw.pick(9, 13), **attributes)


@sample
def attention(draw):
    heads, past = draw.pick(1, 2, 4), draw.pick(0, 3)
    inputs = [draw.floats(2, 4, 5, 8), draw.floats(2, heads, 5, 8), draw.floats(2, heads, 5, 6)]
    attributes = {"is_causal": draw.flag(), "scale": draw.maybe(0.2), "softcap": draw.maybe(2.0)}
    if draw.flag():
        inputs = [x.transpose(0, 2, 1, 3).reshape(2, 5, -1) for x in inputs]
        attributes |= {"q_num_heads": 4, "kv_num_heads": heads}
    mask = draw.floats(*draw.pick((), (2, 1), (2, 4)), 5, 5 + past)
    inputs.append(draw.pick(None, mask, (mask > 0) | (np.arange(5 + past) == 0)))
    if past:
        inputs += [draw.floats(2, heads, past, 8), draw.floats(2, heads, past, 6)]
    return single("Attention", inputs, 23, 3 if past else 1, **attributes)


@sample
def rotary_embedding(draw):
    turned, positions = draw.pick(4, 8), draw.rng.integers(0, 9, (2, 5))
    inputs = [
        draw.floats(2, 3, 5, 8),
        draw.floats(9, turned // 2),
        draw.floats(9, turned // 2),
        positions,
    ]
    return single(
        "RotaryEmbedding", inputs, 23, interleaved=draw.flag(), rotary_embedding_dim=turned
    )


@sample
def loss(draw):
    shape = (6, *draw.numbers(2, 3, draw.number(0, 2)))
    inputs = [draw.floats(6, 4, *shape[1:]), draw.rng.integers(0, 4, shape)]
    inputs += [draw.between(1, 2, 4)] * draw.flag()
    op = draw.pick("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    return single(
        op, inputs, 13, reduction=draw.pick("none", "sum", "mean"), ignore_index=draw.maybe(1)
    )


@sample
def recurrent(draw):
    op, gates, functions = draw.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = draw.pick("forward", "reverse", "bidirectional")
    count, rows = 1 + (direction == "bidirectional"), 4 * gates
    inputs = [draw.floats(5, 3, 2), draw.floats(count, rows, 2), draw.floats(count, rows, 4) / 3]
    lengths = np.int32(draw.numbers(0, 5, 3))
    inputs += map(draw.maybe, (draw.floats(count, 2 * rows), lengths, draw.floats(count, 3, 4)))
    attributes = {"hidden_size": 4, "direction": direction}
    is_unusual = draw.flag()
    if op == "GRU":
        attributes["linear_before_reset"] = draw.flag()
    if op == "LSTM":
        inputs.append(draw.maybe(draw.floats(count, 3, 4)))
        inputs.append(draw.maybe(draw.floats(count, 12)) if is_unusual else None)
        attributes["input_forget"] = is_unusual * draw.flag()
    if is_unusual:
        options = ("Tanh", "Sigmoid", "Softsign", "HardSigmoid", "ScaledTanh", "Affine")
        names = [draw.pick(*options) for _ in range(count * functions)]
        numbers = [0.2 + 0.05 * i for i in range(len(names))]
        attributes |= {
            "activations": names,
            "activation_alpha": numbers,
            "activation_beta": numbers,
        }
        attributes["clip"] = draw.maybe(0.8)
    outputs = 3 if op == "LSTM" else 2
    return single(op, inputs, draw.pick(7, 14), outputs, draw.constants(1, 2, 3), **attributes)


@sample
def quantize(draw):
    dtype, axis, block = draw.pick(np.uint8, np.int8), draw.number(-1, 2), draw.pick(0, 0, 2, 3)
    shape = [4, 5, 6]
    own = draw.pick((), (shape[axis],))
    if block:
        own = [-(-size // block) if i == axis % 3 else size for i, size in enumerate(shape)]
    op, x = draw.pick(
        ("QuantizeLinear", draw.floats(*shape)), ("DequantizeLinear", draw.codes(dtype, *shape))
    )
    inputs = [x, draw.between(0.01, 0.05, *own), draw.maybe(draw.codes(dtype, *own))]
    return single(op, inputs, 21, 1, draw.pick((), (1, 2), (0, 1, 2)), axis=axis, block_size=block)


@sample
def dynamic_quantize(draw):
    x = draw.floats(4, 7)
    return single("DynamicQuantizeLinear", [draw.pick(x, abs(x), -abs(x), 0 * x)], 11, 3)


def _quantised(draw, shape, count=()):
    return [
        draw.codes(np.uint8, *shape),
        draw.between(0.01, 0.02, *count),
        draw.codes(np.uint8, *count),
    ]


@sample
def integer_matmul(draw):
    depth = draw.pick(3, 300, 2000)
    a = _quantised(draw, (*draw.pick((), (2,)), 4, depth))
    b = _quantised(draw, (depth, 5), draw.pick((), (5,)))
    if draw.flag():
        return single("MatMulInteger", [a[0], b[0], a[2], b[2]], 10, 1, draw.constants(1, 3))
    inputs = [*a, *b, np.float32(depth / 100), np.uint8(128)]
    return single("QLinearMatMul", inputs, 10, 1, draw.constants(*range(1, 8)))


@sample
def integer_conv(draw):
    rank, group, depth = draw.number(1, 3), draw.number(1, 2), draw.pick(1, 8, 200)
    attributes = {**window(draw, rank, crops=True), "group": group}
    x = _quantised(draw, image(draw, rank, depth * group).shape)
    weight = _quantised(draw, (8 * group, depth, *attributes["kernel_shape"]))
    if draw.flag():
        inputs = [x[0], weight[0], x[2], weight[2]]
        return single("ConvInteger", inputs, 10, 1, draw.constants(1, 3), **attributes)
    weight[1] = draw.between(0.01, 0.02, *draw.pick((), (8 * group,)))
    bias = np.int32(draw.numbers(-9999, 9999, 8 * group))
    inputs = [*x, *weight, np.float32(depth / 20), np.uint8(128), bias]
    return single("QLinearConv", inputs, 10, 1, draw.constants(*range(1, 9)), **attributes)


@sample
def grid_sample(draw):
    opset = draw.pick(16, 20)
    mode = draw.pick("nearest", *(("bilinear", "bicubic") if opset == 16 else ("linear", "cubic")))
    x = image(draw, 3 if opset == 20 and mode != "cubic" and draw.flag() else 2)
    grid = draw.between(-1.5, 1.5, len(x), *[3] * (x.ndim - 2), x.ndim - 2)
    padding = draw.pick("zeros", "border", "reflection")
    return single(
        "GridSample", [x, grid], opset, mode=mode, padding_mode=padding, align_corners=draw.flag()
    )


@sample
def affine_grid(draw):
    rank = draw.number(2, 3)
    inputs = [draw.floats(2, rank, rank + 1), ints(2, 3, *draw.numbers(2, 5, rank))]
    return single("AffineGrid", inputs, 20, 1, draw.constants(1), align_corners=draw.flag())


@sample
def regions(draw):
    x, corner, images = (
        draw.floats(2, 3, 9, 8),
        draw.between(-3, 12, 5, 2),
        draw.rng.integers(0, 2, 5),
    )
    rois = np.concatenate([corner, corner + draw.between(0, 12, 5, 2)], 1)
    if draw.number(0, 2) == 0:
        rois = np.float32(np.column_stack([images, rois]))
        return single("MaxRoiPool", [x, rois], 7, pooled_shape=[2, 3], spatial_scale=0.5)
    opset = draw.pick(10, 16)
    attributes = {"mode": draw.pick("avg", "max"), "sampling_ratio": draw.number(0, 2)}
    if opset == 16:
        attributes["coordinate_transformation_mode"] = draw.pick("half_pixel", "output_half_pixel")
    return single(
        "RoiAlign",
        [x, rois, images],
        opset,
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
        **attributes,
    )


@sample
def deform_conv(draw):
    group, bands, stride = draw.pick(1, 2), draw.pick(1, 2, 4), draw.number(1, 2)
    counts = (5 // stride + 1, 3 // stride + 1)
    inputs = [
        draw.floats(2, 4, 6, 7),
        draw.floats(6, 4 // group, 2, 3),
        2 * draw.floats(2, bands * 12, *counts),
    ]
    inputs += [draw.maybe(draw.floats(6)), draw.maybe(draw.floats(2, bands * 6, *counts))]
    attributes = {"strides": [stride] * 2, "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    return single("DeformConv", inputs, 19, group=group, offset_group=bands, **attributes)


@sample
def suppression(draw):
    is_centred = draw.flag()
    boxes, scores = draw.between(0, 4, 2, 30, 4), np.round(draw.between(0, 1, 2, 3, 30), 1)
    limits = [
        ints(draw.pick(0, 3, 99)),
        draw.between(0, 0.6, 1),
        draw.maybe(draw.between(0, 1.2, 1)),
    ]
    return single(
        "NonMaxSuppression",
        [boxes, scores, *limits],
        11,
        1,
        draw.constants(2, 3, 4),
        center_point_box=is_centred,
    )


@sample
def fourier(draw):
    parts = draw.number(1, 2)
    x, is_onesided = draw.floats(2, 24, parts) / 9, int(parts == 1 and draw.flag())
    if draw.flag():
        inputs = [x, np.int64(draw.number(1, 5)), draw.maybe(draw.floats(8)), np.int64(8)]
        return single("STFT", inputs, 17, 1, draw.constants(1, 3), onesided=is_onesided)
    inputs = [x, draw.maybe(np.int64(draw.pick(7, 16, 30)))]
    inverse = 0 if is_onesided else draw.flag()
    return single(
        "DFT", inputs, 17, 1, draw.constants(1), axis=1, inverse=inverse, onesided=is_onesided
    )


@sample
def mel_weights(draw):
    counts = draw.number(4, 40), draw.pick(64, 400, 512), 16000
    inputs = [*map(np.int64, counts), draw.between(0, 200), draw.between(4000, 8000)]
    return single("MelWeightMatrix", inputs, 17, 1, draw.constants(*range(5)))
