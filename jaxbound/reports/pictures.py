"""What a report keeps to be looked at. Nothing rests on it."""

import dataclasses

import numpy as np

from jaxbound.certificates import plots as preview
from jaxbound.certificates.certificate import Certificate
from jaxbound.certificates.embedding import Side
from jaxbound.images.pixels import channels_last, thumbnails, value_span
from jaxbound.reports.parts import CopyingResult
from jaxbound.reports.rows import Candidate
from jaxbound.runtime.host import chunks
from jaxbound.tables.typed import Subset

_PICTURES, _ROWS_A_PIXEL = 10, 1000
_FEWEST_A_PIXEL = 20  # with fewer images, the map could show one of them


def illustrations(found: Certificate, data: Subset, samples: Subset) -> Certificate:
    """Put a certificate's examples and pictures in terms of the inputs, not of their vectors."""
    ours, theirs = (Side(side.given, side.given, side.origin) for side in (data, samples))
    if (examples := found.examples) is not None:
        lacking = tuple(data.origin[[*examples.lacking]].tolist())
        unlikely = tuple(samples.origin[[*examples.unlikely]].tolist())
        examples = preview.Examples(lacking, unlikely, ours.names(lacking), theirs.names(unlikely))
    found = dataclasses.replace(found, examples=examples)
    if data.unit == samples.unit == "images":
        return dataclasses.replace(found, preview=preview.preview_of(ours, theirs, examples))
    return found


def images_of(
    distance: Certificate, copying: CopyingResult | None, candidate: Candidate
) -> dict[str, list[np.ndarray]] | None:
    images = distance.preview and distance.preview.images
    if not (images and copying and copying.matches and candidate.training):
        return images or None
    matches, originals = copying.matches[:_PICTURES], candidate.training.given
    rows = {
        "copies": (candidate.samples.given, [match.sample for match in matches]),
        "originals": (originals, [match.training_row for match in matches]),
    }
    return images | {role: thumbnails(*own, value_span(*own)) for role, own in rows.items()}


def pixel_gaps(data: Subset, samples: Subset, generator: np.random.Generator) -> np.ndarray | None:
    """Each pixel's W1 between some rows of each side, in its worst channel."""
    if (count := min(len(data), len(samples), _ROWS_A_PIXEL)) < _FEWEST_A_PIXEL:
        return None
    x, y = (np.asarray(side.at_most(count, generator).rows).T for side in (data, samples))
    gaps = [
        abs(np.sort(x[part].astype(float)) - np.sort(y[part])).mean(axis=1)
        for part in chunks(*x.shape)
    ]
    return channels_last(np.concatenate(gaps).reshape(data.given.shape[1:])).max(axis=2)
