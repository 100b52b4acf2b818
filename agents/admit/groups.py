"""An index that holds each distinct text once, however many records have it."""

from collections.abc import Collection, Mapping, Sequence

from assayline.agents.gates.novelty.gate import Match, Prepared, Suite

_MAX_PENDING = 1024
_CROWD = 200
"""Listing so many matches costs about as much as making an index of a few texts."""


class Groups:
    """The uids under each text's key. The index is much faster in batches, so it is told as late as can be."""

    def __init__(self, index: Suite) -> None:
        self.uids: dict[str, dict[str, None]] = {}
        self._index = index
        self._pending: dict[str, Prepared] = {}
        self._foreseen: dict[str, list[Match]] = {}
        self._most_matches = 0

    def prefers_few(self, texts: int) -> bool:
        """Whether `close` should be told which texts matter, if so many do. Those of one template are all close."""
        return self._most_matches > _CROWD + 4 * texts

    def add(self, key: str, prepared: Prepared, uid: str) -> None:
        if key not in self.uids:
            self.uids[key] = {}
            if key not in self._index:
                self._pending[key] = prepared
        self.uids[key][uid] = None
        if len(self._pending) >= _MAX_PENDING:
            self._flush()

    def remove(self, key: str, uid: str) -> None:
        del self.uids[key][uid]
        if not self.uids[key]:
            del self.uids[key]
            self._pending.pop(key, None)
            self._index.remove(key)

    def close(self, key: str, prepared: Prepared, among: Collection[str] | None = None) -> Sequence[Match]:
        """Every text that is close and that a record has, the closest first. Keys outside `among` may be left out."""
        if not self.uids:
            return ()
        if (matches := self._foreseen.get(key)) is None:
            self._flush()
            matches = (self._index if among is None else self._index.only(among)).find_every([prepared])[0]
            self._most_matches = max(self._most_matches, len(matches))
        return [match for match in matches if match.key in self.uids]

    def foresee(self, added: Mapping[str, Prepared], sought: Mapping[str, Prepared]) -> None:
        """Looks up at once what will be sought, among all that may be added until `forget`."""
        if sought:
            self._pending |= {key: text for key, text in added.items() if key not in self._index}
            self._flush()
            self._foreseen = dict(zip(sought, self._index.find_every(list(sought.values())), strict=True))

    def forget(self, added: Mapping[str, Prepared]) -> None:
        self._foreseen = {}
        for key in added:
            if key not in self.uids:
                self._index.remove(key)

    def _flush(self) -> None:
        if self._pending:
            keys = list(self._pending)
            self._index.add(list(self._pending.values()), keys, keys)
            self._pending = {}
