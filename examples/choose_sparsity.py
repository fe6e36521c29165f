"""Choose the sparsity of a sparse coding model by cross-validation over images."""

from sklearn.model_selection import GridSearchCV

import striate

estimator = striate.SparseCoding(n_bases=50, batch_size=500, n_steps=50, random_state=0)
search = GridSearchCV(
    striate.ImageModel(estimator, patch_size=6),
    {"estimator__sparsity": [0.1, 1, 5]},
    scoring=striate.score_held_out,
    cv=2,
)
search.fit(striate.sample_images())

for settings, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
    print(f"Sparsity {settings['estimator__sparsity']} predicts {score:.1%} of the hidden energy.")
print(f"Best sparsity: {search.best_params_['estimator__sparsity']}")
