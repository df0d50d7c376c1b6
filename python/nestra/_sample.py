"""The values that lie at one place of a type, such as the `mass` of every `Track`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain, islice
from typing import Any

#: A type may nest this deep. A list that holds itself would nest for ever.
MAX_DEPTH = 100


class Sample:
    """Some values, or all of them if there is no `limit`. They are gathered only when needed."""

    def __init__(
        self,
        parent: Sample | None,
        expand: Callable[[Any], Iterable[Any]],
        step: Callable[[Any, int], str],
        limit: int | None,
    ) -> None:
        self._parent, self._expand, self._step, self.limit = parent, expand, step, limit
        self.depth: int = parent.depth + 1 if parent else 0

    @classmethod
    def of(cls, values: list[Any], name: str, limit: int | None) -> Sample:
        """The sample at the root, which paths call `name`."""
        return cls(None, lambda _: values, lambda *_: name, limit)

    def children(
        self, expand: Callable[[Any], Iterable[Any]], step: Callable[[Any, int], str] | str
    ) -> Sample:
        """What `expand` gives for each value. `step` words the way from a value to its nth child."""
        return Sample(self, expand, step if callable(step) else lambda *_: step, self.limit)

    def only(self, keep: Callable[[Any], bool]) -> Sample:
        """The values that `keep` accepts."""
        kept = self.children(lambda value: (value,) if keep(value) else (), "")
        kept.depth = self.depth
        return kept

    @cached_property
    def _owners(self) -> list[tuple[int, Any]]:
        """Each distinct value of the parent, with its index there."""
        values = self._parent.values if self._parent else [None]
        first = {id(value): index for index, value in reversed(list(enumerate(values)))}
        return [(index, values[index]) for index in sorted(first.values())]

    @cached_property
    def values(self) -> list[Any]:
        children = (self._expand(owner) for _, owner in self._owners)
        return list(islice(chain.from_iterable(children), self.limit))

    def path(self, index: int = 0) -> str:
        """The path of a value, or of the first owner if there are no values."""
        for position, owner in self._owners:
            count = sum(1 for _ in islice(self._expand(owner), index + 1))
            if index < count:
                above = self._parent.path(position) if self._parent else ""
                return above + self._step(owner, index)
            index -= count
        return self._parent.path() if self._parent else self._step(None, 0)
