"""Batch inference with Ray Data: adds a model's outputs, as columns, to a table of its inputs.

python examples/ray_data.py model.plumb inputs/ outputs/ --workers 4
"""

import argparse
from pathlib import Path

import numpy as np
import ray
from ray.data import ActorPoolStrategy, Dataset

import plumb

Batch = dict[str, np.ndarray]


class Predictor:
    def __init__(self, engine_file: ray.ObjectRef) -> None:
        # Ray shows a worker only its own GPUs, and sets OMP_NUM_THREADS to its share of the cores.
        self.engine = plumb.load(ray.get(engine_file), device="auto")

    def __call__(self, batch: Batch) -> Batch:
        # A column of lists comes as an array of arrays.
        inputs = {info.name: np.stack(list(batch[info.name])) for info in self.engine.inputs}
        return batch | self.engine.run(inputs)


def predict(rows: Dataset, path: Path, workers: int, gpus: float = 0, batch: int = 64) -> Dataset:
    """If a worker dies, Ray starts another and gives it the rows that were not finished."""
    return rows.map_batches(
        Predictor,
        # The file travels through Ray's object store, so the nodes need not see its folder.
        fn_constructor_args=[ray.put(path.read_bytes())],
        compute=ActorPoolStrategy(size=workers),
        batch_size=batch,
        num_cpus=1,
        num_gpus=gpus,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("source", help="Parquet files with a column for each input")
    parser.add_argument("destination", help="a folder for Parquet files")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--gpus", type=float, default=0, help="for each worker")
    options = parser.parse_args()
    table = ray.data.read_parquet(options.source)
    predict(table, options.engine, options.workers, options.gpus).write_parquet(options.destination)
