"""An engine in the guise of the module that it came from."""

import json
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.utils import _pytree as pytree

from plumb.engine import Engine, load
from plumb.errors import InputError, UsageError

Leaf = tuple[str, Any]
"""("tensor", its name in the engine), ("number", likewise), or ("constant", its value)."""


@dataclass(frozen=True)
class Signature:
    """How a module's nested arguments and results map to an engine's inputs and outputs."""

    parameters: list[str]
    arguments: Any
    """The pytree spec of the list of the parameters' values."""
    inputs: list[Leaf]
    results: Any
    outputs: list[Leaf]

    def to_inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        values = list(args)
        if kwargs or len(args) != len(self.parameters):
            rest = self.parameters[len(args) :]
            if len(args) > len(self.parameters) or set(kwargs) != set(rest):
                raise InputError(
                    f"the module was converted for the arguments {', '.join(self.parameters)}, "
                    f"but got {len(args)} by position and {sorted(kwargs)} by name"
                )
            values += [kwargs[name] for name in rest]
        try:
            leaves = self.arguments.flatten_up_to(values)
        except ValueError as error:
            raise InputError(f"the arguments are not nested as the example's: {error}") from None
        inputs = {}
        for (kind, what), leaf in zip(self.inputs, leaves, strict=True):
            if kind != "constant":
                inputs[what] = leaf
            elif isinstance(leaf, torch.Tensor) or leaf != what:
                raise InputError(f"an argument is {leaf!r}, but was fixed at {what!r} by convert")
        return inputs

    def to_results(self, outputs: dict[str, Any]) -> Any:
        def result(kind: str, what: Any) -> Any:
            if kind == "constant":
                return what
            return outputs[what].item() if kind == "number" else outputs[what]

        return self.results.unflatten([result(*leaf) for leaf in self.outputs])

    def to_json(self) -> str:
        try:
            specs = {
                key: pytree.treespec_dumps(vars(self)[key]) for key in ("arguments", "results")
            }
        except NotImplementedError as error:
            raise UsageError(
                f"a state_dict cannot name a container that the module takes or returns ({error}); "
                "save the whole module with torch.save instead"
            ) from None
        return json.dumps(vars(self) | specs)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        specs = {key: pytree.treespec_loads(fields[key]) for key in ("arguments", "results")}
        return cls(**fields | specs)


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


class EngineModule(torch.nn.Module):
    """What `convert` returns. For inference only: its results have no gradients.

    Its state_dict is two byte tensors, which `EngineModule().load_state_dict` takes.
    """

    def __init__(self, engine: Engine | None = None, signature: Signature | None = None) -> None:
        super().__init__()
        self._parts = (engine, signature) if engine and signature else None
        self.eval()

    def _loaded(self) -> tuple[Engine, Signature]:
        if self._parts is None:
            raise UsageError("the module is empty; call load_state_dict first")
        return self._parts

    @property
    def engine(self) -> Engine:
        """For plumb.check, explain and bench."""
        return self._loaded()[0]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        engine, signature = self._loaded()
        return signature.to_results(engine.run(signature.to_inputs(args, kwargs)))

    def extra_repr(self) -> str:
        return repr(self.engine) if self._parts else "empty"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._parts:
            engine, signature = self._parts
            destination[prefix + "engine"] = _as_tensor(engine.serialize())
            destination[prefix + "signature"] = _as_tensor(signature.to_json().encode())

    def _load_from_state_dict(
        self,
        state: Any,
        prefix: str,
        metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        errors: list[str],
    ) -> None:
        keys = [prefix + "engine", prefix + "signature"]
        unexpected_keys += [key for key in state if key.startswith(prefix) and key not in keys]
        if missing := [key for key in keys if key not in state]:
            missing_keys += missing
            return
        engine, signature = (state[key].cpu().numpy().tobytes() for key in keys)
        self._parts = load(engine), Signature.from_json(signature)
