import numba.core.caching

from scdecneo._parallel.threads import kernel


def test_kernels_run_without_a_writable_cache_directory(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda value: value + 1)(1) == 2
