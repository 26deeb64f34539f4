"""A user's program, written against release 0.1 of `cistern`. It must go on passing as it stands."""

import numpy as np
from pytest import raises

import cistern

SGD = {"type": "sgd", "lr": 1.0}
# Checkpoints name batches by their step, so a seed must keep its order.
BATCHES_OF_SEED_3 = {0: [7, 5, 2, 0], 1: [4, 9, 8, 6], 2: [1, 3], 3: [4, 5, 1, 7], 4: [0, 8, 6, 2], 5: [9, 3]}


def use_a_table(client):
    table = client.table("users", dim=2, optimizer=SGD, init="ones", admit_after=1, expire_after=0)
    future = table.push(np.array([7, -1, 7]), np.float32([[1, 2], [3, 4], [5, 6]]))
    client.flush(timeout=120)
    assert future.result(timeout=120).applied and future.done()
    assert table.pull([[7, -1, 8]]).tolist() == [[[-5, -7], [-2, -3], [1, 1]]]
    assert (table.name, table.dim, table.size()) == ("users", 2, 2)
    with client.snapshot() as snapshot:
        table.push([7], np.float32([[1, 1]])).result()
        assert table.pull_async([7, 8], snapshot=snapshot).result().tolist() == [[-5, -7], [0, 0]]
        assert (snapshot.keys, snapshot.unseen_keys) == (2, 1)

    with raises(cistern.InvalidArgument):
        table.push([7], np.float32([[1]]))
    with raises(cistern.NonFinite):
        table.push([7], np.float32([[1, np.nan]])).result()
    with raises(cistern.Conflict):
        client.table("users", dim=3)
    client.drop("users")
    client.drop("users", missing_ok=True)
    with raises(cistern.Dropped):
        table.pull([7])


def use_tensors(client):
    weight = client.tensor("w", start=np.float32([1, 2]), optimizer=SGD)
    [bias] = client.declare([cistern.TensorSpec(name="b", shape=(1,), optimizer=SGD, init=3)])
    weight.push(np.float32([1, 1])).result()
    weights, biases = weight.pull(), np.empty(bias.shape, np.float32)
    read = client.pull({bias: biases}).result()
    assert (weights.tolist(), biases.tolist()) == ([0, 1], [3])

    table = client.table("items", 1, optimizer=SGD, init=(0, 0))
    receipt = client.push(
        gradients={weight: np.float32([2, 4])},
        rows=[(table, [5], np.float32([[8]]))],
        into={weight: weights},
        samples=1,
        loss=0.5,
        rates={weight: 0.5, table: 0.25},
        momenta={},
        basis=read.basis,
        clip_norm=0,
        skip_non_finite=True,
    ).result()
    assert (receipt.applied, receipt.skipped, receipt.staleness) == (True, False, 0)
    assert weights.tolist() == weight.pull_async().result().tolist() == [-1, -1]
    assert set(client.declared()) == {"w", "b", "items"}


def use_a_dataset(client):
    dataset = client.dataset(10, batch_size=4, epochs=2, max_steps=0, seed=3, shuffle=True, on_pause=None)
    batches = {}
    for batch in dataset:
        assert dataset.holds(batch) and batch.epoch == batch.step // dataset.batches_per_epoch
        batches[batch.step] = batch.indices.tolist()
        client.push(batch=batch).result()
    assert batches == BATCHES_OF_SEED_3, batches
    assert dataset.finished and dataset.next(timeout=120) is None
    dataset.release()


def main():
    with cistern.local(servers=2, out="run", timeout=120) as owner:
        with cistern.connect(owner.address, connect_timeout=120, timeout=120, keys=None, insecure=False) as client:
            use_a_table(client)
            use_tensors(client)
            assert not client.status().ended and client.status().pushes >= 4
            use_a_dataset(client)
        with raises(cistern.Ended):
            client.table("late", 1)

    with cistern.open_checkpoint("run", step=None, only=["w", "items"], scratch=".") as checkpoint:
        items = checkpoint.tables["items"]
        assert (items.keys.tolist(), items.values.tolist(), items.dim, len(items)) == ([5], [[-2]], 1, 1)
        assert items.lookup([5, 6]).tolist() == [[-2], [0]] and checkpoint.tensors["w"].tolist() == [-1, -1]
        assert checkpoint.step > 0
    with cistern.local(out="run", resume=True) as client:
        assert client.declared()["w"].pull().tolist() == [-1, -1]

    errors = (cistern.TimedOut, cistern.Unreachable, cistern.Expired, cistern.WentBack)
    assert all(issubclass(error, cistern.Error) for error in errors)
    assert cistern.binary().is_file() and cistern.__version__
    print("passed")


if __name__ == "__main__":
    main()
