"""What a report keeps to be looked at. Nothing rests on it."""

from typing import Any

import numpy as np

from jaxbound.assess import preview
from jaxbound.assess.certify.certificate import Certificate
from jaxbound.assess.report.inputs import Subset
from jaxbound.assess.report.parts import CopyingResult
from jaxbound.assess.report.rows import Candidate
from jaxbound.data.thumbnails import channels_last, holds_images, thumbnails, value_span
from jaxbound.runtime.chunks import chunks

_PICTURES, _ROWS_A_PIXEL = 10, 1000


def illustrations(
    examples: preview.Examples | None, data: Subset, samples: Subset
) -> dict[str, Any]:
    """The certificate's examples and pictures, in terms of the inputs and not of their vectors."""
    ours, theirs = (preview.Side(side.given, side.given, side.origin) for side in (data, samples))
    if examples is not None:
        lacking = tuple(data.origin[[*examples.lacking]].tolist())
        unlikely = tuple(samples.origin[[*examples.unlikely]].tolist())
        examples = preview.Examples(lacking, unlikely, ours.names(lacking), theirs.names(unlikely))
    if all(isinstance(s.rows, np.ndarray) and holds_images(s.given) for s in (data, samples)):
        return {"examples": examples, "preview": preview.preview_of(ours, theirs, examples)}
    return {"examples": examples}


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


def pixel_gaps(data: Subset, samples: Subset, generator: np.random.Generator) -> np.ndarray:
    """Each pixel's W1 between some rows of each side, in its worst channel."""
    count = min(len(data), len(samples), _ROWS_A_PIXEL)
    x, y = (np.asarray(side.at_most(count, generator).rows).T for side in (data, samples))
    gaps = [
        abs(np.sort(x[part].astype(float)) - np.sort(y[part])).mean(axis=1)
        for part in chunks(*x.shape)
    ]
    return channels_last(np.concatenate(gaps).reshape(data.given.shape[1:])).max(axis=2)
