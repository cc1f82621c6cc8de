from __future__ import annotations

from typing import Any

import cv2

VERSION = cv2.__version__


def load(path: str, options: dict[str, Any]) -> Any:
    net = cv2.dnn.readNetFromONNX(path)
    if options["precision"] == "float16":
        net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU_FP16)

    def run(feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            for name, x in feeds.items():
                net.setInput(x, name)
            results = net.forward(options["outputs"])
        except (cv2.error, TypeError) as error:
            raise NotImplementedError(str(error)) from error
        return {name: results[position] for position, name in enumerate(options["outputs"])}

    return run
