"""Tables, tensors and steps on real servers. Whole numbers under SGD add up exactly, in any order."""

import re
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cistern

SGD = {"type": "sgd", "lr": 1.0}


@pytest.fixture(params=[1, 3], ids=["1 server", "3 servers"])
def client(request):
    with cistern.local(servers=request.param) as client:
        yield client


@pytest.fixture(scope="module")
def model():
    """A client, a table and a tensor, whose state no test changes."""
    with cistern.local(servers=2) as client:
        table = client.table("user", 2, optimizer=SGD, init="zeros")
        table.push([1, 2], ones(2, 2)).result()
        yield client, table, client.tensor("w", ones(2, 3), optimizer=SGD)


def ones(*shape):
    return np.ones(shape, np.float32)


class Foreign:
    """An array that is known only by DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_table_equals_a_dictionary(client):
    random = np.random.default_rng(1)
    table = client.table("user", 3, optimizer=SGD, init="zeros")
    keys = np.array([0, 2**64 - 1, 2**63, *random.integers(2**63, size=200).tolist()], np.uint64)
    expected = np.zeros((len(keys), 3), np.float32)
    for _ in range(40):
        places = random.integers(len(keys), size=(random.integers(0, 30), 4))
        gradients = random.integers(-9, 9, (*places.shape, 3)).astype(np.float32)
        table.push(keys[places], gradients)
        np.subtract.at(expected, places, gradients)
        gradients[:] = np.nan  # The call has its own copy.
    client.flush()
    places = random.integers(len(keys), size=(5, 7, 20))
    assert np.array_equal(table.pull(keys[places]), expected[places])
    assert np.array_equal(table.pull(keys), expected)
    assert client.status().pushes == 40


def test_ids_of_any_integer_type_and_shape(client):
    table = client.table("user", 2, optimizer=SGD, init=(1, 2))
    rows = table.pull([5, 2**64 - 1])
    assert ((rows >= 1) & (rows <= 2)).all() and len(set(rows.flat)) == 4
    for ids in ([5, -1], np.array([5, -1], np.int8), np.array([5, 0, -1])[::2], Foreign(np.array([5, -1]))):
        assert np.array_equal(table.pull(ids), rows)
    assert np.array_equal(table.pull(5), rows[0])
    assert table.pull([]).shape == (0, 2)
    assert table.size() == 0
    table.push([5, 5, 6], ones(3, 2)).result()
    assert table.size() == 2


def test_arrays_are_neither_copied_nor_replaced(client):
    tensor = client.tensor("w", shape=(1000, 1000), optimizer=SGD)
    table = client.table("user", 100, optimizer=SGD)
    gradient, weights, ids = ones(1000, 1000), ones(1000, 1000), np.arange(10_000)
    tracemalloc.start()
    rows = [(table, Foreign(ids), gradient.reshape(-1, 100))]
    future = client.push({tensor: Foreign(gradient)}, rows, into={tensor: Foreign(weights)})
    client.flush()
    assert future.done() and (weights == 1).all()
    tracemalloc.reset_peak()
    client.push({tensor: Foreign(gradient)}, rows)
    future.result()
    pulled = table.pull(ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ids.nbytes / 2
    assert (weights == -1).all() and pulled.flags.writeable


def test_one_step_covers_tables_tensors_and_buffers(client):
    table = client.table("user", 1, optimizer=SGD, init="zeros")
    big, idle, scalar, mean = client.declare(
        [
            cistern.TensorSpec("big", np.arange(5001, dtype=np.float32), optimizer=SGD),
            cistern.TensorSpec("idle", ones(3), optimizer=SGD | {"weight_decay": 0.5}),
            cistern.TensorSpec("scalar", shape=(), init=7, optimizer=SGD),
            cistern.TensorSpec("mean", shape=(2,), optimizer={"type": "average", "lr": 0.25}),
        ]
    )
    into = {tensor: np.empty(tensor.shape, np.float32) for tensor in (mean, scalar, idle, big)}
    receipt = client.push(
        {mean: [8, 4], big: ones(5001), scalar: 1},
        [(table, [1, 2], ones(2, 1)), (table, [2], ones(1, 1))],
        into=into,
        rates={big: 3, table: 2},
    ).result()
    assert receipt.applied and set(receipt.basis) == {1}
    assert np.array_equal(into[big], np.arange(5001) - 3)
    assert (into[idle].tolist(), into[scalar].tolist(), into[mean].tolist()) == ([1, 1, 1], 6, [2, 1])
    assert table.pull([1, 2]).tolist() == [[-2], [-4]]


def test_clipping_takes_all_gradients_together_and_leaves_observations(client):
    table = client.table("user", 1, optimizer=SGD, init="zeros")
    tensor = client.tensor("w", shape=(1,), optimizer=SGD)
    mean = client.tensor("mean", shape=(1,), optimizer={"type": "average", "lr": 1})
    client.push({mean: [100], tensor: [6]}, [(table, [1, 1], [[5], [3]])], clip_norm=5).result()
    assert (tensor.pull().item(), table.pull(1).item(), mean.pull().item()) == (-3, -4, 100)


def test_staleness_is_measured_from_the_basis(client):
    tensor = client.tensor("w", shape=(1,), optimizer=SGD)
    basis = client.pull({tensor: ones(1)}).result().basis
    assert [client.push({tensor: [1]}, basis=basis).result().staleness for _ in range(3)] == [0, 1, 2]


def test_threads_share_a_client(client):
    def work(number):
        table = client.table("user", 1, optimizer=SGD, init="zeros")
        for step in range(100):
            future = table.push([number, 99], ones(2, 1))
            if step % 10 == 0:
                assert future.result().applied and table.pull(number).item() == -step - 1
        client.flush()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert client.declared()["user"].pull([*range(6), 99]).ravel().tolist() == [-100] * 6 + [-600]


def test_of_clients_that_race_one_sets_all_start_values(client):
    def declare(value):
        with cistern.connect(client.address) as own:
            tensors = own.declare(cistern.TensorSpec(f"w{i}", value * ones(3000)) for i in range(100))
            return set(np.concatenate([tensor.pull() for tensor in tensors]).tolist())

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(declare, range(1, 5)))
    assert len(seen[0]) == 1 and seen[0] <= {1, 2, 3, 4} and seen == [seen[0]] * 4
    assert declare(9) == seen[0]
    assert client.status().step == 0


def test_a_first_declaration_without_values_wins_too(client):
    drawn = client.tensor("w", shape=(2000,), init="uniform").pull()
    with cistern.connect(client.address) as other:
        assert np.array_equal(other.tensor("w", ones(2000), init="uniform").pull(), drawn)
    assert drawn.std() > 0.02


def test_a_snapshot_stands_still_until_it_is_released(client):
    table = client.table("user", 1, optimizer=SGD, init="ones")
    tensor = client.tensor("w", ones(4000), optimizer=SGD)
    table.push([1], [[3]]).result()
    with client.snapshot() as snapshot, cistern.connect(client.address, timeout=0.2) as other:
        client.push({tensor: ones(4000)}, [(table, [1, 2], ones(2, 1))]).result()
        assert table.pull([1, 2, 2], snapshot=snapshot).ravel().tolist() == [-2, 0, 0]
        assert (snapshot.keys, snapshot.unseen_keys) == (2, 1)
        assert (tensor.pull(snapshot=snapshot) == 1).all()
        with pytest.raises(cistern.TimedOut, match="one client at a time"):
            other.snapshot()
    with client.snapshot() as later:
        assert (tensor.pull(snapshot=later) == 0).all()
        with pytest.raises(cistern.Expired, match=f"snapshot {snapshot.number} has been released"):
            tensor.pull(snapshot=snapshot)


INVALID, CONFLICT, NON_FINITE = cistern.InvalidArgument, cistern.Conflict, cistern.NonFinite
MISTAKES = [
    ("table.push([1, 2], ones(2, 3))", INVALID, "'user'.* must have the shape (2, 2), not (2, 3)"),
    ("table.push([1, 2], ones(4))", INVALID, "must have the shape (2, 2), not (4,)"),
    ("table.push([1], np.ones((1, 2)))", TypeError, "'user'.* must be float32, not float64"),
    ("table.push([1.5], ones(1, 2))", TypeError, "ids .* must be integers"),
    ("table.pull(['a'])", TypeError, "ids .* must be integers"),
    ("table.pull([2**64])", TypeError, "at most 64 bits"),
    ("table.push([1, 7], [[1, 1], [1, np.nan]])", NON_FINITE, "id 7 of the table .user. is nan"),
    ("table.push([1], [[1e30, 1]])", NON_FINITE, "too large"),
    ("tensor.push(ones(3, 2))", INVALID, "'w' must have the shape (2, 3), not (3, 2)"),
    ("tensor.pull(into=ones(3, 2).T)", INVALID, "contiguous and writable"),
    ("tensor.pull(into=[[0] * 3] * 2)", TypeError, "must be an array, not list"),
    ("client.push({tensor: ones(2, 3) * np.inf}, [(table, [1], ones(1, 2))])", NON_FINITE, "tensor .w. is inf"),
    ("client.push({tensor: ones(2, 3)}, [(table, [1], ones(1, 1))])", INVALID, "must have the shape"),
    ("client.push({tensor: ones(2, 3)}, rates={tensor: np.nan})", INVALID, "rate for .w. cannot be nan"),
    ("client.push({tensor: ones(2, 3)}, momenta={tensor: 0.5})", INVALID, "needs a rate too"),
    ("client.push({tensor: ones(2, 3)}, clip_norm=-1)", INVALID, "clip_norm cannot be -1"),
    ("client.push({table: ones(2)})", TypeError, "must be a Tensor, not Table"),
    ("client.table('user', 3, optimizer=SGD, init='zeros')", CONFLICT, "user. exists, and its dim is 2, not 3"),
    ("client.table('user', 2, optimizer={'type': 'sgd'}, init='zeros')", CONFLICT, "its lr is 1, not 0.001"),
    ("client.table('w', 2)", CONFLICT, "it is no table"),
    ("client.declare([Spec('new', ones(1)), Spec('w', ones(6), optimizer=SGD)])", CONFLICT, "shape is (2, 3), not (6)"),
    ("client.declare([Spec('new', ones(1)), Spec('new', ones(2))])", CONFLICT, "shape is (1), not (2)"),
    ("client.table('new', 0)", INVALID, "dimension must be 1 to"),
    ("client.table('new', -1)", INVALID, "dim cannot be -1"),
    ("client.table('new', 1.5)", TypeError, "dim must be an integer"),
    ("client.table(5, 1)", TypeError, "name must be a str"),
    ("client.table('new', 1, optimizer='sgd')", TypeError, "optimizer must be a mapping"),
    ("client.table('new', 1, optimizer={'type': 'sdg'})", INVALID, "unknown optimizer .sdg."),
    ("client.table('new', 1, optimizer={'beta': 1})", INVALID, "no setting .beta."),
    ("client.table('new', 1, optimizer={'warmup_steps': -1})", INVALID, "must be a whole number"),
    ("client.table('new', 1, init='normal')", INVALID, "init must be"),
    ("client.tensor('new')", INVALID, "needs start values or a shape"),
    ("client.tensor('new', ones(0))", INVALID, "must have 1 to"),
    ("client.tensor('new', shape=(2**40, 2**40))", INVALID, "must have 1 to"),
    ("client.tensor('new', [1, np.inf])", NON_FINITE, "start value 1 of the tensor .new. is inf"),
    ("client.dataset(0)", INVALID, "must have 1 to"),
    ("client.flush(-1)", INVALID, "timeout cannot be"),
]


@pytest.mark.parametrize(("call", "error", "message"), MISTAKES, ids=[each[0] for each in MISTAKES])
def test_a_mistake_is_named_and_changes_nothing(model, call, error, message):
    client, table, tensor = model
    with pytest.raises(error, match=re.sub("([()])", r"\\\1", message)):
        eval(call, globals() | {"client": client, "table": table, "tensor": tensor, "Spec": cistern.TensorSpec})
    client.flush()
    assert table.pull([1, 2, 7]).tolist() == [[-1, -1], [-1, -1], [0, 0]] and (tensor.pull() == 1).all()
    assert (table.size(), client.status().pushes, list(client.declared())) == (2, 1, ["user", "w"])


def test_naming_a_default_is_no_conflict(client):
    client.table("user", 2)
    client.table("user", 2, optimizer={"type": "adam", "lr": 0.001, "beta1": 0.9, "damping": True})


def test_skips_are_counted_and_the_tenth_in_a_row_raises(client):
    tensor, weights = client.tensor("w", [5], optimizer=SGD), ones(1)
    for gradient in [np.nan] * 9 + [1] + [np.inf] * 9:
        receipt = client.push({tensor: [gradient]}, into={tensor: weights}, skip_non_finite=True).result()
        assert (receipt.applied, receipt.skipped) == (gradient == 1, gradient != 1)
    assert weights.item() == 4 and set(receipt.basis) == {19}
    with pytest.raises(cistern.NonFinite, match="10 batches in a row"):
        client.push({tensor: [np.nan]}, skip_non_finite=True)


def test_handles_belong_to_one_open_client(model):
    client, table, tensor = model
    with cistern.connect(client.address) as other:
        own = other.declared()["user"]
        with pytest.raises(INVALID, match="another client"):
            other.push({tensor: ones(2, 3)})
    assert other.status().ended
    with pytest.raises(cistern.Ended, match="has been closed"):
        own.pull([1])


def test_an_unreachable_cluster_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(cistern.Unreachable, match=f"the coordinator at {address}; check that it runs"):
            cistern.connect(address, connect_timeout=0.2)
    with pytest.raises(INVALID, match="HOST:PORT"):
        cistern.connect("no port")
    with pytest.raises(cistern.Unreachable, match="did not start: .*servers is 100, more than the 64 shards"):
        cistern.local(servers=100)


def test_a_run_folder_keeps_the_weights(tmp_path):
    with cistern.local(servers=2, out=tmp_path / "run") as client:
        client.tensor("w", [1, 2], optimizer=SGD).push([1, 1])
    with pytest.raises(cistern.InvalidArgument, match="holds checkpoints"):
        cistern.local(out=tmp_path / "run")
    with cistern.local(out=tmp_path / "run", resume=True) as client:
        assert client.tensor("w", [9, 9], optimizer=SGD).pull().tolist() == [0, 1]
