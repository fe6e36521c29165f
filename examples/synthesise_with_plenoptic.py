"""Synthesise a metamer and the most visible distortion for the outer-product model. Requires plenoptic."""

import plenoptic as po
import torch
from matplotlib.figure import Figure
from skimage.data import camera

import striate

image = torch.tensor(camera()[70:198:2, 170:298:2] / 255, dtype=torch.float32)[None, None]


class Standardise(torch.nn.Module):
    """Converts plenoptic's range of [0, 1] to the units of `sample_patches`."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - image.mean()) / image.std()


model = striate.load_pretrained("outer-product")
energy = torch.nn.Sequential(Standardise(), model.to_torch("energy", stride=4)).eval()
code = torch.nn.Sequential(Standardise(), model.to_torch("code", stride=4)).eval()

po.set_seed(0)
metamer = po.Metamer(image, energy, penalty_lambda=1e-3)
metamer.setup(initial_image=0.5 + 0.02 * torch.rand_like(image), optimizer_kwargs={"lr": 0.1})
metamer.synthesize(max_iter=300, stop_criterion=1e-9)
eigendistortion = po.Eigendistortion(image, code)
eigendistortion.synthesize(max_iter=30)

result = metamer.metamer.detach()
energy_error = (energy(result) - energy(image)).norm() / energy(image).norm()
pixel_error = (result - image).norm() / (image - image.mean()).norm()
print(f"The metamer differs by {energy_error:.0%} in its energies and by {pixel_error:.0%} in its pixels")

figure = Figure(figsize=(7.5, 2.8), layout="constrained")
panels = {"Image": image, "Metamer (energy)": result, "Eigendistortion (code)": eigendistortion.eigendistortions[0]}
for axes, (title, panel) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    axes.imshow(po.to_numpy(panel).squeeze(), cmap="gray")
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("metamer.png")
