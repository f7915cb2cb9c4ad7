"""The package inside a program: PyTorch's rules, `fork`, exit, and files that change."""

import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import subtile
import subtile.torch

EYE, FIVES = torch.eye(32), torch.full((3, 32), 5.0)


@pytest.fixture
def run(package_environment, tmp_path):
    def run(program):
        options = {"env": package_environment, "cwd": tmp_path, "timeout": 120}
        subprocess.run([sys.executable, "-c", program], check=True, **options)

    return run


@pytest.mark.parametrize(
    "write",
    [
        lambda out: subtile.matmul(FIVES, subtile.prepare(EYE), out),
        lambda out: subtile.matmul(FIVES[:0], subtile.prepare(EYE), workspace=out),
        lambda out: subtile.copy(out, FIVES),
        lambda out: subtile.copy(subtile.from_dlpack(out).permute((1, 0))[:, 1], FIVES[0]),
        lambda out: subtile.copy(subtile.view(out, (3, 32), "i32"), FIVES),
        lambda out: subtile.copy(subtile.quantize(subtile.dense(out), "f32"), FIVES),
        lambda out: subtile.copy(subtile.to(out, "cpu").reshape(shape=(96,)), FIVES.flatten()),
    ],
)
def test_autograd_notices_a_write(write):
    saved = torch.ones(3, 32)
    loss = (torch.ones(3, 32, requires_grad=True) * saved).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_no_derivative_is_dropped():
    weights, leaf = subtile.prepare(EYE), torch.ones(3, 32, requires_grad=True)
    with pytest.raises(subtile.Error, match="falsify its gradient"):
        subtile.matmul(FIVES, weights, leaf * 2)
    with forward_ad.dual_level(), pytest.raises(subtile.Error, match="no gradient"):
        subtile.matmul(forward_ad.make_dual(FIVES, FIVES), weights)
    subtile.copy(leaf, FIVES)
    with torch.inference_mode():
        assert torch.equal(subtile.matmul(leaf, weights, torch.empty(3, 32)), FIVES)


