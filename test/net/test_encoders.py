import copy
import io

import numpy as np
import pytest
import torch
from torch import nn

from tianshou_marl.net.encoders._encoders import FlatEncoder, make_encoder
from tianshou_marl.spec._team import Field

VECTOR = Field("position", "vector", (4,))
IMAGE = Field("camera", "image", (12, 10, 3), "uint8")
ENTITIES = Field("units", "entities", (6, 5))


def sample(field, *leading):
    if field.dtype == "uint8":
        return torch.randint(256, (*leading, *field.shape), dtype=torch.uint8)
    return torch.randn((*leading, *field.shape)).to(getattr(torch, field.dtype))


def own_cnn(*extra):
    return nn.Sequential(nn.Flatten(), nn.Linear(360, 512), *extra, nn.Tanh(), nn.Linear(512, 7))


@pytest.mark.parametrize(
    "field",
    [
        VECTOR,
        IMAGE,
        ENTITIES,
        Field("scalar", "vector", ()),
        Field("table", "vector", (3, 2), "float64"),
        Field("flags", "vector", (3,), "bool"),
        Field("grid", "image", (5, 5, 2)),
        Field("pixel", "image", (1, 1, 1), "uint8"),
        Field("units", "entities", (1, 3), "float64"),
    ],
    ids=lambda field: f"{field.kind}{field.shape}",
)
def test_any_leading_axes_give_the_same_rows(field):
    encoder = make_encoder((field,))
    x = sample(field, 2, 3)
    features = encoder(x)
    assert features.shape == (2, 3, encoder.output_size)
    assert features.dtype == torch.float32
    torch.testing.assert_close(encoder(x[1, 2]), features[1, 2])
    assert encoder(x[:0]).shape == (0, 3, encoder.output_size)


def test_a_vector_passes_through_without_parameters_or_a_copy():
    field = Field("table", "vector", (3, 2))
    encoder, x = make_encoder((field,)), sample(field, 4)
    assert isinstance(encoder, FlatEncoder)
    assert list(encoder.parameters()) == []
    assert encoder(x).data_ptr() == x.data_ptr()


@pytest.mark.parametrize(("kind", "expected"), [("image", [0.0, 0.2, 1.0]), ("vector", [0.0, 51.0, 255.0])])
@pytest.mark.parametrize("choice", ["mlp", nn.Flatten()], ids=["mlp", "module"])
def test_only_uint8_images_are_scaled(kind, expected, choice):
    encoder = make_encoder((Field("x", kind, (1, 1, 3), "uint8"),), choice)
    assert encoder(torch.tensor([[[0, 51, 255]]], dtype=torch.uint8)).tolist() == pytest.approx(expected)


def test_the_cnn_sees_one_picture_in_either_layout_and_dtype():
    last = make_encoder((IMAGE,))
    first = make_encoder((Field("camera", "image", (3, 12, 10), channels_first=True),))
    first.load_state_dict(last.state_dict())
    x = sample(IMAGE, 4)
    torch.testing.assert_close(first(x.permute(0, 3, 1, 2) / 255), last(x))


@pytest.mark.parametrize("shape", [(5, 5, 2), (7, 7, 3), (63, 9, 1), (67, 67, 1), (84, 84, 4), (280, 480, 3)])
def test_the_cnn_stays_small_and_sees_every_corner(shape):
    encoder = make_encoder((Field("camera", "image", shape),))
    assert sum(weight.numel() for weight in encoder.parameters()) < 750_000
    x = torch.rand(shape, requires_grad=True)
    encoder(x).sum().backward()
    assert (x.grad.abs().sum(-1)[[0, 0, -1, -1], [0, -1, 0, -1]] > 0).all()


def test_attention_ignores_order_but_not_content_or_count():
    encoder, x = make_encoder((ENTITIES,)), sample(ENTITIES, 8)
    x[:, 4:] = 0
    torch.testing.assert_close(encoder(x[:, [5, 2, 0, 4, 3, 1]]), encoder(x))
    swapped = x.clone()
    swapped[:, [0, 1], 0] = x[:, [1, 0], 0]
    assert (encoder(swapped) - encoder(x)).abs().amax(-1).min() > 1e-3
    one, two = torch.zeros(2, 6, 5)
    one[:1], two[:2] = 1, 1
    assert (encoder(one) - encoder(two)).abs().max() > 1e-3


