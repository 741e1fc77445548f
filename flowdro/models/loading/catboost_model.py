"""CatBoost's models, from memory or from its own file."""

from pathlib import Path
from typing import Any, Self

from flowdro.base.errors import InputError
from flowdro.base.imports import optional


class CatBoostModel:
    """A CatBoost model that says what scikit-learn's do of their columns and classes."""

    def __init__(self, model: Any) -> None:
        self.model = model
        names = model.feature_names_
        self.n_features_in_ = len(names)
        # It numbers the columns of an array.
        if names != [str(place) for place in range(len(names))]:
            self.feature_names_in_ = names
        self.is_regressor = len(model.classes_) == 0
        if not self.is_regressor:
            self.classes_ = model.classes_
            self.predict_proba = self._probabilities

    @classmethod
    def load(cls, path: Path) -> Self:
        """The model in a `.cbm` file."""
        catboost = optional("catboost", "catboost")
        try:
            return cls(catboost.CatBoost().load_model(str(path)))
        except catboost.CatBoostError as error:
            raise InputError(
                f"{path} is no model file that CatBoost can read ({error}). Save it again with "
                "save_model."
            ) from error

    def predict(self, rows: Any) -> Any:
        """Its labels, under any threshold of its own; or its values."""
        if not self.is_regressor:
            return self.model.predict(rows, prediction_type="Class")
        # As CatBoostRegressor does, which a model from a file is not.
        loss = self.model.get_all_params().get("loss_function", "")
        link = "Exponent" if loss.startswith(("Poisson", "Tweedie")) else "RawFormulaVal"
        return self.model.predict(rows, prediction_type=link)

    def _probabilities(self, rows: Any) -> Any:
        return self.model.predict(rows, prediction_type="Probability")
