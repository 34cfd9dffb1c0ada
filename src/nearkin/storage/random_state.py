"""Serializes NumPy's random generators, since an estimator's `random_state` may be one."""

from typing import Any

import numpy as np

TYPES = np.random.RandomState, np.random.Generator, np.random.BitGenerator, np.random.SeedSequence
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_MT_WORDS, _PHILOX_WORDS, _MAX_POOL_SIZE = 624, 4, 1024


def serialize_state(source: Any) -> dict[str, Any] | None:
    """Return the fields of an instance of `TYPES`, or None for a third-party bit generator."""
    if isinstance(source, np.random.SeedSequence):
        return {"type": "SeedSequence", "seed": source.state}
    if isinstance(source, np.random.RandomState):
        fields: dict[str, Any] = {"type": "RandomState", "state": source.get_state(legacy=False)}
    elif isinstance(source, np.random.Generator):
        inner = serialize_state(source.bit_generator)
        return inner and inner | {"type": "Generator"}
    else:
        seed = getattr(source.seed_seq, "state", None)
        fields = {"type": "BitGenerator", "state": source.state, "seed": seed}
    return fields if fields["state"]["bit_generator"] in _BIT_GENERATORS else None


def deserialize_state(fields: dict[str, Any]) -> Any:
    """Invert `serialize_state`."""
    seed = fields.get("seed") or {"entropy": 0}
    if seed.get("pool_size", 0) > _MAX_POOL_SIZE:
        raise ValueError("a random seed's pool_size is too large")
    sequence = np.random.SeedSequence(**seed)
    if fields["type"] == "SeedSequence":
        return sequence
    state = fields["state"]
    # NumPy indexes by these two without a bounds check.
    position, buffer_position = state["state"].get("pos", 0), state.get("buffer_pos", 0)
    if not (0 <= position <= _MT_WORDS and 0 <= buffer_position <= _PHILOX_WORDS):
        raise ValueError("a random generator's position is out of bounds")
    bit_generator = _BIT_GENERATORS[state["bit_generator"]](sequence)
    if fields["type"] == "RandomState":
        legacy = np.random.RandomState(bit_generator)
        legacy.set_state(state)
        return legacy
    bit_generator.state = state
    return np.random.Generator(bit_generator) if fields["type"] == "Generator" else bit_generator
