"""How far, in Wasserstein-1 distance, is a diffusion model from its data?

Exports are imported on first use, so that the command line starts without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from jaxbound.checks import CertificateWarning as CertificateWarning
    from jaxbound.diffusion.diffusers_schedule import (
        schedule_from_diffusers as schedule_from_diffusers,
    )
    from jaxbound.diffusion.forward import forward_marginal as forward_marginal
    from jaxbound.diffusion.forward import forward_posterior as forward_posterior
    from jaxbound.diffusion.forward import forward_sample as forward_sample
    from jaxbound.diffusion.mlp import MLP as MLP
    from jaxbound.diffusion.model import Model as Model
    from jaxbound.diffusion.sampling import backward_mean as backward_mean
    from jaxbound.diffusion.sampling import sample as sample
    from jaxbound.diffusion.schedule import Schedule as Schedule
    from jaxbound.diffusion.schedule import cosine_schedule as cosine_schedule
    from jaxbound.diffusion.schedule import linear_schedule as linear_schedule
    from jaxbound.diffusion.schedule import schedule_from_betas as schedule_from_betas
    from jaxbound.diffusion.training import train as train
    from jaxbound.domain import Ball as Ball
    from jaxbound.domain import Box as Box
    from jaxbound.io.checkpoint import load as load
    from jaxbound.io.checkpoint import save as save
    from jaxbound.io.data_files import read_data as read_data
    from jaxbound.io.pipelines import load_pipeline as load_pipeline
    from jaxbound.model_certificate import certify as certify
    from jaxbound.model_certificate import compare as compare
    from jaxbound.theorem.bound import Bound as Bound
    from jaxbound.theorem.evaluation import special_case_bound as special_case_bound
    from jaxbound.theorem.evaluation import theorem_3_1 as theorem_3_1
    from jaxbound.theorem.expectations import expected_initial_distance as expected_initial_distance
    from jaxbound.theorem.expectations import expected_noise_distance as expected_noise_distance
    from jaxbound.theorem.gaussian import prior_kl as prior_kl
    from jaxbound.theorem.lipschitz import posterior_lipschitz as posterior_lipschitz
    from jaxbound.theorem.lipschitz import sampled_lipschitz as sampled_lipschitz
    from jaxbound.theorem.lipschitz import spectral_lipschitz as spectral_lipschitz
    from jaxbound.theorem.reconstruction import reconstruction_loss as reconstruction_loss
    from jaxbound.theorem.reconstruction import regenerate as regenerate
    from jaxbound.theorem.terms import diameter_term as diameter_term
    from jaxbound.theorem.terms import initial_gap_term as initial_gap_term
    from jaxbound.theorem.terms import lemma_3_2 as lemma_3_2
    from jaxbound.theorem.terms import lemma_3_5 as lemma_3_5
    from jaxbound.theorem.terms import prior_matching_term as prior_matching_term
    from jaxbound.theorem.terms import reconstruction_term as reconstruction_term
    from jaxbound.theorem.terms import step_noise_term as step_noise_term
    from jaxbound.transport.certificate import Certificate as Certificate
    from jaxbound.transport.comparison import Comparison as Comparison
    from jaxbound.transport.joint import certify_samples as certify_samples
    from jaxbound.transport.projections import ColumnCertificates as ColumnCertificates
    from jaxbound.transport.projections import SlicedCertificate as SlicedCertificate
    from jaxbound.transport.projections import certify_columns as certify_columns
    from jaxbound.transport.projections import certify_sliced as certify_sliced
    from jaxbound.transport.reference import Reference as Reference
    from jaxbound.transport.solver import Solver as Solver

_EXPORTS = {
    "checks": ["CertificateWarning"],
    "diffusion.diffusers_schedule": ["schedule_from_diffusers"],
    "diffusion.forward": ["forward_marginal", "forward_posterior", "forward_sample"],
    "diffusion.mlp": ["MLP"],
    "diffusion.model": ["Model"],
    "diffusion.sampling": ["backward_mean", "sample"],
    "diffusion.schedule": ["Schedule", "cosine_schedule", "linear_schedule", "schedule_from_betas"],
    "diffusion.training": ["train"],
    "domain": ["Ball", "Box"],
    "io.checkpoint": ["load", "save"],
    "io.data_files": ["read_data"],
    "io.pipelines": ["load_pipeline"],
    "model_certificate": ["certify", "compare"],
    "theorem.bound": ["Bound"],
    "theorem.evaluation": ["special_case_bound", "theorem_3_1"],
    "theorem.expectations": ["expected_initial_distance", "expected_noise_distance"],
    "theorem.gaussian": ["prior_kl"],
    "theorem.lipschitz": ["posterior_lipschitz", "sampled_lipschitz", "spectral_lipschitz"],
    "theorem.reconstruction": ["reconstruction_loss", "regenerate"],
    "theorem.terms": [
        "diameter_term",
        "initial_gap_term",
        "lemma_3_2",
        "lemma_3_5",
        "prior_matching_term",
        "reconstruction_term",
        "step_noise_term",
    ],
    "transport.certificate": ["Certificate"],
    "transport.comparison": ["Comparison"],
    "transport.joint": ["certify_samples"],
    "transport.projections": [
        "ColumnCertificates",
        "SlicedCertificate",
        "certify_columns",
        "certify_sliced",
    ],
    "transport.reference": ["Reference"],
    "transport.solver": ["Solver"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _export(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jaxbound' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxbound.{_MODULE_OF[name]}"), name)


if not TYPE_CHECKING:  # a type checker that saw it would accept any misspelt name
    __getattr__ = _export
