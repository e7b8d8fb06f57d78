"""AutoGluon MultiModal on a split, in an environment of its own: `python autogluon_baseline.py SPLITS.csv OUT [JSON]`.

JSON has further arguments of `fit`. It writes the test images' probabilities to `OUT/test.csv`.
"""

import json
import sys

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

if __name__ == "__main__":
    splits, out, *arguments = sys.argv[1:]
    table = pd.read_csv(splits, dtype=str)
    train, val, test = (table.loc[table.split == name, ["image", "label"]] for name in ("train", "val", "test"))
    predictor = MultiModalPredictor(label="label", path=out, presets="medium_quality", enable_progress_bar=False)
    predictor.fit(train, tuning_data=val, **json.loads("".join(arguments) or "{}"))
    predictor.predict_proba(test[["image"]]).to_csv(f"{out}/test.csv", index=False)
