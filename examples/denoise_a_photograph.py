"""Add noise to a built-in photograph, remove it, and save the two side by side."""

import numpy as np
from PIL import Image
from skimage.data import coffee
from skimage.metrics import peak_signal_noise_ratio

import striate

clean = coffee()[20:320, 120:520]
noisy = np.uint8(np.clip(np.rint(clean + 30 * np.random.default_rng(0).standard_normal(clean.shape)), 0, 255))
restored = striate.denoise(noisy)

before, after = (peak_signal_noise_ratio(clean, image) for image in (noisy, restored))
print(f"The noise is about {striate.estimate_sigma(noisy):.0f}; PSNR rose from {before:.1f} to {after:.1f} dB")
Image.fromarray(np.hstack([noisy, restored])).save("denoising.png")
