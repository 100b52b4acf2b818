"""py3langid's model with its two slow loops compiled. Every score is the same, to the last bit."""

from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray
from py3langid.langid import LanguageIdentifier

from assayline.schemas.compiling import compiled

PATIENCE_BYTES = 300_000
"""py3langid reads about this much in the time that numba takes to load."""
_Int32s = NDArray[np.int32]
_Floats = NDArray[np.float32]


def _count_features(
    text: NDArray[np.uint8],
    moves: NDArray[np.uint32],
    starts: _Int32s,
    feature_of: _Int32s,
    places: _Int32s,
    features: _Int32s,
    counts: _Floats,
) -> int:
    """Walks the automaton. Features are listed as they are first met, since the order of a sum decides its rounding."""
    state, found = np.int64(0), 0
    for byte in text:
        state = np.int64(moves[starts[state] + np.int64(byte)])
        feature = feature_of[state]
        if feature >= 0:
            if not places[feature]:
                features[found] = feature
                found += 1
                places[feature] = found
            counts[places[feature] - 1] += 1
    return found


def _gather_weights(features: _Int32s, halves: NDArray[np.uint16], float_of: _Floats, weights: _Floats) -> None:
    for row in range(len(features)):
        stored, wanted = halves[features[row]], weights[row]
        for language in range(len(stored)):
            wanted[language] = float_of[stored[language]]


class CompiledIdentifier(LanguageIdentifier):  # type: ignore[misc]
    _bytes_read = 0

    @cached_property
    def _automaton(self) -> tuple[NDArray[np.uint32], _Int32s, _Int32s]:
        return np.asarray(self.tk_nextmove), np.array(self._rowbase, np.int32), np.array(self.tk_output, np.int32)

    @cached_property
    def _float_of(self) -> _Floats:
        """The value of each 16-bit float, which numba cannot read and NumPy converts slowly."""
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)

    def _raw_score(self, text: bytes) -> _Floats:
        self._bytes_read += len(text)
        if self._bytes_read > PATIENCE_BYTES:
            fast = compiled((_count_features, _gather_weights), ())
            places = np.zeros(len(self.nb_ptc), np.int32)
            features, counts = np.empty(len(text), np.int32), np.zeros(len(text), np.float32)
            walked = np.frombuffer(text, np.uint8), *self._automaton, places, features, counts
            if found := cast(int, fast[_count_features](*walked)):
                weights = np.empty((found, len(self.nb_pc)), np.float32)
                fast[_gather_weights](features[:found], self.nb_ptc.view(np.uint16), self._float_of, weights)
                return cast(_Floats, np.log1p(counts[:found]) @ weights + self.nb_pc)
        return cast(_Floats, super()._raw_score(text))
