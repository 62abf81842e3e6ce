import numpy as np
import pytest

import jaxbound as jb


def interrupt(model, schedule, folder):
    def progress(label, done, total):
        if done >= 64:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jb.sample(1, model, schedule, 300, block_size=32, resume=folder, progress=progress)


def test_a_resumed_run_does_only_the_rest_and_gives_the_same_samples(model, schedule, tmp_path):
    interrupt(model, schedule, tmp_path)
    totals = set()
    found = jb.sample(
        1, model, schedule, 300, resume=tmp_path, progress=lambda *report: totals.add(report[2])
    )
    assert totals == {300 - 64}
    np.testing.assert_array_equal(found, jb.sample(1, model, schedule, 300, block_size=32))


def test_another_run_cannot_take_over_the_folder(model, schedule, tmp_path):
    interrupt(model, schedule, tmp_path)
    before = sorted(tmp_path.iterdir())
    other_function = model.replace(apply_fn=lambda w, x, t: 2 * model.apply_fn(w, x, t))
    for arguments in (
        (2, model, schedule, 300),
        (1, model.replace(shift=0.1), schedule, 300),
        (1, other_function, schedule, 300),
        (1, model, jb.linear_schedule(20, 0.01, 0.4), 300),
    ):
        with pytest.raises(ValueError, match="belongs to a run with another"):
            jb.sample(*arguments, resume=tmp_path)
    assert sorted(tmp_path.iterdir()) == before


def test_damaged_parts_and_foreign_folders(model, schedule, tmp_path):
    interrupt(model, schedule, tmp_path / "parts")
    part = next((tmp_path / "parts").glob("part-*"))
    part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        jb.sample(1, model, schedule, 300, resume=tmp_path / "parts")
    with pytest.raises(ValueError, match="holds other files"):
        jb.sample(1, model, schedule, 300, resume=tmp_path)
