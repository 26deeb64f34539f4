import functools
import subprocess
import zlib

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adagrad, Adam, AdamW, lr_scheduler
from torch_support import assert_same, backward, batches, network, state_of, train

import cistern
from cistern.cluster import binary
from cistern.torch import Optimizer, load

TOLERANCE = 1e-5  # As docs/pytorch.md states.


@pytest.fixture(scope="module")
def shared_cluster():
    with cistern.local(servers=2) as client:
        yield client


@pytest.fixture
def wrap(shared_cluster, request):
    """Optimizer, under names of this test's own."""
    return functools.partial(Optimizer, client=shared_cluster, prefix=f"{zlib.crc32(request.node.name.encode())}.")


def stored(model, wrap):
    load(model, wrap.keywords["client"], prefix=wrap.keywords["prefix"])
    return model


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SGD, {"lr": 0.1}),
        (SGD, {"lr": 0.05, "momentum": 0.9}),
        (SGD, {"lr": 0.05, "momentum": 0.8, "nesterov": True, "weight_decay": 0.01}),
        (Adagrad, {"lr": 0.05}),
        (Adagrad, {"lr": 0.05, "weight_decay": 0.01, "initial_accumulator_value": 0.1, "eps": 1e-3}),
        (Adam, {"lr": 0.003}),
        (Adam, {"lr": 0.003, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.01}),
        (Adam, {"lr": 0.003, "weight_decay": 0.1, "decoupled_weight_decay": True}),
        (AdamW, {"lr": 0.003}),
        (AdamW, {"lr": 0.003, "betas": (0.5, 0.99), "weight_decay": 0.2}),
    ],
)
def test_fifty_steps_match_torch(wrap, kind, options):
    plain, model = network(), network()
    train(plain, kind(plain.parameters(), **options), 50)
    train(model, wrap(model, kind(model.parameters(), **options)), 50)

    pairs = zip(model.state_dict().values(), plain.state_dict().values(), strict=True)
    print(f"{kind.__name__} {options}: {max(float((ours - theirs).abs().max()) for ours, theirs in pairs):.1e}")
    assert (plain[0].weight - network()[0].weight).abs().max() > 1000 * TOLERANCE
    assert_same(model, plain, TOLERANCE)
    assert_same(stored(network(seed=9), wrap), model)


@pytest.mark.parametrize("kind", [functools.partial(SGD, momentum=0.9), AdamW], ids=["SGD", "AdamW"])
@pytest.mark.parametrize("scheduled_first", [False, True])
def test_groups_follow_a_scheduler_of_rate_and_momentum(wrap, kind, scheduled_first):
    def run(wrap):
        model = network()
        rest = [*model[1].parameters(), *model[3].parameters()]
        optimizer = kind([{"params": model[0].parameters(), "weight_decay": 0.1}, {"params": rest}], lr=1)
        schedule = functools.partial(lr_scheduler.OneCycleLR, max_lr=[0.02, 0.005], total_steps=30)
        scheduler = schedule(optimizer) if scheduled_first else None
        optimizer = wrap(model, optimizer)
        train(model, optimizer, 30, scheduler or schedule(optimizer))
        return model

    assert_same(run(wrap), run(lambda _, optimizer: optimizer), TOLERANCE)


def test_a_followed_scheduler_stands_at_the_steps_of_all_trainers():
    with cistern.local() as client:

        def join():
            model = network()
            optimizer = Optimizer(model, SGD(model.parameters(), lr=1 / 16), client=client)
            return model, optimizer, optimizer.follow(lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step)))

        model, first, scheduler = join()
        train(model, first, 7, scheduler)
        assert scheduler.get_last_lr() == [1 / 16 / 8]
        late_model, late, late_scheduler = join()
        assert late_scheduler.get_last_lr() == [1 / 16 / 8]
        train(late_model, late, 7, late_scheduler)
        train(model, first, 1, scheduler)
        assert (first.job_step, scheduler.get_last_lr()) == (15, [1 / 16 / 16])


