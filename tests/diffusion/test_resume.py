import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.diffusion.sampling import Sampler
from jaxbound.runtime.execution import Execution
from jaxbound.runtime.streams import stream
from tests.models import SQUARE, small_mlp


@pytest.fixture(scope="module")
def model():
    return small_mlp()


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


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
    before = contents(tmp_path)
    other_function = model.replace(apply_fn=lambda w, x, t: 2 * model.apply_fn(w, x, t))
    for arguments in (
        (2, model, schedule, 300),
        (1, model.replace(shift=0.1), schedule, 300),
        (1, model, schedule, 301),
        (1, other_function, schedule, 300),
        (1, model, jb.linear_schedule(20, 0.01, 0.4), 300),
    ):
        with pytest.raises(ValueError, match="belongs to a run with another"):
            jb.sample(*arguments, resume=tmp_path)
    assert contents(tmp_path) == before


def test_damaged_parts_and_foreign_folders(model, schedule, tmp_path):
    interrupt(model, schedule, tmp_path / "parts")
    part = next((tmp_path / "parts").glob("part-*"))
    part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        jb.sample(1, model, schedule, 300, resume=tmp_path / "parts")
    with pytest.raises(ValueError, match="holds other files"):
        jb.sample(1, model, schedule, 300, resume=tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        jb.sample(1, model, schedule, 300, resume=part)


@pytest.mark.parametrize(
    "change",
    [np.flipud, lambda rows: rows[:16], lambda rows: rows[:, :1], lambda rows: rows + 1e-3],
    ids=["reordered", "shortened", "narrowed", "moved"],
)
def test_a_part_with_changed_values_is_refused(model, schedule, tmp_path, change):
    interrupt(model, schedule, tmp_path)
    part = min(tmp_path.glob("part-*"))
    np.save(part, change(np.load(part)))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="it is not what this run saved"):
        jb.sample(1, model, schedule, 300, resume=tmp_path)
    assert contents(tmp_path) == before


def test_later_draws_share_the_folder(model, schedule, tmp_path):
    calls, folder, source = [], tmp_path / "parts", stream(1, "sample")
    sampler = Sampler(model, schedule, execution=Execution(32, None, lambda *c: calls.append(c)))
    expected = sampler.draw(source, 128)
    for _ in range(2):
        calls.clear()
        looks = [sampler.draw(source, 64, first=first, resume=folder) for first in (0, 64)]
        np.testing.assert_array_equal(np.concatenate(looks), expected)
    assert any(folder.glob("part-*")) and not calls


def test_a_debugging_callback_is_the_same_run_and_a_changed_constant_is_not(schedule, tmp_path):
    def model(middle, watched):
        def network(_, x, t):
            if watched:
                jax.debug.callback(lambda: None)
            return x * jnp.where(t == 9, middle, 0.9)[:, None]

        return jb.Model(network, None, SQUARE)

    expected = jb.sample(1, model(0.9, True), schedule, 8, resume=tmp_path)
    found = jb.sample(1, model(0.9, False), schedule, 8, resume=tmp_path)
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="belongs to a run with another"):
        jb.sample(1, model(0.8, False), schedule, 8, resume=tmp_path)


def test_a_network_need_not_repeat_its_last_bits(schedule, tmp_path):
    gain = np.float32([0.9])

    def network(_, x, t):
        return jax.pure_callback(lambda x: np.asarray(x) * gain, x, x, vmap_method="expand_dims")

    model = jb.Model(network, None, SQUARE)
    expected = jb.sample(1, model, schedule, 8, resume=tmp_path)
    gain *= 1 + 1e-6
    np.testing.assert_array_equal(jb.sample(1, model, schedule, 8, resume=tmp_path), expected)
    gain *= 1.001
    with pytest.raises(ValueError, match="belongs to a run with another"):
        jb.sample(1, model, schedule, 8, resume=tmp_path)


def test_a_flipped_byte_in_any_file_is_refused_as_damage(model, schedule, tmp_path):
    interrupt(model, schedule, tmp_path)
    files = contents(tmp_path)
    assert len(files) >= 3
    for path, content in files.items():
        for at in (0, 12, len(content) // 2, len(content) - 3):
            path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
            with pytest.raises(ValueError, match="is damaged"):
                jb.sample(1, model, schedule, 300, resume=tmp_path)
        path.write_bytes(content)


def test_a_run_that_kept_no_part_stands_in_nobodys_way(model, schedule, tmp_path):
    interrupt(model, schedule, tmp_path)
    for part in [*tmp_path.glob("part-*")]:
        part.unlink()
    assert len(jb.sample(2, model, schedule, 32, block_size=32, resume=tmp_path)) == 32


def test_a_second_run_is_refused_while_the_first_goes_on(model, schedule, tmp_path):
    refusals = []

    def second_run(*_):
        with pytest.raises(ValueError, match="in use by another run") as caught:
            jb.sample(1, model, schedule, 300, resume=tmp_path)
        refusals.append(caught)

    jb.sample(1, model, schedule, 300, block_size=32, resume=tmp_path, progress=second_run)
    assert refusals
