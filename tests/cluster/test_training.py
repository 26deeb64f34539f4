"""What `cistern train` computes."""

import pytest
from harness import roles


@pytest.mark.parametrize("model", [{}, {"model.batch_norm": True, "model.dropout": 0.3}], ids=["plain", "noisy"])
def test_sync_gives_the_same_bits_in_any_cluster(cistern, job, model):
    settings = {"train.mode": "sync", "train.epochs": 2} | model
    small = cistern.train(job, settings | roles(1, 1, 1), out="small")
    large = cistern.train(job, settings | roles(2, 3, 2), out="large")
    assert sum(member.get("batches", 0) > 0 for member in large.summary()["members"]) == 3
    predictions = small.predictions(job.parent / "train.csv")
    assert len(set(predictions)) > 3000
    assert large.predictions(job.parent / "train.csv") == predictions
    assert large.summary()["eval"] == small.summary()["eval"]
