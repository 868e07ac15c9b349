"""The guide of each part of a model, and the Pyro guide that joins them."""

from mixzoo.guides.base import ConjugateGuide, Guide
from mixzoo.guides.mean_field import CLOSED_FORM_GUIDES
from mixzoo.guides.mixture import MixtureGuide

__all__ = ["CLOSED_FORM_GUIDES", "ConjugateGuide", "Guide", "MixtureGuide"]
