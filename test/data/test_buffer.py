import copy
import json
import pickle
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tianshou.data import Batch, VectorReplayBuffer

from test.data.rows import assert_same
from test.tiers import represented
from tianshou_marl.data import TeamReplayBuffer, check_buffer_fits

pytestmark = pytest.mark.compat


class Source:
    """Steps of several made-up environments, with lbforaging's sizes."""

    def __init__(self, count, seed=0, end_chance=0.2, nested=False):
        self.rng, self.end_chance, self.nested = np.random.default_rng(seed), end_chance, nested
        self.joined_state = True
        self.current = [self.observe(0) for _ in range(count)]

    def observe(self, step):
        view, mask = self.rng.random((2, 12), np.float32), self.rng.random((2, 6)) < 0.8
        state = view.ravel() if self.joined_state else self.rng.random(24, np.float32)
        if self.nested:
            image = self.rng.integers(256, size=(2, 3, 3, 1), dtype=np.uint8)
            view, state = {"place": view, "image": image}, {"place": state, "image": image}
        flags = {"mask": mask, "available": mask, "alive": np.ones(2, bool), "active": np.ones(2, bool)}
        last_action = self.rng.integers(-1, 6, size=2)
        return {"obs": view, "global_state": state, "last_action": last_action, "step": step, **flags}

    def step(self, ids=None):
        rows = []
        for i in range(len(self.current)) if ids is None else ids:
            obs = self.current[i]
            obs_next = self.observe(obs["step"] + 1)
            terminated, truncated = self.rng.random(2) < self.end_chance / 2
            self.current[i] = self.observe(0) if terminated or truncated else obs_next
            rows.append(
                {
                    "obs": obs,
                    "obs_next": obs_next,
                    "act": self.rng.integers(6, size=2),
                    "rew": self.rng.random(),
                    "terminated": terminated,
                    "truncated": truncated,
                    "info": {"rewards": self.rng.random(2, np.float32), "duration": 1.0, "env_id": i},
                    "policy": {"log_prob": self.rng.random(2, np.float32)},
                }
            )
        return Batch(rows)

    def fill(self, steps, *buffers):
        for _ in range(steps):
            batch = self.step()
            for buffer in buffers:
                buffer.add(batch)
        return buffers[0]


def assert_same_buffers(ours, stock):
    rows = stock.sample_indices(0)
    assert len(ours) == len(stock)
    assert_same(ours.sample_indices(0), rows)
    if len(rows):
        assert_same(ours[:], stock[:])
        for method in ("next", "prev"):
            assert_same(getattr(ours, method)(rows), getattr(stock, method)(rows))
        assert_same(ours.unfinished_index(), stock.unfinished_index())
    for name in ("_extend_offset", "_lengths", "last_index"):
        assert_same(getattr(ours, name), getattr(stock, name))


EVENTS = st.sampled_from([[0, 1, 2]] * 4 + [[0], [2, 1], "reset env", "reset buffer", "own state", "reload"])


@settings(max_examples=25)
@given(st.integers(1, 20), st.booleans(), st.lists(EVENTS, min_size=8, max_size=30))
def test_any_history_gives_the_stock_buffers_rows(size, nested, events):
    ours, stock, source = TeamReplayBuffer(size, 3), VectorReplayBuffer(size, 3), Source(3, nested=nested)
    for event in events:
        if event == "reset env":
            source.current[1] = source.observe(0)
        elif event == "reset buffer":
            ours.reset()
            stock.reset()
        elif event == "own state":
            source.joined_state = False
        elif event == "reload":
            state, ours = ours.state_dict(), TeamReplayBuffer(size, 3)
            ours.load_state_dict(state)
        else:
            batch = source.step(event)
            for got, expected in zip(ours.add(batch, event), stock.add(batch, event), strict=True):
                assert_same(got, expected)
    assert_same_buffers(ours, stock)


def test_every_kind_of_index_and_the_raw_arrays():
    ours, stock = TeamReplayBuffer(20, 2), VectorReplayBuffer(20, 2)
    Source(2).fill(14, ours, stock)
    for index in (3, -1, [19, 0, 9], slice(2, 7), np.array([[0, 9], [13, 3]]), np.arange(20) % 3 == 0):
        assert_same(ours[index], stock[index])
    assert_same(ours.obs_next, stock.obs_next)
    for name in ("obs", "act", "rew", "done", "info", "policy"):
        assert_same(getattr(ours, name), getattr(stock, name), dtypes=False)
    assert ours.get([0], "absent", "default") == "default"


