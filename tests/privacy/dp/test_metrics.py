import pytest
import torch
from sklearn import metrics as peer

from flowdro.privacy.dp.metrics import auc_error, balanced_error, error_rate


@pytest.mark.parametrize("width", [1, 2, 4])
def test_metrics_match_scikit_learn(width):
    torch.manual_seed(0)
    y = torch.multinomial(torch.arange(1.0, max(width, 2) + 1), 500, replacement=True)
    output = torch.randn(500, width).double()
    output[:, -1] += y
    if width == 1:
        output = output.round()
        scores, predicted = output[:, 0], (output[:, 0] > 0).long()
    else:
        scores, predicted = output.softmax(1)[:, 1 if width == 2 else slice(None)], output.argmax(1)
    assert 1 - error_rate(output, y) == pytest.approx(peer.accuracy_score(y, predicted))
    assert 1 - balanced_error(output, y) == pytest.approx(
        peer.balanced_accuracy_score(y, predicted)
    )
    assert 1 - auc_error(output, y) == pytest.approx(
        peer.roc_auc_score(y, scores, multi_class="ovr")
    )


def test_an_output_of_nan_is_a_mistake():
    assert error_rate(torch.full((4, 3), torch.nan), torch.zeros(4).long()) == 1
