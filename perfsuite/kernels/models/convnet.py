"""A small residual network for images."""

from torch import Tensor, nn


def _convolution(channels_in: int, channels_out: int, size: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(channels_in, channels_out, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out))


class Block(nn.Module):
    """Halves each side of the image, and doubles its channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _convolution(channels, 2 * channels, 3, 2)
        self.second = _convolution(2 * channels, 2 * channels, 3, 1)
        self.shortcut = _convolution(channels, 2 * channels, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        summed: Tensor = self.second(self.first(x).relu()) + self.shortcut(x)
        return summed.relu()


def convnet(channels: int = 64, classes: int = 1000) -> nn.Sequential:
    return nn.Sequential(
        _convolution(3, channels, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Block(channels),
        Block(2 * channels),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * channels, classes),
    )
