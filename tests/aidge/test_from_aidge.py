"""What was built in Aidge gives the same outputs in onnxruntime."""

import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.eclipse import back_in_onnxruntime, forward
from tests.support.models import assert_same

a = pytest.importorskip("aidge_core", reason="it needs the extra [aidge]")
pytest.importorskip("aidge_backend_cpu", reason="it needs the extra [aidge]")
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 7, 8)).astype(np.float32)


def weights(view):
    nodes = [node for node in view.get_ordered_nodes() if node.type() == "Producer"]
    return [node.get_operator() for node in nodes if not node.get_operator().attr.constant]


def network(*nodes):
    return filled(a.sequential(list(nodes)))


def filled(view):
    rng = np.random.default_rng(1)
    for weight in weights(view):
        if not weight.get_output(0).has_impl():
            weight.set_output(0, a.Tensor(rng.uniform(0.1, 0.5, weight.get_output(0).dims).astype(np.float32)))
    return view


def with_constants(node, **by_position):
    for position, data in by_position.items():
        a.Producer(a.Tensor(data), constant=True).add_child(node, 0, int(position[1:]))
    return node


LAYERS = {
    "padded conv": lambda: a.PaddedConv2D(3, 2, [3, 2], stride_dims=[2, 1], padding_dims=[1, 0, 2, 1]),
    "padded depthwise": lambda: a.PaddedConvDepthWise2D(3, [3, 3], padding_dims=[1, 2, 0, 1]),
    "padded transposed": lambda: a.PaddedConvTranspose2D(3, 2, [2, 2], [2, 2], padding_dims=[1, 0, 0, 1]),
    "padded max": lambda: a.PaddedMaxPooling2D([3, 3], stride_dims=[2, 2], padding_dims=[1, 0, 1, 2]),
    "padded average": lambda: a.PaddedAvgPooling2D([3, 3], padding_dims=[1, 0, 1, 2]),
    "max to the ceiling": lambda: a.MaxPooling2D([2, 3], stride_dims=[2, 2], ceil_mode=True),
    "average to the ceiling": lambda: a.AvgPooling2D([2, 3], stride_dims=[2, 2], ceil_mode=True),
    "fc": lambda: a.FC(168, 4),
    "fc without bias": lambda: a.FC(168, 4, no_bias=True),
    "batch norm": lambda: a.BatchNorm2D(3),
    "batch norm in training": lambda: a.BatchNorm2D(3, training_mode=True),
    "layer norm": lambda: a.LayerNorm([8], 3),
    "instance norm": lambda: a.InstanceNorm(3),
    "hard swish": lambda: a.HardSwish(),
    "softplus": lambda: a.Softplus(),
    "leaky": lambda: a.LeakyReLU(),
    "round": lambda: a.Round(),
    "clip": lambda: a.Clip(min=0.25),
    "lrn": lambda: a.LRN(3, alpha=0.5),
    "hardmax": lambda: a.Hardmax(1),
    "dropout": lambda: a.Dropout(training_mode=False),
    "flatten": lambda: a.Flatten(2),
    "reshape": lambda: a.Reshape([0, -1, 4]),
    "unsqueeze": lambda: a.Unsqueeze([0, -1]),
    "transpose": lambda: a.Transpose([0, 2, 3, 1]),
    "split": lambda: a.Split(2, 3, [3, 5]),
    "slice": lambda: a.Slice([-3, 6], [99, 1], [2, -1], [1, -2]),
    "pad": lambda: a.Pad([0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
    "argmax": lambda: a.ArgMax(1, False),
    "mean of all": lambda: a.ReduceMean(keep_dims=False),
    "sum": lambda: a.ReduceSum([1, -1]),
    "shape": lambda: a.Shape(1, 2),
    "first of the shape": lambda: a.Shape(0, 0),
    "expand": lambda: with_constants(a.Expand(), _1=np.int64([2, 1, 1, 1, 1])),
    "nearest": lambda: a.Resize(scale=[1, 1, 2, 3]),
    "linear": lambda: a.Resize(size=[2, 3, 10, 5], interpolation_mode="linear"),
    "cubic": lambda: a.Resize(scale=[1, 1, 2, 2], interpolation_mode="cubic"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_of_aidge(name):
    first, layer = a.Identity(), LAYERS[name]()
    first.add_child(layer, 0, 0)
    first.get_operator().set_input(0, a.Tensor(IMAGE))
    view = filled(a.get_connected_graph_view(first))
    view.forward_dtype()
    outputs = forward(view, [IMAGE])
    back = back_in_onnxruntime(view, {"input": IMAGE})
    assert_same(back, outputs[: len(back)], 1e-4, 1e-5)


@pytest.mark.parametrize("opset", [None, 11])
def test_a_network_that_was_trained_in_aidge(opset):
    last = a.FC(48, 2, name="scores")
    convolution = a.PaddedConv2D(3, 4, [3, 3], "conv", padding_dims=[1, 1, 1, 1])
    view = network(convolution, a.LeakyReLU(0.1), a.MaxPooling2D([2, 2], stride_dims=[2, 2]), last)
    view.set_backend("cpu")
    scheduler, losses = a.SequentialScheduler(view), []
    for _ in range(4):
        scheduler.forward(data=[a.Tensor(IMAGE)])
        output = last.get_operator().get_output(0)
        losses.append(np.square(np.array(output)).sum())
        output.grad = a.Tensor(np.array(output))
        scheduler.backward()
        for tensor in (weight.get_output(0) for weight in weights(view)):
            if tensor.has_grad():
                np.asarray(tensor)[...] -= 1e-3 * np.array(tensor.grad)
                tensor.grad.zeros()
    assert losses[-1] < 0.9 * losses[0]
    scheduler.forward(data=[a.Tensor(IMAGE)])
    expected = np.array(last.get_operator().get_output(0))
    assert_same(back_in_onnxruntime(view, {"input": IMAGE}, opset), [expected], 1e-4, 1e-5)
    assert ax.compare(ax.from_aidge(view), {"input": IMAGE}).ok


def test_a_view_that_never_ran_has_open_dimensions():
    view = network(a.Conv2D(3, 2, [3, 3]), a.ReLU(), a.FC(60, 2))
    assert ax.from_aidge(view).inputs[0].shape == (None,) * 4
    assert_same(back_in_onnxruntime(view, {"input": IMAGE}), forward(view, [IMAGE]), 1e-4, 1e-5)


def test_every_operator_that_onnx_lacks_is_named():
    view = a.sequential([a.Heaviside(0.5, "step"), a.ReLU(), a.GenericOperator("ReLU", 1, 0, 1, "mine")])
    with pytest.raises(ax.UnsupportedError, match=r"(?s)'step' \(Heaviside\).*'mine' \(ReLU\)"):
        ax.from_aidge(view)


@pytest.mark.parametrize(("kernel", "dilations"), [([2, 2], [2, 2]), ([3, 2], [1, 2]), ([2, 3], [2, 1])])
def test_a_window_for_which_aidge_reads_the_wrong_weights_is_refused(kernel, dilations):
    view = network(
        a.Conv2D(3, 3, kernel, "dense", dilation_dims=dilations),
        a.PaddedConvDepthWise2D(3, kernel, "apart", dilation_dims=dilations),
    )
    with pytest.raises(ax.UnsupportedError, match=r"(?s)'dense'.*nine weights.*apart.*nine weights"):
        ax.from_aidge(view)


def test_a_state_is_refused():
    with pytest.raises(ax.UnsupportedError, match="'memory'"):
        ax.from_aidge(a.sequential([a.LSTM(2, 2, 3, name="memory")]))


def test_another_data_format_is_refused():
    view = network(a.Conv2D(3, 2, [3, 3], "conv"))
    view.set_dataformat(a.dformat.nhwc)
    with pytest.raises(ax.UnsupportedError, match=r"'conv'.*nhwc"):
        ax.from_aidge(view)


def test_a_bound_that_aidge_reads_in_its_own_way_is_refused():
    view = a.sequential([a.Slice([-99], [99], [3], [1], "cut")])
    view.forward_dims([list(IMAGE.shape)])
    with pytest.raises(ax.UnsupportedError, match=r"'cut'.*shape"):
        ax.from_aidge(view)
