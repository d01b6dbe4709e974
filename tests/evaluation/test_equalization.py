import pytest
import torch
from torch import nn

from tiffin.models.export.equalization import equalize_channels
from tiffin.models.inference import fold_batch_norm
from tiffin.models.load import load_encoder


class ResidualNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.grouped = nn.Conv2d(4, 6, 1, groups=2)

    def compute_residual(self, x):
        x = self.stem(x)
        return x + self.depthwise(nn.functional.relu(x))

    def forward(self, x):
        return self.grouped(self.compute_residual(x)).tanh()


@torch.no_grad()
def test_outlier_channel_of_a_residual_connection_shrinks():
    torch.manual_seed(0)
    model, x = ResidualNetwork(), torch.randn(8, 3, 8, 8)
    model.stem.weight[0] *= 50
    model.grouped.weight[:3, 0] /= 50
    equalized = equalize_channels(model, x)
    before, after = (network.compute_residual(x).abs().amax((0, 2, 3)) for network in (model, equalized))
    ratio_before, ratio_after = (float(ranges.max() / ranges.min()) for ranges in (before, after))
    assert ratio_before > 30
    assert ratio_after == pytest.approx(ratio_before**0.5, rel=0.3)
    torch.testing.assert_close(equalized(x), model(x))


@pytest.mark.parametrize(
    ("architecture", "is_rescaled"),
    [("test_resnet", True), ("test_efficientnet", True), ("test_nfnet", False), ("test_vit", False)],
)
def test_output_is_unchanged(architecture, is_rescaled):
    model = fold_batch_norm(load_encoder(architecture, size=32, from_scratch=True), 32)
    calibration, x = torch.randn(2, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    equalized = equalize_channels(model, calibration)
    torch.testing.assert_close(equalized(x), model(x), atol=1e-4, rtol=1e-3)
    assert is_rescaled != all(map(torch.equal, equalized.parameters(), model.parameters()))
