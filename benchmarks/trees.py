"""XGBoost on Adult: `black-box` against the exact worst case and against ART, and their times.

    python benchmarks/trees.py

The model has 100 trees of depth 6 behind a one-hot pipeline. Its six numeric columns move by whole
numbers within their ranges. It needs UCI's files, as benchmarks/tuning.py does.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import error_within, hardware, parser_for, read_adult, verdict
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import Tensor
from xgboost import XGBClassifier

import flowdro
from flowdro.api.given import given_problem
from flowdro.assessment.aim import aim
from flowdro.attacks.black_box import BlackBox
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.bounds.certification import certify_samples

RADII = (0.05, 0.1, 0.2, 0.3)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the processor seconds of all threads together."""
    started = time.process_time()
    return work(), time.process_time() - started


def peer_costs(evaluator: AttackEvaluator, name: str) -> Tensor:
    """The squared distances of ART's mistakes. It gets standard units, within the rules."""
    # Importing ART closes every logging handler of the process.
    from art.attacks.evasion import HopSkipJump, ZooAttack
    from art.estimators.classification import BlackBoxClassifier

    target, domain = evaluator.target, evaluator.target.domain
    free = ~domain.frozen

    def attacked(x: Tensor, y: Tensor) -> Tensor:
        def moved(deltas: np.ndarray) -> Tensor:
            (delta := torch.zeros(len(deltas), len(x)))[:, free] = torch.as_tensor(deltas).float()
            return domain.move(x.expand_as(delta), delta)

        def predict(deltas: np.ndarray) -> np.ndarray:
            return target.output(moved(deltas)).softmax(dim=1).numpy()

        model = BlackBoxClassifier(predict, (int(free.sum()),), 2, clip_values=(-3, 3))
        attack = (
            HopSkipJump(
                model,
                max_iter=8,
                max_eval=400,
                init_eval=100,
                init_size=30,
                batch_size=400,
                verbose=False,
            )
            if name == "HopSkipJump"
            else ZooAttack(
                model,
                learning_rate=0.1,
                max_iter=15,
                binary_search_steps=3,
                initial_const=1,
                nb_parallel=6,
                variable_h=0.3,
                use_resize=False,
                use_importance=False,
                verbose=False,
            )
        )
        return moved(
            attack.generate(np.zeros((1, int(free.sum())), np.float32), y.view(1).numpy())
        )[0]

    found = evaluator.measure(lambda rows, x, y: torch.stack([*map(attacked, x, y)]))
    return found.adversarial_costs().minimum(evaluator.clean().adversarial_costs())


def main(quick: bool, seed: int) -> None:
    train, test = read_adult()
    numeric = train.select_dtypes("number").columns
    text = train.columns[:-1].difference(numeric)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), text), remainder="passthrough"
    )
    model = make_pipeline(encoder, XGBClassifier(n_estimators=3 if quick else 100, max_depth=6))
    model.fit(train.drop(columns="income"), train["income"] == ">50K")
    rules = {
        name: {
            "integer": True,
            "low": 0,
            "high": 1.5 * train[name].max(),
            "scale": train[name].std(),
        }
        for name in numeric
    }

    def data(count: int) -> tuple[pd.DataFrame, pd.Series]:
        rows = test.sample(2 + count // 1000 if quick else count, random_state=seed)
        return rows.drop(columns="income"), (rows["income"] == ">50K").astype(int)

    def evaluator_on(count: int, given: Any = model) -> AttackEvaluator:
        problem, _ = aim(given_problem(given, data(count), torch.device("cpu"), columns=rules))
        return AttackEvaluator(problem.target, problem.objective, problem.test)

    def accuracies(costs: Tensor) -> list[float]:
        return [100 - 100 * error_within(costs, radius) for radius in RADII]

    print(hardware(torch.device("cpu")))
    evaluator = evaluator_on(300)
    costs = BlackBox().run(evaluator, RADII[-1]).adversarial_costs()
    exact = certify_samples(evaluator, costs, RADII[-1], np.inf).radii.square()
    labels_only = evaluator_on(300, lambda rows: model.predict(rows))
    by_labels = BlackBox().run(labels_only, RADII[-1]).adversarial_costs()
    found = {"black-box": costs, "exact": exact, "black-box, by labels alone": by_labels}
    table = pd.DataFrame({name: accuracies(each) for name, each in found.items()}, RADII).T
    print(f"Accuracy in % of 300 rows, by radius\n{table.round(2)}")
    verdict("black-box's most points above exact", (table.iloc[0] - table.iloc[1]).max(), most=1)
    verdict("and by labels alone", (table.iloc[2] - table.iloc[1]).max(), most=2)

    evaluator, rows = evaluator_on(50), {}
    ours = {"black-box": lambda: BlackBox().run(evaluator, RADII[-1]).adversarial_costs()}
    peers = {name: lambda name=name: peer_costs(evaluator, name) for name in ("HopSkipJump", "ZOO")}
    for name, work in (ours | ({} if quick else peers)).items():
        costs, seconds = timed(work)
        rows[name] = [*accuracies(costs), seconds]
    print(f"Beside ART, on 50 rows\n{pd.DataFrame(rows, [*RADII, 'seconds']).T.round(1)}")

    tenth, whole = (
        timed(lambda count=count: flowdro.evaluate(model, data(count), radius=0.2, columns=rules))[
            1
        ]
        for count in (len(test) // 10, len(test))
    )
    verdict("processor seconds for all 16,281 rows", whole, most=240)
    verdict("that over the time for a tenth of them", whole / tenth, most=11)

    found, seconds = timed(lambda: flowdro.certify(model, data(1000), radius=0.2, columns=rules))
    print(f"On 1,000 rows at radius 0.2: {found}")
    verdict("points in the bracket", 100 * (found.attacked_accuracy - found.accuracy), most=1)
    verdict("its processor seconds", seconds, most=240)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=2, help="which test rows are drawn")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    main(given.quick, given.seed)
