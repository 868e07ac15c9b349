"""The variational family of each model, and the Pyro guide that joins them."""

from mixzoo.guides.family import FamilyGuide
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.guides.posterior import GUIDES

__all__ = ["GUIDES", "FamilyGuide", "MixtureGuide"]
