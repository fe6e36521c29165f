"""Delete half of the pixels of a built-in photograph and a line across it, and infer them with HSBL."""

import numpy as np
from PIL import Image
from skimage.data import camera
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import inpaint_biharmonic

import striate

clean = camera()[60:252, 150:342]
mask = np.random.default_rng(0).random(clean.shape) < 0.5
mask[:, 150:153] = False
damaged = clean * mask

restored = striate.load_pretrained("hsbl").reconstruct(damaged, mask)
baseline = np.uint8(np.rint(255 * inpaint_biharmonic(damaged, ~mask)))

hsbl_psnr, baseline_psnr = (peak_signal_noise_ratio(clean, image) for image in (restored, baseline))
print(f"HSBL reaches {hsbl_psnr:.1f} dB, {hsbl_psnr - baseline_psnr:.1f} dB above biharmonic interpolation")
Image.fromarray(np.hstack([clean, damaged, restored])).save("inpainting.png")