def test_a_negated_view_keeps_its_sign(tmp_path):
    x = torch.randn(32, 32, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    copied, reloaded = torch.empty(32, 32), subtile.prepare(EYE)
    subtile.copy(copied, x)
    subtile.save(tmp_path / "x.npy", x)
    reloaded.reload(x)
    results = [copied, subtile.matmul(x, subtile.prepare(EYE)), np.load(tmp_path / "x.npy")]
    results += [subtile.dense(x), subtile.to(x, "cpu"), subtile.quantize(x, "f64")]
    results += [subtile.dequantize(source) for source in (x, subtile.prepare(x), reloaded)]
    for result in results:
        np.testing.assert_array_equal(result, x.resolve_neg())
    for refused in (lambda: subtile.copy(x, EYE), lambda: subtile.from_dlpack(x)):
        with pytest.raises(subtile.Error, match="resolve_neg"):
            refused()


def test_a_new_thread_has_pytorchs_count():
    before, seen = torch.get_num_threads(), []
    subtile._core.use_openmp_of(torch._C.__file__.encode())
    torch.set_num_threads(before + 3)
    thread = threading.Thread(target=lambda: seen.append(subtile.threads()))
    thread.start()
    thread.join()
    torch.set_num_threads(before)
    assert seen == [before + 3]


def test_a_forked_child_multiplies_and_so_does_pytorch(run):
    run("""
import os, signal, numpy, torch, subtile.torch
torch.set_num_threads(2)
weights, x = subtile.prepare(subtile.random((1024, 1024), "q4_k")), numpy.ones((64, 1024), "f4")
y = subtile.matmul(x, weights)
if os.fork() == 0:
    signal.alarm(60)
    is_right = (subtile.matmul(x, weights) == y).all() and torch.ones(1 << 20).sum() == 1 << 20
    os._exit(0 if is_right and subtile.threads() == 2 else 1)
assert os.wait()[1] == 0 and (subtile.matmul(x, weights) == y).all()
""")


def test_a_forked_child_is_told_that_opencl_is_gone(run):
    if "opencl:0" not in subtile.devices():
        pytest.skip("needs an OpenCL device")
    run("""
import os, signal, sys, pytest, subtile
x = subtile.to(subtile.random((4, 32), "f32"), "opencl")
if os.fork() == 0:
    signal.alarm(60)
    for call in (lambda: subtile.to(x, "cpu"), lambda: subtile.copy(x[0], x[1])):
        with pytest.raises(subtile.Error, match="after `fork`"):
            call()
    sys.exit(0)
assert os.wait()[1] == 0 and subtile.to(x, "cpu").shape == (4, 32)
""")


def test_the_program_ends_while_threads_work(run):
    run("""
import threading, time, subtile
tensor, x = subtile.random((64, 256), "q4_k"), subtile.random((16, 256), "f32")
def serve(call, *arguments):
    while True:
        call(*arguments)
weights = subtile.prepare(tensor)
for work in [(subtile.matmul, x, weights), (weights.clone().reload, tensor), (repr, x)] * 2:
    threading.Thread(target=serve, args=work, daemon=True).start()
time.sleep(0.1)
""")


@pytest.mark.parametrize("rows", [4, 1024])
def test_pytorch_may_write_what_it_got_from_a_file(tmp_path, rows):
    path = tmp_path / "ones.npy"
    subtile.save(path, torch.ones(rows, 256))
    loaded = subtile.load(path).only_tensor()
    assert (torch.from_dlpack(loaded).mul_(2) == 2).all()
    assert (np.asarray(loaded) == 1).all()
    assert (torch.from_dlpack(loaded.__dlpack__(max_version=(1, 0), copy=False)).mul_(3) == 3).all()
    assert (np.load(path) == 1).all()


@pytest.mark.parametrize("dtype", ["f2", "f4"], ids=["shortened", "overwritten"])
def test_a_file_that_was_changed_in_place_is_an_error(tmp_path, dtype):
    path, ones = tmp_path / "w.npy", np.ones((512, 512), "f4")
    np.save(tmp_path / "other.npy", np.zeros((512, 512), dtype))
    np.save(path, ones)
    model = subtile.load(path)
    tensor, weights = model.only_tensor(), subtile.prepare(ones)
    exported = np.asarray(tensor)
    shutil.copyfile(tmp_path / "other.npy", path)
    for call in (
        lambda: subtile.prepare(tensor),
        lambda: subtile.prepare(tensor, shard=(0, 500, 512)),
        lambda: weights.reload(tensor),
        lambda: subtile.matmul(tensor, weights),
        lambda: subtile.matmul(ones, weights, bias=tensor[511]),
        lambda: subtile.quantize(tensor, "q8_0"),
        lambda: subtile.dequantize(tensor),
        lambda: subtile.dense(tensor[::-1]),
        lambda: subtile.copy(np.empty_like(ones), tensor),
        lambda: subtile.save(tmp_path / "copy.gguf", tensor),
        lambda: np.asarray(tensor),
        lambda: repr(tensor),
        lambda: model.metadata,
    ):
        with pytest.raises((subtile.Error, BufferError), match=r"w\.npy has changed"):
            call()
    assert (exported == 1).all()
    assert not (tmp_path / "copy.gguf").exists()


def test_a_file_may_be_replaced_or_removed(tmp_path):
    path = tmp_path / "w.npy"
    subtile.save(path, np.ones((512, 512), "f4"))
    tensor = subtile.load(path).only_tensor()
    subtile.save(path, np.zeros(1, "f4"))
    assert (np.asarray(tensor) == 1).all()
    path.unlink()
    assert (np.asarray(tensor) == 1).all()


def test_scratch_does_not_stay_at_its_largest():
    def resident_bytes():
        with open("/proc/self/statm") as file:  # noqa: PTH123
            return int(file.read().split()[1]) * 4096

    weights = subtile.prepare(subtile.random((2, 1 << 15), "q8_0"))
    x = np.broadcast_to(np.float32(1), (1024, 1 << 15))  # It is made dense in 128 MiB of scratch.
    before = resident_bytes()
    subtile.matmul(x, weights)
    assert resident_bytes() - before < 64 << 20


@pytest.fixture
def late(cuda):
    """Makes a side stream current, and gives a function that queues a long wait on it."""
    with torch.cuda.stream(torch.cuda.Stream()):
        yield lambda: torch.cuda._sleep(100_000_000)
    torch.cuda.synchronize()


def test_reload_follows_the_current_stream(cuda, late):
    weights, x = subtile.prepare(EYE, cuda), FIVES.to(cuda)
    for source in (2 * EYE, subtile.prepare(2 * EYE, cuda)):
        weights.reload(EYE)
        subtile.matmul(x, weights)
        late()
        y = subtile.matmul(x, weights)
        weights.reload(source)
        assert torch.equal(y.cpu(), FIVES)


@pytest.mark.parametrize(
    "read",
    [
        lambda tensor: subtile.to(tensor, "cpu"),
        lambda tensor: np.from_dlpack(tensor, device="cpu"),
        lambda tensor: subtile.dense(tensor[::-1]),
        lambda tensor: subtile.quantize(tensor, "f16"),
        lambda tensor: subtile.dequantize(subtile.prepare(tensor)),
        lambda tensor: subtile.matmul(tensor, subtile.prepare(EYE, tensor.device)),
    ],
)
def test_calls_on_our_own_tensors_follow_the_current_stream(cuda, late, read):
    tensor, fives = subtile.to(0 * FIVES, cuda), FIVES.to(cuda)
    read(tensor)  # Loading a kernel would wait for every stream.
    subtile.copy(tensor, fives)
    subtile.copy(tensor, 0 * fives)
    late()
    subtile.copy(tensor, fives)
    np.testing.assert_array_equal(subtile.to(read(tensor), "cpu"), FIVES)


def test_memory_in_pytorchs_cache_counts_as_free(cuda):
    weight = torch.ones(8192, 8192, dtype=torch.half)
    for allocate in (subtile.prepare, subtile.to):
        allocate(weight[:32], cuda)
        torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device=cuda)
        assert torch.cuda.mem_get_info()[0] < weight.nbytes
        assert allocate(weight, cuda).shape == (8192, 8192)
