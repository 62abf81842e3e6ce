import threadpoolctl

import jaxbound as jb
from jaxbound.runtime import host as blas
from tests.models import uniform


def test_the_callers_setting_returns_when_the_last_user_leaves():
    controller = blas._controller().select(user_api="blas")

    def threads():
        return {library["num_threads"] for library in controller.info()}

    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = threads(), blas.serial_blas(), blas.serial_blas()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)  # out of order, as threads may
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_a_reports_trees_run_on_one_thread(monkeypatch):
    from sklearn.ensemble import HistGradientBoostingClassifier as Trees

    seen = set()

    def watched(method):
        def call(*arguments):
            seen.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
            return method(*arguments)

        return call

    for name in ("fit", "predict"):
        monkeypatch.setattr(Trees, name, watched(getattr(Trees, name)))
    blas._controller.cache_clear()  # other tests may have loaded more libraries since
    with threadpoolctl.threadpool_limits(2):
        jb.report(uniform(0, 100), uniform(1, 100))
    assert seen == {1}
