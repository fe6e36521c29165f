"""python -m benchmarks.device DEVICE: run the device tests, then time the default fit and the denoiser."""

import os
import subprocess
import sys

import numpy as np

import striate
from benchmarks.common import print_comparison, time_call


def main(device: str) -> None:
    test_command = [sys.executable, "-m", "pytest", "-q", "tests/models/test_devices.py"]
    subprocess.run(test_command, env=os.environ | {"STRIATE_TEST_DEVICE": device}, check=True)
    images = list(striate.sample_images())
    noisy = np.random.default_rng(0).random((2000, 2000))
    striate.ImageModel.preset().set_params(estimator__device=device, estimator__n_steps=5).fit(images)
    jobs = {
        "the default fit": lambda target: striate.ImageModel.preset().set_params(estimator__device=target).fit(images),
        "denoising 4 megapixels": lambda target: striate.denoise(noisy, 0.1, device=target),
    }
    for name, job in jobs.items():
        device_seconds, numpy_seconds = (
            time_call(lambda job=job, target=target: job(target), 1, warm=False)[0] for target in (device, None)
        )
        print_comparison(f"{name} on {device}", device_seconds, "NumPy", numpy_seconds)


if __name__ == "__main__":
    main(sys.argv[1])
