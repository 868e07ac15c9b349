"""Pyro mixture models for answers, counts and measurements, also as they change over time."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Between operations, PyTorch's threads spin for milliseconds. If another program needs a core, each
# of a fit's short operations then waits that long. PyTorch reads this when it is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

# In a checkout, data/, models/ and the rest stand beside this folder. A wheel has them inside it.
if not (Path(__file__).parent / "models").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from mixzoo.analysis.health import FitWarning
    from mixzoo.commands.inspection import inspect
    from mixzoo.data.errors import DataWarning, InputError
    from mixzoo.estimator import Mixture
    from mixzoo.functions import compare, fit_pyro, pyro_pair, relate, select
    from mixzoo.hidden_markov import HiddenMarkov
    from mixzoo.loading import load

__all__ = [
    "DataWarning",
    "FitWarning",
    "HiddenMarkov",
    "InputError",
    "Mixture",
    "compare",
    "fit_pyro",
    "inspect",
    "load",
    "pyro_pair",
    "relate",
    "select",
]

_HOMES = {
    "DataWarning": "data.errors",
    "FitWarning": "analysis.health",
    "HiddenMarkov": "hidden_markov",
    "InputError": "data.errors",
    "Mixture": "estimator",
    "compare": "functions",
    "fit_pyro": "functions",
    "inspect": "commands.inspection",
    "load": "loading",
    "pyro_pair": "functions",
    "relate": "functions",
    "select": "functions",
}
_PACKAGES = ("data", "guides", "models", "report")


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``--help`` doesn't wait for PyTorch."""
    if name in _PACKAGES:
        return import_module(f"mixzoo.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mixzoo' has no attribute {name!r}")
    return getattr(import_module(f"mixzoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__version__"]
