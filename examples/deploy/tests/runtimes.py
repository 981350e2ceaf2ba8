"""The bundles and runtimes under test, and how each example is started."""

import subprocess
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).resolve().parents[1]
ROOT = EXAMPLES.parents[1]


class Model(NamedTuple):
    encoder: str
    settings: dict
    classes: int = 2

    @property
    def classes_in_words(self):
        return f"{self.classes} and 2" if "label_column" in self.settings else str(self.classes)


TOKENIZERS = {"roberta": "byte-level BPE", "bert": "WordPiece", "xlm-roberta": "Unigram"}
MODELS = {
    "Logistic": Model("roberta", {"long_posts": "max"}),
    "RBF SVM": Model("bert", {"model": "svm", "kernel": "rbf"}),
    "Random forest": Model("xlm-roberta", {"model": "forest"}),
    "XGBoost": Model("roberta", {"model": "xgboost", "long_posts": "mean"}, classes=3),
    "Ordinal, per annotator": Model("bert", {"by": ["annotator"], "scale": "ordinal"}, classes=4),
    "Token table": Model("bert", {"model": "table"}),
    "Two questions": Model(
        "bert",
        {
            "model": "tuned",
            "with_token_table": True,
            "label_column": ["label", "complaint"],
            "per_question": {"label": {"long_posts": "mean"}},
            "long_posts": "max",
        },
        classes=3,
    ),
    "One encoder per perspective": Model("roberta", {"model": "roberta", "epochs": 1, "learning_rate": 1e-3}),
}


def python(environment):
    return ROOT / f".venv-deploy-{environment}/bin/python"


RUNTIMES = {
    "onnxruntime": (python("onnxruntime"), "with_onnxruntime.py"),
    "Node.js": ("node", "with_node.js"),
    "Browser": ("node", "browser/check.js"),
    "OpenVINO": (python("openvino"), "with_openvino.py"),
    "optimum": (python("optimum"), "with_optimum.py"),
}


def call(*command):
    return subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True, timeout=300)
