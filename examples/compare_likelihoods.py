"""Compare three density models on a held-out image, in nats per patch."""

import striate

*training, held_out = striate.sample_images()
patches = striate.sample_patches([held_out], size=5, n=1000, random_state=0)
estimators = {
    "scale-mixture": striate.ScaleMixture(batch_size=2500, n_steps=30, random_state=0),
    "hsbl": striate.HSBL(n_units=8, n_steps=60, random_state=0),
    "hsbl-mixture": striate.HSBLMixture(n_classes=4, n_causes=6, batch_size=1000, n_steps=80, random_state=0),
}
for name, estimator in estimators.items():
    # All 24 dimensions that remain without the mean are kept, so every model describes the same space.
    model = striate.ImageModel(estimator, 5, striate.Whitener(n_components=24)).fit(training)
    kind = "at least" if estimator.likelihood_is_bound else "exactly"
    print(f"{name}: {kind} {model.score_samples(patches).mean():.1f} nats")