def test_entries_that_come_and_go_are_zero_where_absent():
    ours, stock, source = TeamReplayBuffer(3, 1), VectorReplayBuffer(3, 1), Source(1)
    for has_policy in (False, True, True, True, False):
        batch = source.step()
        if not has_policy:
            batch.policy = Batch()
        ours.add(batch)
        stock.add(batch)
        assert_same(ours[:], stock[:])


def test_memory_is_kept_only_for_the_first_row_after_a_reset():
    buffer, source = TeamReplayBuffer(6, 2), Source(2)

    def add(value):
        batch = source.step()
        batch.policy.memory_before = Batch(h=torch.tensor([[value], [-value]]))
        batch.policy.hidden_state = Batch(h=torch.ones(2, 1))
        buffer.add(batch)
        return buffer.get(np.arange(6), "policy").memory_before.h.ravel().tolist()

    add(1.0)
    assert add(2.0) == [1, 0, 0, -1, 0, 0]
    buffer.reset(keep_statistics=True)
    assert add(3.0) == add(4.0) == add(5.0) == [3, 0, 0, -3, 0, 0]
    copied = TeamReplayBuffer(6, 2)
    copied.load_state_dict(buffer.state_dict())
    assert_same(copied[:], buffer[:])
    assert add(6.0) == [0] * 6
    assert set(buffer[:].policy.keys()) == {"log_prob", "memory_before"}


def test_sampling_is_uniform_over_unequally_filled_sub_buffers():
    buffer, source = TeamReplayBuffer(40, 4), Source(4)
    for ids in [[0, 2, 3]] * 2 + [[2]] * 11:
        buffer.add(source.step(ids), ids)
    counts = np.bincount(buffer.sample_indices(70_000), minlength=40)
    filled = [0, 1, *range(20, 30), 30, 31]
    assert counts.nonzero()[0].tolist() == filled
    np.testing.assert_allclose(counts[filled], 5000, atol=5 * 5000**0.5)


def test_sampling_follows_its_seed_and_leaves_the_global_generator_alone():
    def draws(global_seed, **kwargs):
        np.random.seed(global_seed)
        rows = Source(2).fill(10, TeamReplayBuffer(20, 2, **kwargs)).sample_indices(30)
        assert np.random.random() == np.random.RandomState(global_seed).random_sample()
        return rows.tolist()

    assert draws(1) == draws(1) != draws(2)
    assert draws(1, seed=5) == draws(2, seed=5) != draws(1, seed=6)


@pytest.mark.parametrize("joined_state", represented([True, False], True))
def test_memory_is_near_one_copy_and_flat_once_full(joined_state):
    source = Source(8, end_chance=1 / 25)
    source.joined_state = joined_state
    batches = [source.step() for _ in range(300)]
    first = batches[0]
    raw = [first.obs.obs, first.obs.mask, first.obs.last_action, first.act, first.rew, first.info.rewards]
    raw += [first.policy.log_prob] if joined_state else [first.policy.log_prob, first.obs.global_state]
    TeamReplayBuffer(8, 8).add(first)
    tracemalloc.start()
    buffer, sizes = TeamReplayBuffer(2400, 8), []
    for _ in range(3):
        for batch in batches:
            buffer.add(batch)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert buffer.nbytes < sizes[0] < 1.2 * 300 * sum(value.nbytes for value in raw)
    assert sizes[2] < 1.01 * sizes[1]


@pytest.mark.parametrize("field", ["rew", "obs", "obs_next"])
def test_hasnull_is_true_for_as_long_as_a_nan_is_stored(field):
    buffer, source = TeamReplayBuffer(6, 2), Source(2, end_chance=2)
    assert not buffer.hasnull()
    assert not source.fill(1, buffer).hasnull()
    batch = source.step()
    (batch.rew if field == "rew" else batch[field].obs)[1] = np.nan
    buffer.add(batch)
    copied = TeamReplayBuffer(6, 2)
    copied.load_state_dict(buffer.state_dict())
    assert [source.fill(1, buffer).hasnull() for _ in range(3)] == [True, True, False]
    assert copied.hasnull()
    copied.reset()
    assert not copied.hasnull()


