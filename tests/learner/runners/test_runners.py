"""Each runner against autograd. Without a GPU, Triton's interpreter runs the kernels in float32."""

import importlib
import math
import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import DQN
from raydqn.envs.shown import as_stored, joined
from raydqn.kernels.compiler import kernel, product
from raydqn.kernels.intrinsics import add_product
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Categories, Flags, Mixed, Spaces, Values
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.convolution import ConvNet
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.networks.parts import PartsNet
from raydqn.learner.networks.views import ViewNet
from raydqn.learner.runners import layerwise, onednn, sparse, tracing
from raydqn.learner.runners.modules import Autograd, Compiled
from raydqn.learner.runners.tiled.runner import Tiled
from raydqn.learner.runners.views import or_each_view
from raydqn.learner.weights import Weights

pytest.importorskip("triton")
from raydqn.learner.runners.generated.launch import Card
from raydqn.learner.runners.generated.runner import Generated

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
ACTIVATIONS = ("relu", "leaky_relu", "mish", "swish", "tanh")


@pytest.fixture(autouse=True)
def quicker_interpreter(monkeypatch):
    """It would do all integer arithmetic twice, for assertions that only its debug mode makes."""
    builder = importlib.import_module("triton.runtime.interpreter").interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


def random_case(seed):
    """Rows, an observation and a network. The widths lie on both sides of every threshold."""
    draw = random.Random(seed)
    size = draw.choice((1, 4, 16, 33, 64, 65, 130, 300))
    observation = (
        Values(size, low=0, high=range(8, 8 + size), dtype=draw.choice(("float32", "uint8"))),
        Flags(size),
        Categories([draw.randint(1, 9) for _ in range(1 + size // 5)]),
    )[seed % 3]
    widths = draw.choice(((7, 32, 50, 64), (20, 64, 100, 128), (24, 128, 200, 256, 257, 400, 520)))
    hidden = tuple(draw.choices(widths, k=draw.choice((0, 1, 2, 2, 3, 3, 4))))
    activations = tuple(draw.choices(ACTIVATIONS, k=max(len(hidden), 1)))
    norm = draw.choice(("none", "none", "layer", "rms"))
    config = NetworkConfig(hidden, activations, draw.random() < 0.5, norm)
    torch.manual_seed(seed)
    network = MLP(config, observation.features, draw.choice((1, 2, 15, 16, 70, 300)))
    if seed % 6 == 0:  # `compare` moves them with the weights
        network.register_buffer("observation_scales", Encoder(observation).scales)
    return draw.choice((1, 77, 130)), observation, network


class Board(nn.Module):
    """Rearranges its features and its convolution's units, and shares a layer."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 5, (3, 2), padding=(2, 0), dilation=(2, 1), bias=False)
        self.first, self.twice = nn.Linear(5 * 6 * 3, 24), nn.Linear(24, 24)
        self.norm, self.alias = nn.LayerNorm(24, bias=False), self.twice
        self.head = nn.Linear(12, 3, bias=False)

    def forward(self, x):
        image = (x / 2 - 0.25).view(len(x), 6, 4, 2).permute(0, 3, 1, 2)
        x = self.convolution(image).relu_().permute(0, 2, 3, 1).flatten(1)
        x = self.twice(nn.functional.gelu(self.first(x)))
        return self.head(nn.functional.elu(self.norm(self.twice(x.tanh())))[:, ::2])


class OwnHead(nn.Module):
    """A dueling head as users write it, with one last layer or two."""

    def __init__(self, heads):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(9, 70), nn.ReLU(inplace=True))
        self.heads = nn.ModuleList(nn.Linear(70, units) for units in heads)

    def forward(self, x):
        x = self.trunk(x)
        joined = torch.cat([head(x).mul_(0.5) for head in reversed(self.heads)], 1)
        value, advantages = joined[:, :1], joined[:, 1:].view(len(x), -1).tanh()
        return value + advantages - advantages.mean(1, keepdim=True)


BLOCKS = {
    "skip after an activation": lambda b, x: x + b.same(x).tanh(),
    "skip before an activation": lambda b, x: b.down(b.up(x).relu()).add_(x).relu(),
    "norm first": lambda b, x: x + b.down(functional.gelu(b.up(b.norm(x)))),
    "norm last": lambda b, x: b.norm(b.down(b.up(x).relu()) + x),
    "skip after a norm": lambda b, x: functional.silu(x + b.norm(b.same(x))),
    "activation first": lambda b, x: x + b.same(functional.elu(b.norm(x))).relu(),
    "one skip in another": lambda b, x: x + b.down((y := b.up(x)) + b.inner(y.relu())),
    "norm after an activation": lambda b, x: b.norm(b.same(x).relu()).tanh(),
}


class Residual(nn.Module):
    def __init__(self, form, width):
        super().__init__()
        self.form, self.first, self.head = form, nn.Linear(9, width), nn.Linear(width, 3)
        self.blocks = nn.ModuleList(self.block(width, 2 * width + 8) for _ in range(2))

    @staticmethod
    def block(width, inner):
        sizes = {"same": (width, width), "up": (width, inner), "down": (inner, width)}
        layers = {name: nn.Linear(*size) for name, size in sizes.items()}
        return nn.ModuleDict(
            layers | {"inner": nn.Linear(inner, inner), "norm": nn.LayerNorm(width)}
        )

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = self.form(block, x)
        return self.head(x)


class ResidualBoard(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.head = nn.Linear(4 * 12, 3)

    def forward(self, x):
        x = self.first(x.view(-1, 2, 4, 3)).relu()
        return self.head((x + self.second(x)).relu().permute(0, 2, 3, 1).flatten(1))


def image_case(seed):
    torch.manual_seed(seed)
    image = Values((9, 7, 3), low=0, high=9, dtype="uint8")
    small = NetworkConfig((40,), dueling=True)
    return (70, Flags(48), Board()) if seed else (70, image, ConvNet(image, 4, small))


def observations(space, rows, device):
    """With a stride and an odd start, as inside records."""
    if isinstance(space, Mixed):
        parts = {p.name: torch.randint(2, (rows, *p.space.shape)).numpy() for p in space.pieces}
        values = torch.from_numpy(as_stored(joined(parts, space), space))
    elif isinstance(space, Categories):
        values = torch.rand(rows, space.size) * torch.tensor(space.counts)
    else:
        values = torch.rand(rows, space.size) * (256 if isinstance(space, Flags) else 9)
    block = torch.zeros((rows, space.size + 3), dtype=getattr(torch, space.dtype), device=device)
    return block[:, 1:-2].copy_(values)


def relative_error(got, wanted):
    return ((got - wanted).norm() / wanted.norm().clamp(min=1e-6)).item()


def compare(build, rows, space, network, device, precision="bf16", ahead=False):
    weights = Weights({"net": network}, NetworkConfig(precision=precision, fused=False), device)
    job = weights.runner("net", space).job
    runner, plain = build(job), Autograd(replace(job, dtype=torch.float32))
    moved = weights.values[:, : len(weights.gradient)]
    moved += 0.03 * torch.randn_like(moved)  # also moves gains away from 1
    weights.changed()
    stored = observations(space, rows, device)
    upstream = torch.randn_like(plain(stored)) + 0.5
    if ahead:
        features = stored.new_zeros((rows, space.features // 16 * 16 + 32), dtype=torch.bfloat16)
        plain.encoder.encode_ahead(stored, features)
        assert relative_error(plain(features), plain(stored)) < 0.02
        stored = features[:, :-16]

    results = []
    for each in (runner, plain):
        weights.gradient.zero_()
        outputs, backward = each.differentiate(stored)
        each(stored.flip(0))  # must not disturb what the backward pass needs
        backward(upstream)
        gradients = weights.named(weights.gradient.clone())
        results.append({"learning": outputs, "acting": each(stored), **gradients})
    for name, wanted in results[1].items():
        # In bf16, a unit near zero can land on the other side of a ReLU.
        rounding = 0.03 if name in ("learning", "acting") else 0.12
        assert relative_error(results[0][name], wanted) < (rounding if weights.bf16 else 2e-4), name


def values_case(seed):
    _, space, network = random_case(3 * seed)
    return Values(space.size, space.low, space.high), network


def compare_input_gradients(build, rows, space, network, device):
    weights = Weights({"net": network}, NetworkConfig(fused=False), device)
    runner = build(weights.runner("net", space).job)
    stored = observations(space, rows, device)
    outputs, backward = runner.differentiate(stored, by_inputs=True)
    upstream = torch.randn_like(outputs) + 0.5
    got = backward(upstream)
    assert not weights.gradient.any()

    inputs = stored.clone().requires_grad_()
    wanted = network(2 * inputs / torch.tensor(space.high, device=device) - 1)
    assert relative_error(outputs, wanted) < (0.03 if weights.bf16 else 2e-4)
    by_inputs = torch.autograd.grad(wanted, inputs, upstream)[0]
    # Even in float32, rounding can put one unit of one row on the other side of a ReLU.
    others = (got - by_inputs).norm(dim=1).argsort()[:-1]
    assert relative_error(got[others], by_inputs[others]) < (0.15 if weights.bf16 else 2e-4)


def generated(device, seed):
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        shared = properties.shared_memory_per_block_optin
        card = Card(properties.multi_processor_count, shared if seed % 2 else min(shared, 101376))
    elif torch.cuda.is_available():
        pytest.skip("Triton is not interpreting")
    else:  # to the first, a hundred rows are many
        card = Card(1, 232448) if seed % 2 else Card(64, 101376)
    return lambda job: Generated(job, card)


@pytest.mark.parametrize("seed", range(24))
def test_generated_kernels_match_autograd(device, seed):
    if device == CPU and seed >= 12:
        pytest.skip("the interpreter is slow, and takes only half of the cases")
    rows, space, network = random_case(seed)
    rows = (1500, 9001, 40_003, 700)[seed % 4] if device.type == "cuda" else rows
    compare(generated(device, seed), rows, space, network, device)


@pytest.mark.parametrize("seed", range(16))
def test_input_gradients_match_autograd_and_leave_the_weights_alone(monkeypatch, device, seed):
    monkeypatch.setitem(layerwise._TILE_NUMBERS, device.type, 1)
    own = [Tiled] if device == CPU else [Compiled] * (seed == 0)
    for build in (layerwise.Layerwise, Autograd, *own):
        compare_input_gradients(build, 600, *values_case(seed), device)
    if device == GPU or seed < 6:
        rows = (1500, 9001, 40_003, 700)[seed % 4] if device == GPU else 70
        compare_input_gradients(generated(device, seed), rows, *values_case(seed), device)


@pytest.mark.parametrize(
    ("inputs", "hidden", "normalization", "activation"),
    [
        (4, (256, 200), "none", "relu"),
        (22, (128, 100), "layer", "swish"),
        (64, (40, 64, 70), "none", "tanh"),
        (5, (256,), "none", "mish"),
    ],
)
def test_one_output_and_its_slopes_take_one_launch(
    device, inputs, hidden, normalization, activation
):
    config = NetworkConfig(hidden=hidden, normalization=normalization, activation=(activation,))
    space, rows = Values(inputs, low=0, high=3), 20_003 if device == GPU else 70

    def build(job):
        runner = generated(device, 1)(job)
        plan = runner.plan(observations(space, rows, device), "inputs")
        assert (len(plan.forward), len(plan.backward)) == (1, 0)
        return runner

    compare_input_gradients(build, rows, space, MLP(config, inputs, 1), device)


@pytest.mark.parametrize("seed", range(2))
def test_generated_convolutions_match_autograd(device, seed):
    rows, space, network = image_case(seed)
    compare(generated(device, seed), rows * (100 if device == GPU else 1), space, network, device)


class Strided(nn.Module):
    def __init__(self, shape, order, *layers):
        super().__init__()
        self.shape, self.order = shape, order
        self.layers = nn.Sequential(*layers, nn.Flatten())
        features = self(torch.zeros(1, math.prod(shape))).shape[1]
        self.layers.extend([nn.Linear(features, 40), nn.ReLU(), nn.Linear(40, 3)])

    def forward(self, x):
        return self.layers((x / 2 + 0.75).view(-1, *self.shape).permute(0, *self.order))


def strided_case(name):
    if name == "bytes":
        layers = (nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 16, 2, 2), nn.ReLU())
        return Values((12, 12, 4), 0, 9, "uint8"), Strided((12, 12, 4), (3, 1, 2), *layers)
    if name == "planes":
        layers = (
            nn.Conv2d(3, 5, (3, 2), (2, 1), 1),
            nn.GELU(),
            nn.Conv2d(5, 70, 3, (1, 3), (0, 2)),
        )
        return Values((3, 5, 4), 0, 9), Strided((3, 5, 4), (1, 2, 3), *layers, nn.SiLU())
    layers = (nn.Conv2d(8, 9, 3, 2, 1, bias=False), nn.Tanh())
    space = Flags(96) if name == "flags" else Values(96, 0, range(5, 101))
    return space, Strided((4, 3, 8), (3, 1, 2), *layers)


@pytest.mark.parametrize("name", ["bytes", "planes", "flags", "ranges"])
def test_convolutions_on_large_images_match_autograd(device, name, monkeypatch):
    monkeypatch.setattr(tracing, "_MOST_SPREAD", 0)
    torch.manual_seed(0)
    compare(generated(device, 1), 3001 if device == GPU else 5, *strided_case(name), device)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 4), (70, 50, 3)])
def test_the_default_network_for_a_screen_matches_autograd(shape):
    torch.manual_seed(0)
    space = Values(shape, 0, 9, "uint8")
    compare(generated(GPU, 1), 300, space, ConvNet(space, 6, NetworkConfig(dueling=True)), GPU)


@pytest.mark.parametrize("block", BLOCKS)
def test_residual_blocks_match_autograd(device, block):
    seed, space = list(BLOCKS).index(block), Values(9, low=0, high=9)
    torch.manual_seed(seed)
    width, rows = (40, 70)[seed % 2], 30
    if device == GPU:
        width, rows = ((128, 1500), (300, 40_003), (256, 9001))[seed % 3]
    for build in (layerwise.Layerwise, generated(device, seed), *[Tiled] * (device == CPU)):
        compare(build, rows, space, Residual(BLOCKS[block], width), device)
    if device == GPU or seed % 4 == 2:
        network = Residual(BLOCKS[block], 40)
        compare_input_gradients(generated(device, seed), rows, space, network, device)


def test_a_residual_convolution_matches_autograd(device):
    torch.manual_seed(0)
    compare(generated(device, 1), 7000 if device == GPU else 40, Flags(24), ResidualBoard(), device)


@pytest.mark.parametrize("hidden", [(24, 20), (300, 70)])
def test_features_that_were_encoded_ahead_give_the_same(device, hidden):
    torch.manual_seed(0)
    rows, space = 9001 if device == GPU else 20, Values(131, 0, range(9, 140))
    for build in (generated(device, 1), layerwise.Layerwise):
        compare(build, rows, space, MLP(NetworkConfig(hidden), 131, 3), device, ahead=True)


@pytest.mark.parametrize("size", [300, 302])
def test_many_aligned_values_go_straight_into_the_first_layer(device, size, monkeypatch):
    rows, space = 2500 if device == GPU else 20, Values(size, 0, range(9, 9 + size))
    monkeypatch.setitem(
        globals(), "observations", lambda *_: 9 * torch.rand((rows, size), device=device)
    )

    def build(job):
        runner = generated(device, 1)(job)
        assert len(runner.plan(observations(), "outputs").forward[0].plan.steps) > 1
        return runner

    torch.manual_seed(0)
    compare(build, rows, space, MLP(NetworkConfig((200, 70)), size, 3), device)


def test_a_wide_dueling_head_matches_autograd(device):
    torch.manual_seed(0)
    network = MLP(NetworkConfig((24,), dueling=True), 9, 300)
    compare(generated(device, 1), 3000 if device == GPU else 9, Values(9, 0, 9), network, device)


def test_a_network_with_a_branch_for_each_part_is_one_chain(device):
    torch.manual_seed(0)
    grids = {"map": Flags(50, axes=(5, 5, 2)), "view": Values((5, 9), -1, 2, "uint8")}
    space = Mixed.of({"clock": Values(3, 0, 2), **grids, "mode": Categories([2, 3])})
    network = PartsNet(space, 4, NetworkConfig((40,)))
    compare(generated(device, 1), 7000 if device == GPU else 40, space, network, device)


def test_a_network_for_each_view_runs_on_the_packed_flags(device):
    torch.manual_seed(0)
    network = ViewNet(MLP(NetworkConfig((40,)), 24, 5), range(1, 4), view_bytes=3)
    build = or_each_view(generated(device, 1) if device == GPU else Tiled)
    compare(build, 700, Flags(5 * 24), network, device)


@pytest.mark.parametrize("heads", [(4,), (3, 1)])
def test_a_modules_own_ending_follows_the_fast_layers(device, heads):
    torch.manual_seed(0)
    space = Values(9, low=0, high=9)
    compare(generated(device, 1), 200, space, OwnHead(heads), device)
    if len(heads) == 1:
        compare(layerwise.Layerwise, 200, space, OwnHead(heads), device)
        compare(Tiled, 200, space, OwnHead(heads), CPU)


@pytest.mark.parametrize("seed", range(24))
def test_layerwise_products_match_autograd(monkeypatch, device, seed):
    monkeypatch.setitem(layerwise._TILE_NUMBERS, device.type, 2**19 if seed % 2 else 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(sparse, "_MOST_SET", 1.0 if seed % 8 < 3 else 0.0)
    _, space, network = random_case(seed)
    precision = "bf16" if seed % 3 else "float32"
    compare(layerwise.Layerwise, 1539, space, network, device, precision)


@pytest.mark.parametrize("seed", range(24))
def test_tiles_match_autograd(monkeypatch, seed):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 4)
    monkeypatch.setattr(sparse, "_MOST_SET", 1.0 if seed % 8 < 3 else 0.0)
    _, space, network = random_case(seed)
    compare(Tiled, (333, 1, 64, 700, 256)[seed % 5], space, network, CPU)


@pytest.mark.parametrize(
    "activation", [getattr(functional, name) for name in ("tanh", "silu", "mish", "gelu", "elu")]
)
def test_the_tiles_activations_are_accurate_over_the_whole_range(activation):
    network = Residual(lambda _, x: activation(x), 1)
    network.first, network.head, network.blocks = (
        nn.Linear(1, 1),
        nn.Linear(1, 1),
        network.blocks[:1],
    )
    for layer in (network.first, network.head):
        layer.weight.data[:], layer.bias.data[:] = 1, 0
    weights = Weights({"net": network}, NetworkConfig(), CPU)
    x = torch.linspace(-30, 30, 6000)[:, None]
    outputs, backward = weights.runner("net", Values(1)).differentiate(x, by_inputs=True)
    wanted = activation(exact := x.double().requires_grad_())
    slopes = torch.autograd.grad(wanted.sum(), exact)[0]
    assert weights.runner_names == "tiled"
    torch.testing.assert_close(outputs, wanted.float(), atol=5e-6, rtol=1e-6)
    torch.testing.assert_close(backward(torch.ones_like(x)), slopes.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("features", ["+avx2", "+avx512f"])
def test_the_product_is_right_with_either_width_of_block(monkeypatch, features):
    @kernel
    def multiply(_, out, left, right):
        add_product(out[1:], left.T, right)

    monkeypatch.setattr(product, "source", lambda _, make=product.source: make(features))
    out, left, right = torch.randn(10, 64), torch.randn(5, 9), torch.randn(5, 64)
    wanted = torch.cat([out[:1], out[1:] + left.T @ right])
    multiply(1, out, left, right)
    torch.testing.assert_close(out, wanted)


@pytest.mark.gpu
def test_a_compiled_module_matches_autograd():
    network = MLP(NetworkConfig((64, 48), attention=True, dueling=True), 20, 3)
    compare(Compiled, 3000, Flags(20), network, GPU)


def test_a_module_whose_layers_run_on_onednn_matches_plain_torch(monkeypatch):
    def build(job):
        with monkeypatch.context() as patch:
            patch.setattr(onednn, "layers_to_take", lambda network: [network.gate, network.inner])
            return Autograd(job)

    class Wide(Entities):
        def forward(self, x):
            x = self.inner(self.first(x.unflatten(1, (3, 3)))).relu_()
            return self.head(self.gate(x[:, 1]) + x.mean(1))

    monkeypatch.setattr(onednn, "_mkl_is_slow", lambda: True)
    monkeypatch.setattr(onednn, "layers_to_take", lambda _: [])
    torch.manual_seed(0)
    network = Wide(70)
    network.inner = nn.Linear(70, 70, bias=False)
    compare(build, 501, Values(9, 0, 9), network, CPU)
    assert "forward" not in vars(network.gate)


class Entities(nn.Module):
    """An embedding, attention and a gate, at widths that need padding or do not."""

    def __init__(self, width):
        super().__init__()
        self.first, self.kinds = nn.Linear(3, width), nn.Embedding(5, width, padding_idx=4)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.gate, self.head = nn.Linear(width, width), nn.Linear(width, 3)

    def forward(self, x):
        x = x.unflatten(1, (3, 3))
        x = self.first(x) + self.kinds((x > 0).sum(2) + torch.arange(3, device=x.device) % 2)
        x = (x + self.attention(x, x, x, need_weights=False)[0]).mean(1)
        return self.head(x * self.gate(x).sigmoid())


@pytest.mark.gpu
@pytest.mark.parametrize("width", [72, 130])
def test_a_compiled_module_for_entities_matches_autograd(width):
    torch.manual_seed(0)
    compare(Compiled, 3001, Values(9, 0, 9), Entities(width), GPU)


@pytest.mark.parametrize("width", [6, 70])
def test_the_rewrites_for_torch_compile_keep_the_gradient(monkeypatch, width):
    if torch.cuda.is_available():
        pytest.skip("Triton is not interpreting")
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    from raydqn.learner.runners.inductor import gradient, small

    def gradients(x, index, table, matrix, bias):
        rows = torch.addmm(bias, x + functional.embedding(index, table), matrix.T)
        pairs = rows.view(-1, 2, 3)
        return torch.autograd.grad(pairs.bmm(pairs.mT).square().sum(), (table, matrix, bias))

    monkeypatch.setattr(small.product, "DTYPE", torch.float32)
    monkeypatch.setattr(gradient, "_LEAST_ROWS", 150)
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((5, width), (3, width), (3,))]
    inputs = torch.randn(150, width), torch.randint(5, (150,)), *leaves
    module = make_fx(gradients, select_decomp_table(), tracing_mode="fake")(*inputs)
    for node in module.graph.nodes:
        node.meta["partitioner_tag"] = "is_backward"
    with torch._inductor.virtualized.V.set_fake_mode(
        next(iter(module.graph.nodes)).meta["val"].fake_mode
    ):
        assert [each.PATTERNS.apply(module.graph) for each in (small, gradient)] == [4, 2]
    module.recompile()
    with torch.no_grad():
        results = module(*inputs)
    for got, wanted in zip(results, gradients(*inputs), strict=True):
        assert relative_error(got, wanted) < 1e-5


def test_kernels_that_compute_something_else_are_refused(device):
    _, space, network = image_case(1)
    job = Weights({"net": network}, NetworkConfig(fused=False), device).runner("net", space).job
    runner, stored = generated(device, 1)(job), observations(space, 40, device)
    runner._packed.places[runner._packed.offsets[0].matrix :][:4096] = -1  # loses gradients
    runner(stored)
    with pytest.raises(RuntimeError, match=r"convolution\.weight"):
        runner.differentiate(stored)
    assert not job.gradient.any()


def test_a_target_runner_reads_the_target_weights(device):
    space, config = Values(3, low=0, high=9), NetworkConfig((20, 20))
    weights = Weights({"net": MLP(config, 3, 2)}, config, device, copies=2)
    online, target = (weights.runner("net", space, target) for target in (False, True))
    stored = observations(space, 50, device)
    before = online(stored)
    weights.values[0] *= 2
    weights.changed()
    assert torch.equal(target(stored), before)
    assert relative_error(online(stored), before) > 0.5


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [(256, 256), (64, 64)])
def test_a_generated_dqn_burst_moves_the_weights_as_the_plain_one_does(hidden):
    moves = []
    for fast in (True, False):
        torch.manual_seed(0)
        network = NetworkConfig(hidden, dueling=True, precision="bf16" if fast else "float32")
        config = DQNConfig(batch_size=5001, burst=4, adam_epsilon=1e-2)
        learner = DQN(config, replace(network, fused=fast), Spaces(Values(4), 3), GPU)
        learner.prepare()
        assert learner.weights.runner_names == ("generated" if fast else "autograd")
        batch = Records(learner.batch.dtype, learner.batch.block.clone())
        for column in (batch.obs, batch.next_obs, batch.reward, batch.discount):
            column.uniform_()
        batch.action.random_(3)
        before = learner.weights.values[0].clone()
        learner.learn(batch, progress=0)
        moves.append(learner.weights.values[0] - before)
    assert relative_error(*moves) < 0.05
