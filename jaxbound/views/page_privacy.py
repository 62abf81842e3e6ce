"""What a page may show of real rows. It gets mailed, so that is nothing unless it is asked for."""

import dataclasses

import numpy as np

from jaxbound.assess.report.result import Report, Reports


def as_shown(result: Report | Reports, show_rows: bool) -> Report | Reports:
    """Return the result with all that its page shows, and nothing that the page must withhold."""
    shown = _revealed if show_rows else _withheld
    if isinstance(result, Reports):
        return dataclasses.replace(result, reports=tuple(map(shown, result.reports)))
    return shown(result)


def _revealed(report: Report) -> Report:
    checks = (dataclasses.replace(c, examples=c.revealed_examples) for c in report.row_checks)
    return dataclasses.replace(report, row_checks=tuple(checks))


def _withheld(report: Report) -> Report:
    if (copying := report.copying) is not None:  # a file's name may identify a person
        matches = (
            dataclasses.replace(match, sample_name=None, training_name=None)
            for match in copying.matches
        )
        copying = dataclasses.replace(copying, matches=tuple(matches))
    return dataclasses.replace(report, copying=copying, images=report.images and _fresh(report))


def _fresh(report: Report) -> dict[str, list[np.ndarray]]:
    """Keep only the samples that were searched for among the real images, and not found."""
    images = report.images or {}
    return {
        role: [image for image, repeat in zip(images[role], repeats, strict=True) if not repeat]
        for role, repeats in report.private_images.items()
        if role in images
    }
