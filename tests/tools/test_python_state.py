"""The Python SDK saves only what has changed in `self.state`, and misses no change."""

import copy
import random
import sys
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "plugin-api/python"))

from headgate_plugin import _state


def change(state, kept, rng):
    key = rng.choice([0, 1, "a", "b", ("c", 1)])
    ways = [
        lambda: state.__setitem__(key, rng.choice([1, [], {"inner": []}])),
        lambda: state.setdefault(key, {"inner": []}),
        lambda: state.pop(key, None),
        lambda: state.update({key: [1]}),
        lambda: state.popitem() if state else None,
        lambda: state.clear() if rng.random() < 0.1 else None,
        lambda: state.get(key),
        lambda: dict(state).get(key),
        lambda: state.copy().get(key),
        lambda: (state | {}).get(key),
        lambda: ({} | state).get(key),
        lambda: {**state}.get(key),
        lambda: next(iter(state.values()), None),
        lambda: rng.choice(kept) if kept else None,
    ]
    value = rng.choice(ways)()
    value = value["inner"] if isinstance(value, dict) else value
    if isinstance(value, list):
        value.append(rng.random())
        kept[:] = [*kept[-1:], value] if rng.random() < 0.3 else kept


def test_the_saved_changes_always_add_up_to_the_state():
    for seed in range(500):
        rng, plugin, kept, stored = random.Random(seed), SimpleNamespace(state=_state.State()), [], {}
        saved = _state.Saved(plugin)
        for _ in range(20):
            for _ in range(rng.randrange(4)):
                change(plugin.state, kept, rng)
            if rng.random() < 0.02:
                plugin.state = copy.deepcopy(plugin.state)
            stored = {key: value for key, value in (stored | saved.save(whole=False)).items() if value is not None}
            assert _state.read_entries(stored) == plugin.state, seed


def test_a_save_looks_only_at_the_keys_that_were_used(monkeypatch):
    plugin = SimpleNamespace(state=_state.State({key: {"inner": [key]} for key in range(10_000)}))
    saved, written, write = _state.Saved(plugin), [], _state.write
    saved.save(whole=True)
    monkeypatch.setattr(_state, "write", lambda value: written.append(1) or write(value))
    plugin.state[7]["inner"].append(8)
    del plugin.state[9]
    assert saved.save(whole=False) == {b"s7": b'{"inner":[7,8]}', b"s9": None}
    assert saved.save(whole=False) == {}
    assert len(written) == 1