class Unusual(nn.Module):
    """Tied, frozen, unused, scalar, empty and channels-last parameters, and buffers of every kind."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.frozen = nn.Linear(40, 8).requires_grad_(False)
        self.first, self.tied, self.unused, self.left_out = (nn.Linear(8, 8) for _ in range(4))
        self.tied.weight = self.first.weight
        self.convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(8, momentum=None)
        self.temperature = nn.Parameter(torch.tensor(1.0))
        self.empty = nn.Parameter(torch.zeros(0))
        self.register_buffer("replaced", torch.zeros(8))
        self.register_buffer("constant", torch.randn(3))
        self.register_buffer("flags", torch.tensor([True, False]))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("large", torch.tensor(2**40 + 1))
        self.register_buffer("scratch", torch.zeros(1), persistent=False)

    def forward(self, inputs):
        hidden = self.left_out(self.tied(self.norm(self.first(self.frozen(inputs)).tanh())))
        self.replaced = 0.5 * self.replaced + hidden.detach().mean(0)
        return self.convolution(hidden.view(-1, 2, 2, 2)).flatten(1) * self.temperature


def test_unusual_state_matches_torch_under_accumulation_and_unfreezing(wrap):
    def run(wrap):
        model = Unusual(0)
        chosen = [parameter for name, parameter in model.named_parameters() if not name.startswith("left_out")]
        optimizer = wrap(model, AdamW(chosen, lr=0.003, weight_decay=0.1))
        for number, batch in enumerate(batches(60)):
            model.frozen.bias.requires_grad_(number >= 30)
            backward(model, batch, 1 / 3)
            if number % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()
        return model

    model, start = run(wrap), Unusual(0)
    assert_same(model, run(lambda _, optimizer: optimizer), TOLERANCE)
    assert all(
        torch.equal(getattr(model, name).weight, getattr(start, name).weight)
        for name in ("frozen", "unused", "left_out")
    )
    assert_same(stored(Unusual(1), wrap), model)
    names = {name.removeprefix(wrap.keywords["prefix"]) for name in wrap.keywords["client"].declared()}
    assert "first.weight" in names and not names & {"tied.weight", "scratch", "mask", "large"}


def test_batch_norm_statistics_average_the_batches_of_all_trainers(wrap):
    models = [nn.BatchNorm1d(1, momentum=0.5) for _ in range(2)]
    optimizers = [wrap(model, SGD(model.parameters())) for model in models]
    for model, optimizer, mean in zip(models, optimizers, (8.0, 16.0), strict=True):
        model(torch.tensor([[mean - 1], [mean + 1]])).sum().backward()
        optimizer.step()
    assert models[1].running_mean.item() == 0.5 * (0.5 * 8) + 0.5 * 16


@pytest.mark.parametrize("kind", ["frozen", "sgd"])
def test_a_frozen_weight_gets_start_values_that_its_first_declarer_has_yet_to_set(wrap, kind):
    client, name = wrap.keywords["client"], wrap.keywords["prefix"] + "0.weight"
    create = ["tables", "create", client.address, name, "--shape", "50,40", "--optimizer", kind, "--init", "zeros"]
    subprocess.run([binary(), *create], check=True)
    client.table(name + " heard of", 1)  # Its answer brings the news of all earlier declarations.
    assert not client.declared()[name].pull().any()

    model = network()
    wrap(model, Adam(model[1:].parameters()))
    assert_same(model, network())
    assert_same(stored(network(1), wrap), network())


def test_the_first_declaration_sets_the_start_values_and_a_later_trainer_takes_the_servers(wrap):
    first, second, third = network(1), network(2), network(3)
    optimizer = wrap(first, Adam(first.parameters()))
    wrap(second, Adam(second.parameters()))
    assert_same(first, network(1))
    assert_same(second, network(1))
    train(first, optimizer, 3)
    wrap(third, Adam(third.parameters()))
    assert_same(third, first)


@pytest.mark.parametrize("unscaled_by_hand", [False, True])
def test_autocast_and_a_grad_scaler_match_torch(wrap, unscaled_by_hand):
    def run(wrap):
        torch.manual_seed(0)
        model = nn.Linear(40, 3)
        optimizer = wrap(model, SGD(model.parameters(), lr=0.125))
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
        for inputs, labels in batches(20):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = nn.functional.cross_entropy(model(inputs), labels)
            scaler.scale(loss).backward()
            if unscaled_by_hand:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        assert 2.0**12 < scaler.get_scale() < 2.0**22  # Some steps overflowed, and most did not.
        return model

    assert_same(run(wrap), run(lambda _, optimizer: optimizer), TOLERANCE)


def test_narrow_parameters_have_float32_masters(wrap):
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.ones_(model.weight)
    optimizer = wrap(model, SGD(model.parameters(), lr=2**-10))
    for _ in range(16):  # Each step alone is lost in bfloat16.
        optimizer.zero_grad()
        model.weight.sum().backward()
        optimizer.step()
    assert model.weight.item() == 1 - 2**-6


def test_running_ahead_uses_older_weights_and_loses_no_step(wrap):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = wrap(model, SGD(model.parameters(), lr=1), max_staleness=2)
    seen = []
    for _ in range(5):
        optimizer.zero_grad()
        (-model.weight.sum()).backward()
        optimizer.step()
        seen.append(model.weight.item())
    optimizer.flush()
    assert (seen, model.weight.item()) == ([0, 0, 1, 2, 3], 5)


def test_a_closure_is_called_and_its_loss_returned(wrap):
    plain, model = network(), network()
    train(plain, SGD(plain.parameters(), lr=0.1), 1)
    assert wrap(model, SGD(model.parameters(), lr=0.1)).step(lambda: backward(model, next(batches(1)))) > 0
    assert_same(model, plain, TOLERANCE)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_gradient_is_named_and_changes_nothing(wrap, value):
    plain, model = network(), network()
    optimizer = wrap(model, Adam(model.parameters()))
    backward(model, next(batches(1)))
    model[3].bias.grad[1] = value
    with pytest.raises(cistern.NonFinite, match=r"3\.bias"):
        optimizer.step()
    assert_same(model, network())
    assert_same(stored(network(1), wrap), network())

    train(model, optimizer, 5)
    train(plain, Adam(plain.parameters()), 5)
    assert_same(model, plain, TOLERANCE)


def test_skipping_non_finite_steps_ends_at_the_tenth_in_a_row():
    with cistern.local() as client:
        model = network()
        optimizer = Optimizer(model, Adam(model.parameters()), client=client, skip_non_finite=True)
        backward(model, next(batches(1)), torch.nan)
        for _ in range(9):
            optimizer.step()
        with pytest.raises(cistern.NonFinite):
            optimizer.step()
        assert_same(model, network())


def stepped(parameters):
    optimizer = Adam(parameters)
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (torch.optim.RMSprop, "no RMSprop; use one of"),
        (functools.partial(Adam, amsgrad=True), "Adam has no option amsgrad"),
        (functools.partial(AdamW, maximize=True), "AdamW has no option maximize"),
        (functools.partial(SGD, momentum=0.9, dampening=0.1), "SGD has no option dampening"),
        (functools.partial(Adagrad, lr_decay=0.1), "Adagrad has no option lr_decay"),
        (lambda own: SGD([*own, nn.Parameter(torch.zeros(7))]), r"shape \(7,\) that is not the model's"),
        (stepped, "has taken steps"),
    ],
)
def test_what_the_servers_lack_is_refused_by_name(wrap, shared_cluster, make, message):
    model, before = network(), shared_cluster.declared().keys()
    with pytest.raises(cistern.InvalidArgument, match=message):
        wrap(model, make(model.parameters()))
    assert shared_cluster.declared().keys() == before


@pytest.mark.parametrize(
    ("model", "message"),
    [(nn.Linear(2, 2).double(), "'weight'.*float64"), (nn.LazyLinear(2), "'weight' has no values")],
)
def test_parameters_of_the_wrong_type_are_refused(wrap, model, message):
    with pytest.raises(TypeError, match=message):
        wrap(model, SGD(model.parameters()))


@pytest.mark.parametrize(("shape", "kind"), [((3, 2), Adam), ((2, 3), SGD)])
def test_another_shape_or_optimizer_under_the_same_name_is_refused(wrap, shape, kind):
    first, second = nn.Linear(2, 3, bias=False), nn.Linear(*shape, bias=False)
    wrap(first, Adam(first.parameters()))
    before = state_of(second)
    with pytest.raises(cistern.Conflict, match=r"\.weight"):
        wrap(second, kind(second.parameters()))
    assert_same(second, before)
    assert_same(stored(nn.Linear(2, 3, bias=False), wrap), first)


def test_changes_that_cannot_reach_the_servers_are_refused(wrap):
    model = network()
    optimizer = wrap(model, AdamW(model.parameters()))
    backward(model, next(batches(1)))
    with pytest.raises(cistern.InvalidArgument, match="list every group at the start"):
        optimizer.add_param_group({"params": [nn.Parameter(torch.zeros(1))]})
    with pytest.raises(cistern.InvalidArgument, match="moments cannot be loaded"):
        optimizer.load_state_dict(stepped(network().parameters()).state_dict())
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.param_groups[0]["weight_decay"] = 0.5
    with pytest.raises(cistern.InvalidArgument, match="weight_decay of parameter group 0 changed from 0.01 to 0.5"):
        optimizer.step()
    optimizer.param_groups[0] |= {"weight_decay": 0.01, "lr": torch.nan}
    with pytest.raises(cistern.Error, match="rate"):
        optimizer.step()
    assert_same(stored(network(1), wrap), network())


def test_without_a_cluster_it_says_where_one_comes_from(monkeypatch):
    monkeypatch.delenv("CISTERN_COORDINATOR", raising=False)
    model = network()
    with pytest.raises(cistern.InvalidArgument, match="CISTERN_COORDINATOR"):
        Optimizer(model, Adam(model.parameters()))