def test_a_buffer_larger_than_the_machine_is_refused_with_its_size():
    source = Source(1)
    with pytest.raises(MemoryError, match=r"1,000,000,000,000 steps.* GB.*Lower the buffer size"):
        TeamReplayBuffer(10**12, 1).add(source.step())
    huge = {"obs": np.zeros(10**7, np.uint8), "step": 0}
    with pytest.raises(MemoryError, match=r"10,000\.0 GB"):
        check_buffer_fits(TeamReplayBuffer(10**6, 1), huge)
    with pytest.raises(MemoryError, match=r"20,000\.0 GB.*TeamReplayBuffer"):
        check_buffer_fits(VectorReplayBuffer(10**6, 1), huge)
    check_buffer_fits(VectorReplayBuffer(10**6, 1), source.current[0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda batch: batch.update(obs=batch.obs_next), "ShmemVectorEnv.*Use TeamVectorEnv"),
        (lambda batch: batch.update(obs=np.zeros((2, 4))), "Wrap the environment in"),
        (lambda batch: batch.update(rew=np.zeros((2, 2))), "one rew for each"),
        (lambda batch: batch.info.update(rewards=np.zeros((2, 1))), r"info.rewards has shape \(1,\)"),
        (lambda batch: batch.info.update(note=["a", "b"]), "info.note is not an array of numbers"),
        (lambda batch: batch.obs.pop("alive"), "obs has the entries"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(spoil, message):
    source = Source(2)
    buffer = source.fill(5, TeamReplayBuffer(8, 2))
    before, batch = buffer[:], source.step()
    spoil(batch)
    with pytest.raises((ValueError, TypeError), match=message):
        buffer.add(batch)
    assert_same(buffer[:], before)


def test_bad_sizes_and_an_empty_buffer_are_explained():
    with pytest.raises(ValueError, match="must be positive"):
        TeamReplayBuffer(10, 0)
    with pytest.raises(ValueError, match="Collect some steps"):
        TeamReplayBuffer(10, 1).sample(4)
    with pytest.raises(ValueError, match="twice"):
        TeamReplayBuffer(10, 2).add(Source(2).step(), [0, 0])


def through_torch(buffer, path):
    torch.save(buffer.state_dict(), path)
    loaded = TeamReplayBuffer(buffer.maxsize, buffer.buffer_num)
    loaded.load_state_dict(torch.load(path, weights_only=True))
    return loaded


def through_file(buffer, path):
    buffer.save(path)
    return TeamReplayBuffer.load(path)


@pytest.mark.parametrize("steps", [0, 4, 23])
@pytest.mark.parametrize(
    "clone",
    [through_torch, through_file, lambda b, _: copy.deepcopy(b), lambda b, _: pickle.loads(pickle.dumps(b))],
)
def test_a_copy_continues_exactly(clone, steps, tmp_path):
    source = Source(2, nested=True)
    buffer = source.fill(steps, TeamReplayBuffer(20, 2, seed=3))
    copied = clone(buffer, tmp_path / "buffer")
    for _ in range(8):
        batch = source.step()
        for got, expected in zip(copied.add(batch), buffer.add(batch), strict=True):
            assert_same(got, expected)
        assert_same(copied.sample(9)[0], buffer.sample(9)[0])
    rows = buffer.sample_indices(0)
    assert_same(copied.obs[rows], buffer.obs[rows])


def test_only_filled_rows_are_saved(tmp_path):
    Source(2).fill(5, TeamReplayBuffer(1_000_000, 2)).save(tmp_path / "buffer")
    assert (tmp_path / "buffer").stat().st_size < 20_000


def test_foreign_damaged_and_newer_files_are_refused(tmp_path):
    buffer, path = Source(2).fill(5, TeamReplayBuffer(20, 2)), tmp_path / "buffer"
    buffer.save(path)
    weights = safetensors.torch.save({"weight": torch.zeros(1)})
    for content in (b"", pickle.dumps([1]), weights, path.read_bytes()[:-9]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved TeamReplayBuffer"):
            TeamReplayBuffer.load(path)
    name = "tianshou_marl.TeamReplayBuffer"
    safetensors.torch.save_file({}, path, {name: json.dumps({"format": name, "version": 2})})
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        TeamReplayBuffer.load(path)

    before = buffer[:]
    with pytest.raises(ValueError, match="buffer of those sizes"):
        buffer.load_state_dict(TeamReplayBuffer(30, 2).state_dict())
    for lengths in ([1, 1], [5, 10**12], None):
        with pytest.raises(ValueError, match="damaged"):
            buffer.load_state_dict({**buffer.state_dict(), "lengths": lengths})
    assert_same(buffer[:], before)


def test_a_save_that_runs_out_of_space_leaves_the_old_file(tmp_path):
    import resource

    source, path = Source(2), tmp_path / "buffer"
    buffer = source.fill(2, TeamReplayBuffer(200, 2))
    buffer.save(path)
    source.fill(50, buffer)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="Could not write"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
            buffer.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(TeamReplayBuffer.load(path)) == 4
    assert list(tmp_path.iterdir()) == [path]
