import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import aidge_onnx as ax
from aidge_onnx.onnx_io import export
from tests.support.models import parse, run, run_ort

W = np.arange(512, dtype=np.float32)


def model(w=W):
    return parse("g (float[512] x) => (float[512] y) { y = Add (x, w) }", w=w)


def point(tensor, location, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))


def stored(path, location, **entries):
    point((proto := model()).graph.initializer[0], location, **entries)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_data_is_mapped_from_its_offset(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"odd" + W.tobytes() + b"more")
    path = stored(tmp_path / "m.onnx", "w.bin", offset=3, length=W.nbytes)
    owner = weight = ax.load_onnx(path).weights["w"]
    while not isinstance(owner, np.memmap):
        owner = owner.base
    assert np.array_equal(weight, W)
    assert np.array_equal(ax.load_onnx(path.read_bytes(), base_dir=tmp_path).weights["w"], W)
    with pytest.raises(ax.AidgeError, match="base_dir="):
        ax.load_onnx(path.read_bytes())


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, r"gone\.bin' is missing"),
        ("w.bin", {"offset": 4}, r"w\.bin' is too short: it has 2,048 bytes"),
        ("w.bin", {"length": 8}, r"given 8 bytes .*w\.bin"),
        ("w.bin", {"offset": -4}, r"offset -4"),
        ("w.bin", {"offset": "many"}, r"'w' does not match"),
        ("../outside.bin", {}, "outside the model's folder"),
        ("..\\outside.bin", {}, "outside the model's folder"),
        ("sub/../w.bin", {}, "no '..'"),
        ("{root}/model/w.bin", {}, "must be a relative path"),
        ("link.bin", {}, "a link that leads outside"),
        ("", {}, "must be a relative path"),
    ],
)
def test_bad_data_is_an_error_that_names_the_file(location, entries, message, tmp_path):
    path = stored(tmp_path / "model" / "m.onnx", location.format(root=tmp_path), **entries)
    for file in path.with_name("w.bin"), tmp_path / "outside.bin":
        file.write_bytes(W.tobytes())
    path.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(ax.AidgeError, match=message):
        ax.load_onnx(path)


def test_the_layout_of_a_hugging_face_cache(tmp_path):
    blob = stored(tmp_path / "blobs" / "aaa", "model.onnx_data")
    blob.with_name("bbb").write_bytes(W.tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/aaa")
    (snapshot / "model.onnx_data").symlink_to("../blobs/bbb")
    blobs = contents(blob.parent)
    assert ax.convert_onnx(snapshot / "model.onnx", snapshot / "model.onnx", opset=13).ok
    assert np.array_equal(ax.load_onnx(snapshot / "model.onnx").weights["w"], W)
    assert contents(blob.parent) == blobs


def test_a_file_for_each_of_many_tensors(tmp_path):
    many = parse("g () => (float[512] y) { y = Neg (w0) }", **{f"w{i}": W + i for i in range(200)})
    onnx.save(many, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    assert [w[0] for w in ax.load_onnx(tmp_path / "m.onnx").weights.values()] == list(range(200))


def test_data_in_a_function_is_brought_along(tmp_path):
    source = parse(
        """g () => (float[512] y) { y = mine.F () }
        <domain: "mine", opset_import: ["": 21]> F () => (q) { q = Constant () }""",
        domains={"mine": 1},
    )
    source.functions[0].node[0].attribute.append(helper.make_attribute("value", numpy_helper.from_array(W)))
    point(source.functions[0].node[0].attribute[0].t, "w.bin")
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    assert np.array_equal(run_ort(ax.export_onnx(ax.load_onnx(source, base_dir=tmp_path)), {})[0], W)


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.uint2])
def test_written_data_is_read_by_onnx_and_by_us(dtype, tmp_path):
    w = (np.arange(4097) % 3).astype(dtype)
    graph = ax.load_onnx(parse("g (float x) => (float y) { y = Neg (x) }", opset=25, a=w, b=w[::-1], small=w[:2]))
    written = ax.export_onnx(graph, tmp_path / "m.onnx", external_data=True)
    assert [len(tensor.external_data) for tensor in written.graph.initializer] == [3, 3, 0]
    assert contents(tmp_path).keys() == {"m.onnx", "m.onnx.data"}
    theirs = numpy_helper.to_array(onnx.load(tmp_path / "m.onnx").graph.initializer[1])
    assert theirs.tolist() == ax.load_onnx(tmp_path / "m.onnx").weights["b"].tolist() == w[::-1].tolist()


def test_a_model_past_the_limit_gets_a_data_file_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "LARGEST", 1000)
    with pytest.raises(ax.AidgeError, match=r"over 2 GB.*Give export_onnx a path"):
        ax.export_onnx(ax.load_onnx(model()))
    ax.export_onnx(ax.load_onnx(model()), tmp_path / "m.onnx")
    assert np.array_equal(run_ort(tmp_path / "m.onnx", {"x": W})[0], 2 * W)


