"""A Ray Serve deployment that runs its requests in batches.

    serve run --app-dir examples ray_serve:application path=model.plumb replicas=2

A request is a JSON object with one row of each input, and the response has one of each output.
"""

import asyncio
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import plumb

Row = dict[str, np.ndarray]


def to_array(value: Any, dtype: np.dtype) -> np.ndarray:
    """JSON writes the float 1.0 as 1, but 0.5 or "1" is no integer."""
    if np.asarray(value).dtype.kind not in ("if" if dtype.kind == "f" else "bi"):
        raise TypeError(f"expected {dtype}")
    return np.array(value, dtype)


def run_rows(engine: plumb.Engine, rows: list[Row]) -> list[Row | plumb.InputError]:
    """Run rows of one shape together. If that fails, find the bad ones, so they fail alone."""
    try:
        outputs = engine.run({name: np.stack([row[name] for row in rows]) for name in rows[0]})
    except plumb.InputError as error:
        if len(rows) == 1:
            return [error]
        return run_rows(engine, rows[: len(rows) // 2]) + run_rows(engine, rows[len(rows) // 2 :])
    return [{name: batch[k] for name, batch in outputs.items()} for k in range(len(rows))]


class Predictor:
    def __init__(self, path: str) -> None:
        # Ray shows a replica only its own GPUs, and sets OMP_NUM_THREADS to its share of the cores.
        self.engine = plumb.load(path, device="auto")
        self.dtypes = {name: array.dtype for name, array in self.engine.sample_inputs().items()}

    @serve.batch(max_batch_size=32, batch_wait_timeout_s=0.005)
    async def predict(self, rows: list[Row]) -> list[Row | plumb.InputError]:
        by_shape = defaultdict(list)
        for k, row in enumerate(rows):
            by_shape[tuple(array.shape for array in row.values())].append(k)
        results: dict[int, Row | plumb.InputError] = {}
        for group in by_shape.values():
            # On a thread, so that the next batch gathers meanwhile.
            answers = await asyncio.to_thread(run_rows, self.engine, [rows[k] for k in group])
            results.update(zip(group, answers, strict=True))
        return [results[k] for k in range(len(rows))]

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            body = await request.json()
            row = {name: to_array(body[name], dtype) for name, dtype in self.dtypes.items()}
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            return JSONResponse({"error": f"not a row of each input: {error!r}"}, 400)
        result = await self.predict(row)
        if isinstance(result, plumb.InputError):
            return JSONResponse({"error": str(result)}, 400)
        return JSONResponse({name: array.tolist() for name, array in result.items()})


def application(arguments: dict[str, Any]) -> serve.Application:
    """Every node must see the file, since Serve may start a replica anywhere at any time."""
    return serve.deployment(
        Predictor,
        max_ongoing_requests=64,
        num_replicas=int(arguments.get("replicas", 1)),
        ray_actor_options={"num_gpus": float(arguments.get("gpus", 0))},
    ).bind(str(Path(arguments["path"]).resolve()))
