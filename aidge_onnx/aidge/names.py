"""Names for nodes. Aidge finds a node by its name, so no two may share one."""

from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._suffixes = Counter(dict.fromkeys(taken, 0))

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._suffixes:
            self._suffixes[hint] += 1
            name = f"{hint}_{self._suffixes[hint]}"
        self._suffixes[name] = 0
        return name
