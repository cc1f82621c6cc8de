"""Nodes of every operator, with inputs that suit them, and the settings into which those inputs are changed."""

import copy
import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

import aidge_onnx as ax
from aidge_onnx.core.dtypes import FLOATS
from tests.backends.reference import test_microsoft_drawn, test_ml
from tests.support.faults import noise
from tests.support.models import one_node, parse, run, run_ort
from tests.support.node_cases import node_cases

LONG = 1 << 16
"""The elements of the largest input, in the very long setting."""
_LONGEST_SEQUENCE = 256
_SEQUENTIAL = "Attention", "RNN", "GRU", "LSTM", "Scan", "State", "Det"  # they loop in Python, or grow as a square
_MOST_DATA = {"Range": 0, "OneHot": 0, "MelWeightMatrix": 0, "Resize": 1, "Upsample": 1, "MaxRoiPool": 1, "RoiAlign": 1}
"""Their other floats are sizes and boxes."""


@dataclass(frozen=True)
class Template:
    """A model of one node, which is named "node"."""

    model: onnx.ModelProto
    feeds: dict

    @property
    def node(self):
        return self.model.graph.node[0]

    @property
    def data(self):
        """The float inputs that may hold any numbers. A small one after the first is more likely a parameter."""
        floats = [name for name, x in self.feeds.items() if is_float(x) and x.size]
        data = floats[:1] + [name for name in floats[1:] if self.feeds[name].size > 8]
        return data[: _MOST_DATA.get(self.node.op_type)]

    def fed(self, changed):
        """With other inputs, whose types it declares. Those of its outputs are left open."""
        model, feeds = onnx.ModelProto(), self.feeds | changed
        model.CopyFrom(self.model)
        for info in model.graph.input:
            if info.type.HasField("tensor_type"):
                x = feeds[info.name]
                info.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape))
        for info in model.graph.output:
            info.ClearField("type")
        return Template(model, feeds)

    def on_onnxruntime(self):
        return run_ort(self.model, copy.deepcopy(self.feeds))  # it writes to the inputs of a BatchNormalization

    def cast(self, source, target):
        return self.fed({k: x.astype(target) for k, x in self.feeds.items() if is_float(x) and x.dtype in source})


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype in FLOATS


def _written():
    x, ms = noise(2, 3, 4, 5), {"opset": 1, "domain": "com.microsoft"}
    for op_type in "Affine", "ScaledTanh", "ParametricSoftplus":
        yield one_node(op_type, [x], 9, alpha=0.7, beta=1.3)
    yield one_node("Scale", [x], 9, scale=0.3)
    yield one_node("ImageScaler", [x], 9, scale=0.3, bias=[0.1, -2.0, 3.0])
    yield one_node("Crop", [x], 9, border=[1, 1, 1, 1])
    yield one_node("DynamicSlice", [x, np.array([1]), np.array([3]), np.array([2])], 9)
    yield one_node("MaxRoiPool", [x, np.float32([[0, 0, 0, 3, 3], [1, 1, 0, 4, 2]])], pooled_shape=[2, 2])
    yield one_node("GlobalLpPool", [x], p=2)
    yield one_node("Trilu", [x])
    yield one_node("Mish", [x])
    yield one_node("Gelu", [x], **ms)
    yield one_node("QuickGelu", [x], **ms)
    yield one_node("CDist", [noise(5, 6), noise(4, 6, seed=1)], metric="euclidean", **ms)
    yield one_node("DequantizeLinear", [np.arange(20, dtype=np.uint8), np.float32(0.3), np.uint8(7)], **ms)
    codes = np.random.default_rng(0).integers(0, 256, (5, 4, 6), np.uint8)
    tables = [*codes[:3], codes[3, 0], codes[4, 0], *[np.float32(0.02)] * 5, *[np.uint8(128)] * 5]
    yield one_node("QEmbedLayerNormalization", [np.int32([[0, 3, 1]]), np.int32([[0, 1, 1]]), *tables], outputs=2, **ms)
    sequence = {"s": [noise(3, 4), noise(3, 4, seed=1)]}
    yield parse("g (seq(float[3,4]) s) => (float[6,4] y) { y = ConcatFromSequence<axis=0>(s) }"), sequence
    yield (
        parse("g (seq(float[3,4]) s, int64 i) => (float[3,4] y) { y = SequenceAt(s, i) }"),
        sequence | {"i": np.array(1)},
    )
    ml, pairs = {"ai.onnx.ml": 1}, {"m": {1: 0.5, 4: -2.0}}
    for node in "CastMap", "DictVectorizer<int64_vocabulary=[4, 1]>":
        yield parse(f"g (map(int64, float) m) => (float[1,2] y) {{ y = ai.onnx.ml.{node}(m) }}", domains=ml), pairs


