"""Image sets, standardisation, the patch sampler with its cache, and whitening."""
