"""What late gradients cost on real data."""

import statistics

import pytest
from harness import roles, shared


def train_five_seeds(cistern, data, trainers):
    settings = roles(2, trainers, 1) | {"evaluation.every_steps": 0}
    job = shared(f"{data}/job.yaml")
    summaries = [cistern.train(job, settings | {"train.seed": seed}, "--overwrite").summary() for seed in range(1, 6)]
    auc = statistics.mean(summary["eval"]["auc"] for summary in summaries)
    staleness = statistics.mean(summary["staleness"]["mean"] for summary in summaries)
    least = min(
        member["batches"] * trainers / summary["steps"]
        for summary in summaries
        for member in summary["members"]
        if member["role"] == "trainer"
    )
    print(f"{data}, {trainers} trainers: AUC {auc:.4f}, staleness {staleness:.1f}, least share {least:.2f}")
    return auc, least


@pytest.mark.long
@pytest.mark.parametrize("data", ["criteo", "movietweetings"])
def test_many_trainers_score_as_one_does(cistern, data):
    alone, _ = train_five_seeds(cistern, data, 1)
    for trainers in (4, 8):
        auc, least_share = train_five_seeds(cistern, data, trainers)
        assert auc >= alone - 0.005
        assert least_share >= 0.5
