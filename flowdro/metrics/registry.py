"""Every metric by name. Nothing here imports torch."""

from typing import Any

from flowdro.base.registry import Registry

METRICS: Registry[Any] = Registry("metric")
METRICS.register("accuracy", "flowdro.metrics.accuracy:Accuracy")
METRICS.register("balanced_accuracy", "flowdro.metrics.balanced_accuracy:BalancedAccuracy")
METRICS.register("recall", "flowdro.metrics.recall:Recall")
METRICS.register("precision", "flowdro.metrics.precision:Precision")
METRICS.register("auc", "flowdro.metrics.auc:AUC")
METRICS.register("log_loss", "flowdro.metrics.log_loss:LogLoss")
METRICS.register("rmse", "flowdro.metrics.rmse:RMSE")
METRICS.register("mae", "flowdro.metrics.mae:MAE")
METRICS.register("risk", "flowdro.metrics.risk:MeanLoss")

# A metric's name, or a cost matrix: a row for each true class, a column for each predicted one.
MetricChoice = str | list[list[float]]


def metric_name(given: str) -> str:
    """The registered name, from any usual spelling such as `balanced accuracy` or `AUC`."""
    name = "_".join(given.lower().replace("-", " ").split())
    METRICS.check(name)
    return name
