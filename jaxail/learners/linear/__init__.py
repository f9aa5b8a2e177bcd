"""OGAP and PGAP (Liu, Zhang, Fu, Yang and Wang, 2021), their features and their measures."""

from jaxail.core.domains import Box, Interval
from jaxail.core.features import Features
from jaxail.core.linear import linear_mdp
from jaxail.core.paths import Paths, PathSimulator
from jaxail.learners.linear.cloning import NearestBC
from jaxail.learners.linear.measures import (
    coverage,
    distance,
    information,
    intrinsic_uncertainty,
    regret,
)
from jaxail.learners.linear.ogap import OGAP
from jaxail.learners.linear.pgap import PGAP

__all__ = [
    "OGAP",
    "PGAP",
    "Box",
    "Features",
    "Interval",
    "NearestBC",
    "PathSimulator",
    "Paths",
    "coverage",
    "distance",
    "information",
    "intrinsic_uncertainty",
    "linear_mdp",
    "regret",
]
