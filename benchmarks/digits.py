"""Train models/digits_cnn.onnx on scikit-learn's digits, then quantize it: `python benchmarks/digits.py`.

The digits are the UCI optical recognition set (Alpaydin and Kaynak), which scikit-learn bundles. Accuracy is on
a third of them that neither training nor calibration sees.
"""

from pathlib import Path

import numpy as np
import onnxruntime as ort
from sklearn.datasets import load_digits

import aidge_onnx as ax

MODEL = Path(__file__).parents[1] / "models" / "digits_cnn.onnx"


def digits(seed):
    """The images and labels to train on, and those to test on."""
    data = load_digits()
    order = np.random.default_rng(seed).permutation(len(data.target))
    images, labels = (data.images[order, None] / 16).astype(np.float32), data.target[order]
    return (images[:1200], labels[:1200]), (images[1200:], labels[1200:])


def fine_tune(graph, images, labels, epochs=12, rate=0.1, batch=40):
    """Gradient descent on the cross-entropy. Returns the loss of each epoch.

    The rate falls towards zero, so that where it ends depends little on a machine's rounding.
    """
    names = [name for name in graph.weights if not name.endswith(("mean", "variance"))]
    trainer, losses = ax.Scheduler(graph, training=names), np.zeros(epochs)
    for epoch in range(epochs):
        for start in range(0, len(images), batch):
            target = np.eye(10, dtype=np.float32)[labels[start : start + batch]]
            p = trainer.forward({"image": images[start : start + batch]})["probabilities"] + 1e-12
            losses[epoch] -= (target * np.log(p)).sum() / len(images)
            for name, gradient in trainer.backward({"probabilities": -target / p / batch}).items():
                graph.set_weight(name, graph.weights[name] - rate * (1 - epoch / epochs) * gradient)
    return losses


def predict(graph, images):
    """Our probabilities, and onnxruntime's on the export."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(ax.export_onnx(graph).SerializeToString(), options, ["CPUExecutionProvider"])
    return ax.Scheduler(graph).forward({"image": images})["probabilities"], session.run(None, {"image": images})[0]


def main():
    print("| Random split | float32 | int8 | int8, `minmax` | int8, `mse` | int16 |\n|---|--:|--:|--:|--:|--:|")
    for seed in range(3):
        (images, labels), (held_out, answers) = digits(seed)
        graph, samples = ax.load_onnx(MODEL), [{"image": images[:200]}]
        fine_tune(graph, images, labels)
        settings = (8, "tuned"), (8, "minmax"), (8, "mse"), (16, "tuned")
        cells = []
        for model in graph, *(ax.quantize(graph, samples, bits, calibration=method) for bits, method in settings):
            ours, theirs = (f"{(p.argmax(1) == answers).mean():.2%}" for p in predict(model, held_out))
            cells.append(ours if ours == theirs else f"{ours} (onnxruntime: {theirs})")
        print(f"| {seed} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