@cache
def templates():
    """By domain and name."""
    found = [*_written(), *test_ml.CASES]
    found += [test_microsoft_drawn.draw_node(name, seed) for name in test_microsoft_drawn.NODES for seed in range(6)]
    for name, case in node_cases().items():
        graph, inputs = case.model.graph, case.data_sets[0][0]
        if len(graph.node) == 1 and "expanded" not in name and sum(getattr(x, "size", 0) for x in inputs) < 1 << 13:
            found.append((case.model, {info.name: x for info, x in zip(graph.input, inputs, strict=False)}))
    by_operator = defaultdict(list)
    for model, feeds in found:
        template = Template(model, feeds).fed({})
        template.node.name = "node"
        by_operator[template.node.domain, template.node.op_type].append(template)
    return dict(by_operator)


def _plain(template, random):
    """Normal numbers, or the template's own with other digits: those keep a variance positive, say."""
    changed = {
        name: template.feeds[name] * random.uniform(0.5, 1, template.feeds[name].shape) for name in template.data
    }
    if template.data and random.random() < 0.5:
        changed[template.data[0]] = random.normal(size=changed[template.data[0]].shape) * random.choice([1, 3])
    return template.fed({name: np.asarray(x, template.feeds[name].dtype) for name, x in changed.items()})


def _in_one_input(change):
    def setting(template, random):
        if template.data:
            name = random.choice([template.data[0], *template.data])
            x = template.feeds[name]
            with np.errstate(all="ignore"):
                yield template.fed({name: np.asarray(change(x.astype(np.float64), random), x.dtype)})

    return setting


def _with(number, share):
    def change(x, random):
        x.flat[random.permutation(x.size)[: max(1, int(share * x.size))]] = number
        return x

    return _in_one_input(change)


def _long(template, random):
    """Each way to make an axis very long, in one input or in all that have one of its size."""
    tensors = {name: x for name, x in template.feeds.items() if isinstance(x, np.ndarray) and x.ndim}
    axes = [(name, axis) for name, x in tensors.items() for axis in range(x.ndim) if x.size]
    own = [(name, axis) for name, axis in axes if name in template.data[:1]]
    for first in (own[i] for i in random.permutation(len(own))):
        size = tensors[first[0]].shape[first[1]]
        alike = [(name, axis) for name, axis in axes if tensors[name].shape[axis] == size]
        one_each = {name: (name, axis) for name, axis in [*alike, first]}
        for chosen in list(one_each.values()), [first], *([first, each] for each in alike if each[0] != first[0]):
            length = LONG * size // max(tensors[name].size for name, _ in chosen)
            if any(word in template.node.op_type for word in _SEQUENTIAL):
                length = min(length, _LONGEST_SEQUENCE)
            longer = template.fed({name: tensors[name].take(np.arange(length) % size, axis) for name, axis in chosen})
            with suppress(ax.AidgeError):
                outputs = ax.load_onnx(longer.model).outputs
                if all(math.prod(n or 1 for n in value.shape or ()) <= 4 * LONG for value in outputs):
                    yield _plain(longer, random)


def _float16(template, random):
    if template.data:
        with np.errstate(all="ignore"):
            yield template.cast(FLOATS, np.float16)
            yield template.fed({name: template.feeds[name].astype(np.float16) for name in template.data})


SETTINGS = {
    "plain": lambda template, random: [template],
    "masked": _with(-1e9, 0.2),
    "mostly masked": _with(-1e9, 0.8),
    "outlying": _with(1e6, 0),
    "NaN": _with(np.nan, 0),
    "tiny": _in_one_input(lambda x, random: x * 1e-8),
    "huge": _in_one_input(lambda x, random: x * 1e8),
    "very long": _long,
    "float16": _float16,
}


def draw(operator, setting, random):
    """A template in this setting that both sides run and that has a float output, with the results of `reference`."""
    choices = templates()[operator]
    for position in random.permutation(len(choices)):
        for template in SETTINGS[setting](_plain(_for_onnxruntime(choices[position]), random), random):
            if setting != "float16" and any(is_float(x) and x.itemsize == 2 for x in template.feeds.values()):
                break
            with suppress(Exception):  # onnxruntime's have no common base
                results = run(template.model, template.feeds)
                if any(map(is_float, results)):
                    template.on_onnxruntime()
                    return template, results
    return None


def _for_onnxruntime(template):
    """In the newest opset, up to its own, that onnxruntime loads."""
    template = template.fed({})
    template.model.ir_version = min(template.model.ir_version, 10)
    own = next((opset for opset in template.model.opset_import if not opset.domain), None)
    if own is None:
        template.model.opset_import.add(version=21)
    elif own.version > 21:
        for version in own.version, 23, 21:
            own.version = version
            with suppress(Exception):
                template.on_onnxruntime()
                break
    return template


def with_weights(template):
    """All its tensors but the first are initializers, as in a real model."""
    template = template.fed({})
    graph = template.model.graph
    weights = [info for info in graph.input[1:] if info.type.HasField("tensor_type")]
    graph.initializer.extend(numpy_helper.from_array(template.feeds[info.name], info.name) for info in weights)
    for info in weights:
        graph.input.remove(info)
    template.model.ir_version = max(template.model.ir_version, 4)
    return replace(template, feeds={info.name: template.feeds[info.name] for info in graph.input})
