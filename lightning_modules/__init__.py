"""The Lightning modules that flowdro trains. Each also works in a Trainer of your own."""

from flowdro.lightning_modules.autoencoder import AutoEncoder
from flowdro.lightning_modules.flow_block import FlowBlock
from flowdro.lightning_modules.minmax import MinMax
from flowdro.lightning_modules.predictor import Predictor

__all__ = ["AutoEncoder", "FlowBlock", "MinMax", "Predictor"]
