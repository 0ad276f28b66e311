import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

from tianshou_marl.net import reference_path
from tianshou_marl.policy import MuonAdam


def stepped(start, *gradients, **options):
    parameter = nn.Parameter(start.clone())
    optimizer = MuonAdam([parameter], **options)
    for gradient in gradients:
        parameter.grad = gradient.clone()
        optimizer.step()
    return parameter.detach()


def quintic(value):
    for _ in range(4):
        value = 3.4445 * value - 4.775 * value**3 + 2.0315 * value**5
    return value


def test_a_diagonal_gradient_moves_a_matrix_as_worked_by_hand():
    # The second direction is 0.9 × (0.9 × 0.1 g1 + 0.1 g2) + 0.1 g2 = (0.081 × 19, 0.19 × 10.8), or 3 to 4.
    first, second = torch.zeros(2, 2, 4)
    first[0, 0], second[1, 1] = 19, -10.8
    moved = stepped(torch.ones(2, 4), first, second, lr=0.5, weight_decay=0.2)
    expected = torch.full((2, 4), 0.9 * 0.9)
    size = 0.5 * 0.2 * 4**0.5
    expected[0, 0] -= size * (0.9 * quintic(1) + quintic(0.6))
    expected[1, 1] += size * quintic(0.8)
    torch.testing.assert_close(moved, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(192, 64), (5, 64), (33, 17), (2, 3), (16, 3, 3, 3)])
def test_the_kernel_agrees_with_pytorch_and_evens_out_the_directions(shape):
    torch.manual_seed(0)
    gradient = torch.randn(shape) * torch.linspace(1, 5, shape[0]).view(-1, *[1] * (len(shape) - 1))
    fused = stepped(torch.zeros(shape), gradient, lr=1)
    with reference_path():
        torch.testing.assert_close(fused, stepped(torch.zeros(shape), gradient, lr=1), atol=1e-4, rtol=0)
    sizes = torch.linalg.svdvals(fused.flatten(1)) / (0.2 * max(fused.flatten(1).shape) ** 0.5)
    assert sizes.min() > 0.6 and sizes.max() < 1.25
    assert (fused * gradient).sum() < 0


@pytest.mark.parametrize("shape", [(7,), (1, 7), (7, 1), (2, 3, 4), ()])
def test_the_rest_takes_adamws_step_and_vectors_do_not_decay(shape):
    torch.manual_seed(0)
    start, *gradients = torch.randn(4, *shape)
    parameter = nn.Parameter(start.clone())
    adam = torch.optim.AdamW([parameter], 0.1, (0.9, 0.99), weight_decay=0.5 * (len(shape) > 1))
    for parameter.grad in gradients:
        adam.step()
    torch.testing.assert_close(stepped(start, *gradients, lr=0.1, weight_decay=0.5), parameter.detach())


def test_a_zero_gradient_moves_nothing():
    assert torch.equal(stepped(torch.ones(3, 3), torch.zeros(3, 3)), torch.ones(3, 3))


def test_its_state_restores_the_next_step():
    def step(net, optimizer):
        optimizer.zero_grad()
        net(torch.eye(3)).sin().sum().backward()
        optimizer.step()

    net = nn.Linear(3, 3)
    optimizer = MuonAdam(net.parameters(), 0.3)
    step(net, optimizer)
    twin = copy.deepcopy(net)
    restored = MuonAdam(twin.parameters())
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(net, optimizer)
    step(twin, restored)
    torch.testing.assert_close(twin.state_dict(), net.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("transposed", [False, True])
def test_both_paths_take_the_same_steps_and_keep_the_same_state(transposed):
    """A parameter that is not contiguous is beyond the kernel, and must still be stepped rightly."""
    shapes = [(48, 16), (5, 21), (4, 3, 2, 2), (1, 9), (9,), ()]
    starts, gradients = [torch.randn(each) for each in shapes], [torch.randn(3, *each) for each in shapes]

    def run():
        parameters = [nn.Parameter(each.clone()) for each in starts]
        if transposed:
            parameters[0] = nn.Parameter(starts[0].T.contiguous().T)
        optimizer = MuonAdam(parameters, 0.1, weight_decay=0.5)
        for step in range(3):
            for i, parameter in enumerate(parameters):
                parameter.grad = None if (step, i) == (1, 4) else gradients[i][step].clone()
            optimizer.step()
        return parameters, optimizer.state_dict()["state"]

    fused = run()
    with reference_path():
        torch.testing.assert_close(fused, run(), atol=1e-4, rtol=0)


def test_autograd_notices_a_step_between_forward_and_backward():
    parameter = nn.Parameter(torch.ones(3, 3))
    loss, parameter.grad = parameter.square().sum(), torch.ones(3, 3)
    MuonAdam([parameter]).step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.slow
def test_it_does_not_import_pytorchs_compiler():
    code = (
        "import sys, torch\nfrom tianshou_marl.policy import MuonAdam\n"
        "net = torch.nn.Linear(3, 3)\noptimizer = MuonAdam(net.parameters())\noptimizer.zero_grad()\n"
        "net(torch.eye(3)).sum().backward()\noptimizer.step()\n"
        "optimizer.load_state_dict(optimizer.state_dict())\nassert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_means_of_a_dead_unit_end_at_zero_and_never_among_the_slow_subnormal_numbers():
    parameters = [nn.Parameter(torch.ones(shape)) for shape in ((3, 4), (3,))]
    optimizer = MuonAdam(parameters, momentum=0.6, beta2=0.6)
    for step in range(250):
        for each in parameters:
            each.grad = torch.ones_like(each)
            each.grad[0] = step == 0
        optimizer.step()
        means = [
            each for state in optimizer.state.values() for each in state.values() if torch.is_tensor(each)
        ]
        assert all(((each == 0) | (each > torch.finfo().tiny)).all() for each in means)
    assert len(means) == 3 and all(not each[0].any() and each[1:].all() for each in means)
