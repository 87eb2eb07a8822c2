"""What the two sides of one workload share, on disk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Files:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs.npz"

    @property
    def exact(self) -> Path:
        return self.folder / "exact.npy"

    @property
    def engine(self) -> Path:
        return self.folder / "model.plumb"

    def error(self, output: np.ndarray) -> float:
        """Return the relative L2 error against the model in float64."""
        exact = np.load(self.exact)
        return float(np.linalg.norm(output.astype(np.float64) - exact) / np.linalg.norm(exact))