def test_absent_rows_are_neither_attended_to_nor_pooled():
    padded, exact = make_encoder((ENTITIES,)), make_encoder((Field("units", "entities", (3, 5)),))
    exact.load_state_dict(padded.state_dict())
    x = sample(ENTITIES, 8)
    x[:, 3:] = 0
    x[:, 0, 1:] = 0  # One feature is enough to be present.
    maximum, mean = padded(x).chunk(2, dim=-1)
    torch.testing.assert_close(torch.cat([maximum, 2 * mean], dim=-1), exact(x[:, :3]))
    x[:, 1:] = 0
    assert padded(x).any(dim=-1).all()


def test_no_entities_give_zeros_and_finite_gradients():
    encoder = make_encoder((ENTITIES,))
    features = encoder(torch.zeros(2, 6, 5))
    features.sum().backward()
    assert not features.any()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters())


def test_a_table_can_be_named_a_set():
    field = Field("obs", "vector", (27, 5), "float64")
    encoder, x = make_encoder((field,), "attention"), sample(field, 2)
    torch.testing.assert_close(encoder(x.flip(1)), encoder(x))


@pytest.mark.parametrize(("field", "build"), [(IMAGE, None), (ENTITIES, None), (IMAGE, own_cnn)])
def test_a_joined_state_is_each_agents_features_side_by_side(field, build):
    single = make_encoder((field,), build and build())
    joined = make_encoder((Field(field.name, field.kind, (3, *field.shape), field.dtype),), build and build())
    joined.load_state_dict(single.state_dict())
    x = sample(field, 2, 3)
    assert joined.output_size == 3 * single.output_size
    torch.testing.assert_close(joined(x), torch.cat([single(x[:, i]) for i in range(3)], dim=-1))


def test_fields_are_joined_in_the_specs_order_and_chosen_one_by_one():
    fields = (Field("a.b", "vector", (4,)), IMAGE, Field("keys", "entities", (6, 5)))
    module = own_cnn()
    encoder = make_encoder(fields, {"camera": module, "keys": "mlp"})
    x = {field.name: sample(field, 2) for field in reversed(fields)}
    expected = torch.cat([x["a.b"], module(x["camera"] / 255), x["keys"].flatten(1)], dim=-1)
    assert encoder.output_size == 4 + 7 + 30
    torch.testing.assert_close(encoder(x), expected)
    assert set(encoder.parameters()) == set(module.parameters())


class Brightness(nn.Module):
    def forward(self, batch):
        return batch["position"] * batch["camera"].mean(dim=(1, 2, 3))[:, None]


@pytest.mark.parametrize("chunk_rows", [None, 4])
def test_one_module_over_several_fields_gets_a_dict(chunk_rows):
    encoder = make_encoder((VECTOR, IMAGE), Brightness())
    encoder.chunk_rows = chunk_rows
    x = {"position": sample(VECTOR, 2, 3), "camera": torch.full((2, 3, *IMAGE.shape), 51, dtype=torch.uint8)}
    torch.testing.assert_close(encoder(x), 0.2 * x["position"])


def test_a_built_encoder_is_taken_as_it_is():
    encoder = make_encoder((IMAGE,))
    assert make_encoder((IMAGE,), encoder) is encoder


def test_batch_norm_is_left_untouched_and_unchunked():
    norm, frozen = nn.BatchNorm1d(512), nn.Dropout().eval()
    encoder = make_encoder((IMAGE,), own_cnn(norm, frozen))
    assert norm.num_batches_tracked == 0
    assert norm.training
    assert not frozen.training
    assert encoder.chunk_rows is None


