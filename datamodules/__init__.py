"""Data sets, and readers for the files of users."""

from typing import TYPE_CHECKING

from flowdro.base.lazy import lazy_names

if TYPE_CHECKING:
    from flowdro.datamodules.adult import AdultDataModule
    from flowdro.datamodules.cifar10 import CIFAR10DataModule
    from flowdro.datamodules.digits import DigitsDataModule
    from flowdro.datamodules.missing_digit import MissingDigitDataModule
    from flowdro.datamodules.mnist import MNISTDataModule

__all__ = [
    "AdultDataModule",
    "CIFAR10DataModule",
    "DigitsDataModule",
    "MNISTDataModule",
    "MissingDigitDataModule",
]

# Checking a config imports this package, and must not wait for torch.
_HOMES = {
    "AdultDataModule": "adult",
    "CIFAR10DataModule": "cifar10",
    "DigitsDataModule": "digits",
    "MNISTDataModule": "mnist",
    "MissingDigitDataModule": "missing_digit",
}
__getattr__ = lazy_names(__name__, _HOMES)
