"""Short versions of the worked examples. They need the model hub; all but one draw their own data."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from harness import ROOT, roles

pytestmark = pytest.mark.long

DEADLINE = 900
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class Example:
    """An example's own job file, with other data and some other keys."""

    def __init__(self, cistern, name, data, **sections):
        self.cistern, self.code, self.job = cistern, ROOT / "examples" / name, cistern.folder / "job.yaml"
        job = yaml.safe_load((self.code / "job.yaml").read_text())
        job |= {"code": str(self.code), "data": {"train": str(data[0]), "eval": str(data[1])}}
        job["settings"]["bf16"] = False
        self.job.write_text(yaml.safe_dump(job | {key: job[key] | more for key, more in sections.items()}))

    def plain(self, *arguments):
        (script,) = self.code.glob("*_plain.py")
        return self.cistern.run(script, "--job", self.job, *arguments, binary=sys.executable, deadline=DEADLINE).json()

    def train(self, *figures):
        """The samples trained and the last evaluation, whose `figures` must not depend on the size of the pool."""
        run = self.cistern.train(self.job, roles(1, 2, 3), deadline=DEADLINE)
        summary = run.summary()
        alone = self.cistern.run("eval", run.folder, "--evaluators", 1, deadline=DEADLINE).json()
        assert "incomplete" not in alone
        for figure in "samples", *figures:
            assert alone[figure] == summary["eval"][figure], figure
        return summary["samples"], alone


def test_text_detection(cistern, tmp_path):
    from draw_pages import draw_pages

    data = draw_pages(tmp_path / "train.txt", 8, 400, seed=1), draw_pages(tmp_path / "eval.txt", 5, 500, seed=2)
    settings = {"crops": 400, "crop_size": 128, "tile": 384}
    example = Example(cistern, "text_detection", data, settings=settings, train={"batch_size": 4})
    plain = example.plain(*data)
    trained, scores = example.train("precision", "recall", "hmean", "boxes")
    assert (trained, scores["samples"]) == (plain["trained"], plain["samples"]) == (400, 5)
    assert scores["boxes"] == plain["boxes"] == data[1].read_text().count("points")
    assert min(scores["hmean"], plain["hmean"]) > 0.5


def test_image_classification_on_fashion_mnist(cistern):
    if not FASHION_MNIST.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    example = Example(cistern, "image_classification", [FASHION_MNIST] * 2, train={"epochs": 1, "max_steps": 150})
    trained, scores = example.train("accuracy")
    assert 149 * 128 < trained <= 150 * 128 and scores["samples"] == 10_000
    assert scores["accuracy"] > 0.75


def test_image_classification_of_a_folder_on_a_pretrained_backbone(cistern, tmp_path):
    from PIL import Image

    random = np.random.default_rng(1)
    for part, count in ("train", 48), ("test", 9):
        for channel, name in enumerate(["red", "green", "blue"]):
            (tmp_path / part / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 160, (40, 50, 3)) + 90 * np.eye(3)[channel]
                Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / part / name / f"{number}.png")
    settings = {"backbone": "resnet18.a1_in1k", "image_size": 32, "lr": 0.001}
    # With fewer steps the score depends on the CPU's rounding.
    sections = {"settings": settings, "train": {"batch_size": 16, "epochs": 10}}
    plain = Example(cistern, "image_classification", [tmp_path] * 2, **sections).plain(tmp_path)
    assert (plain["trained"], plain["samples"]) == (10 * 144, 27) and plain["accuracy"] > 0.8


def write_questions(folder):
    """Training and held-out files that ask the same things about different tables."""
    names = ["shop", "city", "song", "film", "team", "ship", "book", "farm", "lake", "bank", "hotel", "school"]
    columns = [[-1, "*"], [0, "name"], [0, "age"]]
    schemas = [{"db_id": name, "table_names_original": [name], "column_names_original": columns} for name in names]
    (folder / "tables.json").write_text(json.dumps(schemas))
    asked = {"Count each {}.": "SELECT count(*) FROM {}", "Which {} is under 5?": "SELECT name FROM {} WHERE age < 5"}
    records = [
        {"db_id": name, "question": question.format(name), "query": query.format(name)}
        for name in names
        for question, query in asked.items()
    ]
    (folder / "train.json").write_text(json.dumps(records[:16]))
    (folder / "dev.json").write_text(json.dumps(records[16:]))
    return folder / "train.json", folder / "dev.json"


def test_text_to_sql(cistern, tmp_path):
    import torch

    from spider import Pairs
    from translator import Translator, score

    data = write_questions(tmp_path)
    sections = {"train": {"batch_size": 4, "epochs": 4}, "evaluation": {"batch_size": 2}}
    example = Example(cistern, "text_to_sql", data, **sections)
    plain = example.plain(*data, "--save", tmp_path / "weights.pt")
    trained, scores = example.train("loss", "token_match")
    assert (trained, scores["samples"]) == (plain["trained"], plain["samples"]) == (64, 8)

    model = Translator("google-t5/t5-small", 96, bf16=False).eval().requires_grad_(False)
    prompts, queries = zip(*Pairs(data[1]), strict=True)
    assert max(scores["loss"], plain["loss"]) < score(model, prompts, queries).result()["loss"] / 2

    # The match rate, which is found without generation, is that of the queries that the model writes.
    model.load_state_dict(torch.load(tmp_path / "weights.pt"))
    written = model.translate(prompts)
    assert np.mean([mine == right for mine, right in zip(written, queries, strict=True)]) == plain["token_match"] > 0
    assert score(model, prompts, written).matches == 8
    assert score(model, prompts, [f"{query} limit 1" for query in written]).matches == 0