@pytest.mark.parametrize(("field", "build"), [(IMAGE, None), (ENTITIES, None), (IMAGE, own_cnn)])
def test_chunks_give_the_same_features_and_gradients(field, build):
    whole = make_encoder((field,), build and build())
    chunked = copy.deepcopy(whole)
    chunked.chunk_rows = 4
    x, weights = sample(field, 3, 7), torch.randn(3, 7, whole.output_size)
    for encoder in (whole, chunked):
        (encoder(x) * weights).sum().backward()
    torch.testing.assert_close(chunked(x), whole(x))
    for ours, theirs in zip(chunked.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    with torch.inference_mode():
        torch.testing.assert_close(chunked(x), whole(x))


def saved_bytes(encoder, x):
    """What autograd holds after the forward pass, beyond the input and the weights."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda t: t):
        features = encoder(x)
    known = {tensor.untyped_storage().data_ptr() for tensor in (x, *encoder.parameters())}
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in saved}
    return sum(size for address, size in sizes.items() if address not in known), features


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True], ids=["built in", "own"])
def test_long_sequences_of_frames_hold_one_chunk_of_activations(own):
    field = Field("camera", "image", (280, 480, 3), "uint8")
    module = nn.Sequential(nn.Flatten(1, 2), nn.Linear(3, 4), nn.Tanh(), nn.AdaptiveAvgPool2d(4))
    encoder = make_encoder((field,), module if own else None)
    x = sample(field, 1).expand(2 * encoder.chunk_rows + 1, *field.shape).contiguous()
    one_chunk, _ = saved_bytes(encoder, x[: encoder.chunk_rows])
    assert 100 * 2**20 < one_chunk <= 128 * 2**20

    batches = []
    encoder.module.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    held, features = saved_bytes(encoder, x)
    assert held == 0
    features.sum().backward()
    assert sorted(batches) == [1, 1] + [encoder.chunk_rows] * 4  # Each chunk, forward and recomputed.


@pytest.mark.parametrize(
    ("fields", "choice", "message"),
    [
        ((VECTOR,), "cnn", r"needs height, width and channels.*'position'.*\(4,\).*Use 'mlp'"),
        ((VECTOR,), "attention", "needs rows by features"),
        ((IMAGE,), "attention", "'camera' is of kind 'image'.*Use 'cnn'"),
        ((IMAGE, VECTOR), "cnn", "name only the fields that suit"),
        ((VECTOR,), "resnet", "Unknown encoder 'resnet'.*'mlp', 'cnn', 'attention'"),
        ((VECTOR,), nn.Linear, "nn.Module instance"),
        ((IMAGE, VECTOR), {"camra": "cnn"}, r"\['camra'\].*\['camera', 'position'\]"),
        ((VECTOR,), nn.Linear(5, 2), r"Linear failed on a batch of 'position' as float32 \[2, 4\]"),
        ((VECTOR,), nn.GRU(4, 2), "returned a tuple"),
        ((VECTOR,), nn.Flatten(0), r"returned \[8\]"),
    ],
)
def test_a_mismatch_is_refused_with_the_remedy(fields, choice, message):
    with pytest.raises(ValueError, match=message):
        make_encoder(fields, choice)


@pytest.mark.parametrize("choice", ["mlp", "cnn"])
def test_a_transposed_input_is_refused_rather_than_reshaped(choice):
    with pytest.raises(ValueError, match=r"'camera' has shape \(2, 3, 12, 10\).*\(12, 10, 3\)"):
        make_encoder((IMAGE,), choice)(sample(IMAGE, 2).permute(0, 3, 1, 2))


@pytest.mark.slow
def test_every_encoder_exports_to_onnx():
    import onnxruntime

    fields = (VECTOR, IMAGE, ENTITIES)
    encoder = make_encoder(fields).eval()
    example = {field.name: sample(field, 1) for field in fields}
    file = io.BytesIO()
    torch.onnx.export(encoder, (), kwargs={"x": example}, input_names=list(example), dynamo=True).save(file)
    session = onnxruntime.InferenceSession(file.getvalue())
    for present in (4, 0):
        x = {field.name: sample(field, 1) for field in fields}
        x["units"][:, present:] = 0
        (features,) = session.run(None, {name: array.numpy() for name, array in x.items()})
        np.testing.assert_allclose(features, encoder(x).detach(), atol=1e-5)
