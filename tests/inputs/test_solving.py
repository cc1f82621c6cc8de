"""Generated inputs whose sizes and numbers depend on each other."""

import pytest

import aidge_onnx as ax
from aidge_onnx.inputs.source import InputSource
from tests.support.faults import noise
from tests.support.models import assert_same, parse, run_ort

WEIGHTS = {"table": noise(50, 4), "places": noise(40, 4), "one": [1], "inner": [1, 2], "step": 1, "at": 2}
EMBED = "e = Gather(table, ids)  q = Unsqueeze(e, one)"
ATTEND = """k = Concat<axis=2>(past, q)  t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)
    f = Cast<to=1>(keep)  m = Unsqueeze(f, inner)  y = Add(s, m)"""


def decoder(new="new", past="old", total="all", body=f"{EMBED} {ATTEND}", more="", opset=21, **weights):
    inputs = f"int64[b,{new}] ids, int64[b,{total}] keep, float[b,1,{past},4] past{more}"
    return parse(f"g ({inputs}) => (float[?,?,?,?] y) {{ {body} }}", opset, **WEIGHTS, **weights)


def solved(model, *shapes, **options):
    """The generated inputs, which onnxruntime has to take."""
    feeds = InputSource(shapes=shapes, **options).one(ax.load_onnx(model))
    run_ort(model, feeds)
    return feeds


def lengths(feeds):
    return feeds["ids"].shape[1], feeds["past"].shape[2], feeds["keep"].shape[1]


@pytest.mark.parametrize(
    "names", [("new", "old", "all"), ("t", "old", "t"), ("t", "t", "t"), ("?", "?", "?"), (1, "old", '"old + 1"')]
)
def test_a_mask_is_as_long_as_past_and_new_tokens_together(names):
    feeds = solved(decoder(*names))
    new, past, total = lengths(feeds)
    assert new + past == total and past > 0 and len(feeds["ids"]) == 1


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (["new=3", "old=5"], (3, 5, 8)),
        (["ids=2,3", "all=10"], (3, 7, 10)),
        (["past=1,1,6,4", "keep=1,7"], (1, 6, 7)),
        (["all=5"], (4, 1, 5)),
        (["new=4", "all=4"], (4, 0, 4)),
    ],
)
def test_given_sizes_stay_and_the_others_follow(shapes, expected):
    assert lengths(solved(decoder(), *shapes)) == expected


def test_a_table_of_positions_limits_the_lengths():
    body = f"""w = Gather(table, ids)  a = Shape(past)  p = Gather(a, at)  c = Shape(ids)  n = Gather(c, step)
        z = Add(p, n)  r = Range(p, z, step)  o = Gather(places, r)  e = Add(w, o)  q = Unsqueeze(e, one) {ATTEND}"""
    new, past, total = lengths(solved(decoder(body=body)))
    assert new + past == total <= 40


def test_positions_that_are_counted_from_the_mask():
    text = "g (int64[1,t] keep) => (float[1,t,4] y) { p = CumSum(keep, step)  y = Gather(places, p) }"
    assert solved(parse(text, **WEIGHTS), "t=30")["keep"].max() == 1


def test_the_mask_of_an_attention_node():
    body = f"{EMBED} m = Cast<to=9>(full)  y, k, v = Attention(q, q, q, m, past, past)"
    feeds = solved(decoder(body=body, more=", int64[new,total] full", opset=23))
    assert feeds["full"].shape[1] == feeds["ids"].shape[1] + feeds["past"].shape[2]


@pytest.mark.parametrize("cached", [0, 1])
def test_a_decoder_with_a_branch_for_its_cache_and_an_encoder(cached):
    first = "t = Transpose<perm=[0,1,3,2]>(q)  s = MatMul(q, t)  f = Cast<to=1>(keep)  y0 = Add(s, f)"
    cross = "u = Transpose<perm=[0,1,3,2]>(memory)  c = MatMul(q, u)  g = Cast<to=1>(seen)  x = Add(c, g)"
    body = f"""{EMBED} {cross} r = ReduceMax(x)
        d = If(use) <then_branch = a () => (float y1) {{ {ATTEND.replace("y =", "y1 =")} }},
                     else_branch = b () => (float y0) {{ {first} }}>  y = Add(d, r)"""
    model = decoder(body=body, more=", bool[1] use, float[b,1,out,4] memory, int64[b,source] seen")
    for branch in model.graph.node[-2].attribute:
        branch.g.output[0].type.tensor_type.ClearField("shape")
    feeds = solved(model, ranges=(f"use={cached}",))
    new, past, total = lengths(feeds)
    assert total == new + cached * past and feeds["seen"].shape[1] == feeds["memory"].shape[2]


def test_a_chunk_fits_the_window_and_a_state_the_batch():
    text = """g (float[?,?] x, float[1,?,2] state) => (float[?,?,?,?] y)
        { u = Unsqueeze(x, one)  c = Conv<strides=[100]>(u, window)  t = Transpose<perm=[2,0,1]>(c)
          y = RNN<hidden_size=2>(t, w, r, , , state) }"""
    feeds = solved(parse(text, one=[1], window=noise(3, 1, 400), w=noise(1, 2, 3), r=noise(1, 2, 2)))
    assert feeds["x"].shape[1] >= 400 and feeds["state"].shape[1] == len(feeds["x"]) == 1


def test_a_number_that_steers_a_shape():
    text = "g (float[6,7] x, int64[1] rows) => (float[?,?] y) { s = Concat<axis=0>(rows, six)  y = Reshape(x, s) }"
    assert {solved(parse(text, six=[6]), seed=seed)["rows"].item() for seed in range(4)} <= {7, -1}


def test_guesses_that_work_are_kept():
    model = parse("g (float[b,c,h,w] x, int64[1] k) => (float[?,?,?,?] y, int64[?,?,?,?] i) { y, i = TopK(x, k) }")
    assert_same(solved(model), solved(model, "x=1,3,224,224", ranges=("k=1,3",)))


def test_sizes_that_cannot_be_met_get_advice():
    with pytest.raises(ax.AidgeError, match=r"generated, as if by --shape ids=1,3 --shape keep=1,9"):
        ax.compare(decoder(), InputSource(shapes=("new=3", "old=2", "all=9")))
