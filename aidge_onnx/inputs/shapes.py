"""The grammar of --shape."""

import re

_NAME_BY_SIZES = re.compile(r"\w+[xX]\d+([xX]\d+)+")
_SIZES = re.compile(r"[xX\s]*\d+([xX\s]+\d+)+[xX\s]*")


def split_shape(text: str) -> tuple[str, list[str]]:
    """The name, if any, and the dimensions of `x=batch,3,224,224`, `batchx3x224x224`, `[1 3 224 224]` and the like."""
    name, _, spelled = text.rpartition("=")
    dims = []
    for part in map(str.strip, spelled.strip("[]() ").split(",")):
        if _SIZES.fullmatch(part):
            dims += re.findall(r"\d+", part)
        else:
            dims += re.split("[xX]", part) if _NAME_BY_SIZES.fullmatch(part) else [part]
    return name, dims
