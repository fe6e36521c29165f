"""The thread pool, BLAS limits, devices, array-API helpers and numba compilation."""
