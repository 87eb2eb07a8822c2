import copy
import io

import pytest
import torch
from torch import nn

import plumb
import plumb.torch


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def error(got, exact):
    return float((got.double() - exact).abs().max() / exact.abs().max())


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(3, 2), nn.Dropout(0.5)

    def forward(self, batch, gain, *, shift):
        hidden = self.dropout(self.linear(batch["x"])) * gain
        return {"sum": hidden + batch["extra"][0] + shift, "parts": (hidden.argmax(1), None)}


def nested_arguments(rows, device):
    x, extra, shift = (torch.randn(rows, n, device=device) for n in (3, 2, 2))
    return ({"x": x, "extra": [extra]}, 2.0), {"shift": shift}


@pytest.fixture(scope="module")
def nested(device):
    module = Nested().to(device)
    rows = {0: torch.export.Dim("rows", max=16)}
    shapes = {"batch": {"x": rows, "extra": [rows]}, "gain": None, "shift": rows}
    converted = plumb.torch.convert(module, *nested_arguments(4, device), dynamic_shapes=shapes)
    assert module.training and module.dropout.training
    return module.eval(), converted


@pytest.mark.parametrize("rows", [1, 4, 16])
def test_it_is_called_as_the_module_is(nested, device, rows):
    module, converted = nested
    args, kwargs = nested_arguments(rows, device)
    torch.testing.assert_close(converted(*args, **kwargs), module(*args, **kwargs))
    reordered = dict(reversed(args[0].items()))
    torch.testing.assert_close(
        converted(gain=2.0, batch=reordered, **kwargs), module(*args, **kwargs)
    )


def test_a_call_that_the_engine_was_not_built_for_is_refused(nested, device):
    converted = nested[1]
    (batch, _), kwargs = nested_arguments(4, device)
    with pytest.raises(plumb.InputError, match="fixed at 2.0"):
        converted(batch, 3.0, **kwargs)
    with pytest.raises(plumb.InputError, match="batch, gain, shift"):
        converted(batch, 2.0)
    with pytest.raises(plumb.InputError, match="not nested as"):
        converted(batch["x"], 2.0, **kwargs)
    args, kwargs = nested_arguments(17, device)
    with pytest.raises(plumb.InputError, match="17"):
        converted(*args, **kwargs)


def test_it_is_saved_as_any_module_is(nested, device):
    def round_trip(value, weights_only):
        file = io.BytesIO()
        torch.save(value, file)
        return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)

    module, converted = nested
    parent = nn.ModuleDict({"inner": plumb.torch.EngineModule()})
    parent.load_state_dict(round_trip(nn.ModuleDict({"inner": converted}).state_dict(), True))
    args, kwargs = nested_arguments(3, device)
    for again in (parent["inner"], round_trip(converted, False), copy.deepcopy(converted)):
        torch.testing.assert_close(again(*args, **kwargs), module(*args, **kwargs))
    with pytest.raises(RuntimeError, match="Missing key.*engine"):
        plumb.torch.EngineModule().load_state_dict(module.state_dict())


def test_instance_norm_in_fp16_is_as_exact_as_rounding_allows(device):
    module = nn.Sequential(nn.Conv2d(32, 32, 3), nn.InstanceNorm2d(32)).to(device)
    x = torch.rand(1, 32, 256, 256, device=device)
    converted = plumb.torch.convert(module, [x], precision="fp16")
    with torch.no_grad():
        assert 1e-5 < error(converted(x), module.double()(x.double())) <= 1.2e-3


def test_a_graph_that_is_not_the_module_is_caught():
    class TwoFaced(nn.Module):
        def forward(self, x):
            return x * (1.01 if torch.compiler.is_exporting() else 1.0)

    with pytest.raises(plumb.AccuracyError, match="not the module.*by 0.01"):
        plumb.torch.convert(TwoFaced(), torch.randn(8), precision="fp16")


def test_a_side_effect_is_refused_and_the_example_is_unharmed():
    x = -torch.ones(3)
    with pytest.raises(plumb.UsageError, match="in place"):
        plumb.torch.convert(nn.ReLU(inplace=True), x)
    assert x.tolist() == [-1, -1, -1]


def test_a_tolerance_is_met():
    module = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 4))
    x = torch.randn(8, 16)
    converted = plumb.torch.convert(module, x, precision="fp16", tolerance=1e-5)
    with torch.no_grad():
        assert error(converted(x), module.double()(x.double())) <= 1e-5


def test_torch_compile_serves_new_shapes_and_follows_changed_weights(device):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3)

        def forward(self, x):
            return self.norm(self.conv(x)).relu().reshape(x.shape[0], -1) / x.shape[0]

    builds = []

    class Counting(plumb.Monitor):
        def progress(self, stage, done, total):
            builds.append(stage)

    module = Net().to(device).eval()
    compiled = torch.compile(module, backend="plumb", options={"monitor": Counting()})

    def builds_for(batch):
        builds.clear()
        x = torch.randn(batch, 2, 4, 4, device=device)
        with torch.no_grad():
            exact = copy.deepcopy(module).double()(x.double())
            assert error(compiled(x), exact) < 1e-5
        return bool(builds)

    # The second batch size makes Dynamo trace again, with a symbolic one.
    assert [builds_for(batch) for batch in (2, 2, 3, 5)] == [True, False, True, False]
    module.norm.running_mean += 1
    assert builds_for(5)