def test_writing_over_the_files_that_are_mapped(tmp_path):
    ax.export_onnx(ax.load_onnx(model()), path := tmp_path / "m.onnx", external_data=True)
    old, new = ax.load_onnx(path), ax.load_onnx(path)
    new.set_weight("w", -W)
    ax.export_onnx(new, path, external_data=True)
    assert np.array_equal(old.weights["w"], W)
    assert np.array_equal(ax.load_onnx(path).weights["w"], -W)
    assert contents(tmp_path).keys() == {"m.onnx", "m.onnx.data"}


def test_the_data_of_a_renamed_source_is_not_overwritten(tmp_path):
    ax.export_onnx(ax.load_onnx(model()), tmp_path / "m.onnx", external_data=True)
    graph = ax.load_onnx((tmp_path / "m.onnx").rename(tmp_path / "old.onnx"))
    graph.set_weight("w", -W)
    ax.export_onnx(graph, tmp_path / "m.onnx", external_data=True)
    assert np.array_equal(ax.load_onnx(tmp_path / "old.onnx").weights["w"], W)
    assert np.array_equal(ax.load_onnx(tmp_path / "m.onnx").weights["w"], -W)


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_a_failed_export_leaves_the_earlier_files(step, tmp_path, monkeypatch):
    ax.export_onnx(ax.load_onnx(model()), tmp_path / "m.onnx", external_data=True)
    before, real = contents(tmp_path), getattr(Path, step)

    def fail_on_the_model(path, argument):
        if path.name == "m.onnx":
            raise OSError(28, "No space left on device")
        return real(path, argument)

    monkeypatch.setattr(Path, step, fail_on_the_model)
    with pytest.raises(ax.AidgeError, match="No space left"):
        ax.export_onnx(ax.load_onnx(model(-W)), tmp_path / "m.onnx", external_data=True)
    assert contents(tmp_path) == before


def answers(path):
    """By us, by onnxruntime, and by onnxruntime after onnx has read the data."""
    x = {"x": np.ones(512, np.float32)}
    return {tuple(y) for y in (*run(path, x), *run_ort(path, x), *run_ort(onnx.load(path), x))}


def watch_each_change(monkeypatch, before_it):
    for name in "replace", "unlink":
        real = getattr(Path, name)
        monkeypatch.setattr(Path, name, lambda *a, real=real, **k: (before_it(), real(*a, **k))[1])


@pytest.fixture
def pair(tmp_path):
    """A model with external data, and another graph that was made from it and differs in nodes and weights."""
    (folder := tmp_path / "out").mkdir()
    ax.export_onnx(ax.load_onnx(model()), path := folder / "m.onnx", external_data=True)
    graph = ax.load_onnx(path)
    graph.set_weight("w", 3 * W)
    graph.add_output(graph.add(ax.ops.Neg(), graph.outputs[0]))
    return path, graph.extract(None, [graph.outputs[1].name])


def test_a_kill_at_any_moment_leaves_the_old_pair_or_the_new(pair, tmp_path, monkeypatch):
    path, graph = pair
    moments = []  # what a kill would leave, once the hidden folder has been thrown away

    def snapshot():
        copy = tmp_path / str(len(moments))
        moments.append(shutil.copytree(path.parent, copy, ignore=shutil.ignore_patterns(".*")) / path.name)
        assert all(file.stat().st_nlink == 1 for file in path.parent.glob("*.data"))  # or onnx would refuse it

    with monkeypatch.context() as patch:
        watch_each_change(patch, snapshot)
        ax.export_onnx(graph, path, external_data=True)
    old, new = {tuple(1 + W)}, {tuple(-1 - 3 * W)}
    seen = [answers(moment) for moment in (*moments, path)]
    assert len(seen) > 3 and seen[0] == old and seen[-1] == new and all(each in (old, new) for each in seen)
    assert contents(path.parent).keys() == {"m.onnx", "m.onnx.data"}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(5, "Input/output error")])
@pytest.mark.parametrize("step", range(5))
def test_a_failure_at_any_rename_puts_the_old_pair_back(pair, step, error, monkeypatch):
    path, graph = pair
    before, steps = contents(path.parent), iter(range(100))

    def fail():
        if next(steps) == step:
            raise error

    watch_each_change(monkeypatch, fail)
    with pytest.raises((KeyboardInterrupt, ax.AidgeError)):
        ax.export_onnx(graph, path, external_data=True)
    assert contents(path.parent) == before


def test_what_cannot_be_written(tmp_path):
    graph = ax.load_onnx(model())
    with pytest.raises(ax.AidgeError, match="it is a folder"):
        ax.export_onnx(graph, tmp_path)
    with pytest.raises(ax.AidgeError, match=r"m\.onnx.*No such file"):
        ax.export_onnx(graph, tmp_path / "absent" / "m.onnx")
    assert contents(tmp_path) == {}
