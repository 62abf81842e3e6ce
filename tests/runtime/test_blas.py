import threadpoolctl

from jaxbound.runtime import host as blas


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
