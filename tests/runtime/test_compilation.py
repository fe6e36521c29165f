from support import run_python


def test_cached_kernel_rounds_like_a_newly_compiled_one(tmp_path):
    code = """
import numpy as np, striate
M = np.random.default_rng(0).standard_normal((120, 60))
print(striate.solve_nonnegative_qp(M.T @ M, M[:20], solver="feature-sign").tobytes().hex())"""
    compiled = run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert list(tmp_path.rglob("*run_feature_sign*"))
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == compiled
