"""From a saved model or a run's folder to its estimator."""

import os
from collections.abc import Iterable
from pathlib import Path

from mixzoo import saved
from mixzoo.estimator import Mixture
from mixzoo.hidden_markov import estimator_with
from mixzoo.inference.execution.runtime import choose_device
from mixzoo.inference.settings import METHODS, Method
from mixzoo.models.catalogue import with_own
from mixzoo.models.families.base import Family
from mixzoo.own_families import by_class


def load(
    path: str | os.PathLike[str],
    method: Method | None = None,
    families: Iterable[type[Family]] = (),
    device: str | None = None,
) -> Mixture:
    """Open a saved model, or the selected model of a run's folder.

    ``families`` are those of your own that it uses, for the file holds no code. Without a
    ``device``, it scores rows where it was fitted, if that device is here.
    """
    file, catalogue = Path(path), with_own(families)
    if file.is_dir():
        models = [file / f"{name}{saved.SUFFIX}" for name in ([method] if method else METHODS)]
        file = next((model for model in models if model.is_file()), models[0])
    fit, settings = saved.read_model(file, catalogue)
    settings["family"] = by_class(settings["family"], catalogue)
    if device is not None:
        settings["device"] = str(device)
        choose_device(settings["device"])  # which refuses one that isn't here
    model = estimator_with(settings)
    model.result_ = fit
    return model
