"""Write scikit-learn's copy of the Wisconsin breast cancer data (Wolberg, Street and Mangasarian)
as FOLDER/train.csv and FOLDER/test.csv."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

folder, cancer = Path(sys.argv[1]), load_breast_cancer()
folder.mkdir(parents=True, exist_ok=True)
table = pa.table(
    [*cancer.data.T, cancer.target_names[cancer.target]], names=[*cancer.feature_names, "diagnosis"]
)
for name, rows in zip(
    ("train", "test"), train_test_split(range(len(table)), random_state=0), strict=True
):
    pyarrow.csv.write_csv(table.take(rows), folder / f"{name}.csv")
