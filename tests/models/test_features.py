import pytest
import timm
import torch

from flowdro.base.errors import InputError
from flowdro.models.features import feature_extractor


def test_scattering_makes_as_much_of_faint_colours_as_of_strong_ones():
    x = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    grey, features = x.mean(dim=1, keepdim=True), feature_extractor("scattering", (3, 8, 8))
    torch.testing.assert_close(features(grey.lerp(x, 0.2)), features(x), atol=2e-3, rtol=0)
    assert not features(grey.expand_as(x))[:, 81:].any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("test_vit@big", "number of pixels"),
        ("test_vit@0", "number of pixels"),
        ("test_convnext@3", "side 3"),
    ],
)
def test_a_side_that_a_backbone_cannot_take_is_refused(monkeypatch, name, message):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create(name, num_classes=0))
    with pytest.raises(InputError, match=message):
        feature_extractor(f"timm:{name}", (3, 8, 8))
