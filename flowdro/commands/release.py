"""`flowdro release`: train the settings that a search chose, once and with secret noise."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from flowdro.base.checks import check_positive
from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.jobs.pareto.config import ParetoConfig
from flowdro.jobs.release.ledger import Ledger
from flowdro.privacy.release.folder import check_free
from flowdro.reporting.summary import Summary
from flowdro.runs.folder import RunFolder
from flowdro.settings.job_config import DeviceConfig
from flowdro.settings.stored import StoredSettings, check_files


@dataclass
class ReleaseConfig:
    """Train a search's best settings within an ε, with noise that is stored nowhere.

    Attributes:
        run: The folder of a finished search.
        epsilon: The most that this one run may cost, at the search's δ.
        out: The folder for the weights, the preprocessing and the privacy statement.
        overwrite: Replace an earlier release there.
        dataset: The name under which the ledger counts it. By default, that of the search's data.
        data_dir: Where built-in data sets are kept. By default, where the search found them.
        accelerator: `auto` takes a GPU if there is one.
    """

    run: str | None = None
    epsilon: float | None = None
    out: str | None = None
    overwrite: bool = False
    dataset: str | None = None
    data_dir: str | None = None
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"


def release(config: ReleaseConfig, listener: ProgressListener) -> Summary:
    """Check the search and the folder, and then train."""
    if config.run is None or config.epsilon is None or config.out is None:
        raise InputError("give a search, an ε and a folder: release RUN --epsilon 1 --out private.")
    check_positive(epsilon=config.epsilon)
    run, out = RunFolder.finished(config.run), Path(config.out).expanduser()
    run.require(*ParetoConfig.IRREPLACEABLE)
    searched = _searched_config(run, config)
    _check_declared(searched)
    check_free(out, config.overwrite)
    ledger = Ledger.of(config.dataset, searched.data)
    ledger.check()

    from flowdro.jobs.pareto.trial_store import TrialStore
    from flowdro.jobs.release.from_search import train_and_write

    return train_and_write(searched, TrialStore(run.path), config.epsilon, out, ledger, listener)


def _check_declared(searched: ParetoConfig) -> None:
    """Refuse a search whose preprocessing holds values from the rows, which would be published."""
    source, loader = searched.source, searched.loader
    if source.is_built_in or searched.schema is not None:
        return
    if source.contents.is_table:
        taken, flags = "means, categories and classes", ["--schema"]
    else:
        taken = "classes or its shape"
        declared: dict[str, object] = {"--loader.classes": loader.classes}
        if source.format == "images":
            declared |= {"--loader.image_size": loader.size, "--loader.channels": loader.channels}
        flags = [flag for flag, value in declared.items() if value is None]
    if flags:
        raise InputError(
            f"the search took its {taken} from the private rows, and a release would publish "
            f"them. Search again with {' and '.join(flags)}, or use flowdro tune."
        )


def _searched_config(run: RunFolder, config: ReleaseConfig) -> ParetoConfig:
    """The search's config, once its files are known to be unchanged."""
    is_search = run.record["job"] == "pareto"
    searched = StoredSettings.of(run, ParetoConfig).config(ParetoConfig) if is_search else None
    if searched is None or searched.algorithm != "dpsgd":
        raise InputError(f"{run.path} is no search over DP-SGD, so it has no model to train.")
    searched.check()
    since = f"the search in {run.path}, so its front no longer applies"
    check_files(searched, run.record["identity"], since, "Restore it, or search again.")
    return replace(
        searched,
        data_dir=config.data_dir or searched.data_dir,
        trainer=DeviceConfig(config.accelerator),
    )
