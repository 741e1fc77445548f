"""Each way in which a model could look more robust than it is gets handled, or named."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import flowdro
from flowdro import InputError, RunError
from flowdro.problem.domain import Domain
from flowdro.problem.losses import ClassLoss
from flowdro.problem.preflight import make_target, zero_gradient_share

X = torch.rand(32, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(32) % 3


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.function = nn.Linear(4, 3), function

    def forward(self, x):
        return self.function(self.linear, x)


def target_of(function, loss=None, y=Y):
    return make_target(Wrapped(function), loss, Domain([4], lower=0, upper=1), X, y)


def test_a_model_in_training_mode_is_attacked_in_evaluation_mode():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    output = make_target(model.train(), None, Domain([4]), X, Y).output(X)
    assert model.training
    assert model[1].num_batches_tracked == 0
    torch.testing.assert_close(output, model.eval()(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda f, x: f(x).softmax(dim=1), "look like probabilities"),
        (lambda f, x: f(x.round()), "no gradient"),
        (lambda f, x: f(x.detach()), "cannot be differentiated"),
        (lambda f, x: f((x - x).sqrt()), "gradient is not finite"),
        (lambda f, x: f(x) / 0, "output is not finite"),
        (lambda f, x: f(F.dropout(x)), "changes from call to call"),
        (lambda f, x: f(x - x.mean(dim=0)), "rest of its batch"),
        (lambda f, x: f(x).argmax(dim=1), "floating-point"),
        (lambda f, x: f(x).mean(dim=0), "one row for each"),
        (lambda f, x: f(x[:, :2]), "fails on a float32 batch"),
        (lambda f, x: f(x)[:, :2], "tells 2 classes apart"),
    ],
)
def test_a_model_that_would_mislead_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        target_of(function)


def test_a_sigmoid_is_taken_for_a_probability():
    with pytest.raises(InputError, match="look like probabilities"):
        target_of(lambda f, x: f(x)[:, 0].sigmoid(), "binary", Y % 2)


def test_log_probabilities_are_logits():
    plain, logged = target_of(lambda f, x: f(x)), target_of(lambda f, x: f(x).log_softmax(dim=1))
    torch.testing.assert_close(logged.loss(logged.output(X), Y), plain.loss(plain.output(X), Y))


def test_probabilities_serve_with_a_loss_of_ones_own():
    def likelihood(output, y):
        return F.nll_loss(output.log(), y, reduction="none")

    assert isinstance(target_of(lambda f, x: f(x).softmax(dim=1), likelihood).loss, ClassLoss)


def test_a_loss_that_is_already_averaged_is_refused():
    with pytest.raises(InputError, match="reduction='none'"):
        target_of(lambda f, x: f(x), F.cross_entropy)


def test_real_labels_of_0_and_1_are_ambiguous():
    with pytest.raises(InputError, match="'binary' or 'mse'"):
        target_of(lambda f, x: f(x)[:, 0], y=(Y % 2).float())


def test_samples_without_a_gradient_are_counted():
    target = target_of(lambda f, x: f(x) * (x[:, :1] > 0.5))
    assert zero_gradient_share(target, X, Y) == (X[:, 0] <= 0.5).float().mean()


def test_a_model_that_normalises_in_place_leaves_the_samples_alone():
    x = X.clone()
    target_of(lambda f, x: f(x.sub_(0.5))).output(x)
    assert torch.equal(x, X)


def test_a_gradient_that_fails_on_moved_data_stops_the_attack():
    target = target_of(lambda f, x: f(x.log()))
    with pytest.raises(RunError, match="not finite on moved data"):
        target.value_and_grad(X, -X, lambda output: output[:, 0])


def test_normalised_data_is_never_clamped_to_pixels():
    with pytest.raises(InputError, match="outside the bounds"):
        Domain([4], lower=0, upper=1).check((X - 0.5) / 0.2)


def test_rounding_does_not_trip_the_range_check():
    domain, x = Domain([2], lower=0, upper=1), torch.tensor([[-3e-8, 1 + 1e-7]])
    domain.check(x)
    assert domain.move(x, torch.zeros_like(x)).tolist() == [[0, 1]]


def test_private_training_refuses_a_final_sigmoid():
    model = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid(), nn.Flatten(0))
    data = torch.randn(100, 2), torch.arange(100) % 2
    with pytest.raises(InputError, match="ends in a sigmoid"):
        flowdro.private_fit(
            model, data, epsilon=8, delta=1e-5, epochs=1, lot_size=50, learning_rate=1
        )
