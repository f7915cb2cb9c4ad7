"""The package's own calls, and other libraries' arrays going in and out."""

import ctypes
import gc
import pickle
import subprocess
import sys
import threading
import time
import weakref

import gguf
import nanobind_backend
import numpy as np
import pytest

import subtile

N, K = 48, 256


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def packed(format="q4_0", shape=(N, K), seed=1):
    """A tensor, and its values by the gguf package."""
    kind = gguf.GGMLQuantizationType[format.upper()]
    blocks = gguf.quantize(normal(*shape, seed=seed), kind)
    return subtile.view(blocks, shape, format), gguf.dequantize(blocks, kind).astype(np.float64)


def assert_close(result, expected, bound=2e-5):
    result = np.asarray(result)
    assert result.shape == expected.shape
    assert np.linalg.norm(result - expected) <= bound * np.linalg.norm(expected)


def test_imports_and_multiplies_with_only_its_one_dependency(package_environment, tmp_path):
    (tmp_path / "nanobind_backend").symlink_to(nanobind_backend.__path__[0])
    package_environment["PYTHONPATH"] += f":{tmp_path}"
    program = (
        "import subtile\n"
        "w = subtile.prepare(subtile.random((4, 32), 'q8_0'))\n"
        "print(subtile.matmul(subtile.random((2, 32), 'f32'), w).shape)\n"
        "print('libtorch' in open('/proc/self/maps').read())\n"
    )
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", program], env=package_environment, text=True
    )
    assert output == "(2, 4)\nFalse\n"


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 2e-5), (np.float16, 2e-3)])
def test_numpy_in_gives_numpy_out(dtype, bound):
    tensor, values = packed()
    x = normal(2, 3, K).astype(dtype)
    y = subtile.matmul(x, subtile.prepare(tensor, device="cpu"))
    assert type(y) is np.ndarray
    assert y.dtype == dtype
    assert_close(y, x @ values.T, bound)


def test_tensors_run_on_every_device():
    tensor, values = packed()
    x = normal(3, K)
    for device in subtile.devices():
        y = subtile.matmul(subtile.to(x, device), subtile.prepare(tensor, device))
        assert y.device == device
        assert_close(subtile.to(y, "cpu"), x @ values.T)


def test_jax_in_gives_jax_out(device):
    jax = pytest.importorskip("jax")
    tensor, values = packed()
    platform = "cpu" if device == "cpu" else "gpu"
    x = jax.device_put(normal(3, K), jax.devices(platform)[0]) * 2
    y = subtile.matmul(x, subtile.prepare(tensor, device))
    assert isinstance(y, jax.Array)
    assert y.devices() == x.devices()
    assert_close(y, np.asarray(x) @ values.T)


def test_cupy_runs_on_its_current_stream(cuda):
    cupy = pytest.importorskip("cupy")
    tensor, values = packed()
    weights, x = subtile.prepare(tensor, cuda), cupy.zeros((3, K), np.float32)
    workspace, out = subtile.empty((1 << 24,), "u8", cuda), cupy.zeros((3, N), np.float32)
    assert type(subtile.matmul(x, weights)) is cupy.ndarray
    cupy.cuda.Device().synchronize()
    # Only work on the capturing stream is replayed.
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        subtile.matmul(x, weights, out, workspace=workspace)
        graph = stream.end_capture()
        x.set(normal(3, K))
        graph.launch()
        assert_close(out.get(), normal(3, K) @ values.T)


def test_views_share_memory_and_keep_it_alive():
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    owner = weakref.ref(array.base)
    back = np.from_dlpack(subtile.from_dlpack(subtile.to_dlpack(subtile.from_dlpack(array))))
    assert np.shares_memory(array, back)
    del array
    gc.collect()
    assert owner() is not None
    del back
    gc.collect()
    assert owner() is None


def data_and_flags(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 1), **options)
    pointer_of = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p
    )
    words = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return words[4], words[3]


def test_exports_follow_the_dlpack_protocol():
    array = normal(3, 4)
    tensor = subtile.from_dlpack(array)
    assert data_and_flags(tensor) == data_and_flags(tensor, copy=False) == (array.ctypes.data, 0)
    data, flags = data_and_flags(tensor, copy=True)
    assert data != array.ctypes.data
    assert flags == 2  # DLPACK_FLAG_BITMASK_IS_COPIED
    assert data_and_flags(tensor[1:1]) == (0, 0)
    np.testing.assert_array_equal(np.from_dlpack(tensor[::-1], copy=True), array[::-1])
    for device in subtile.devices():
        there = subtile.to(tensor, device)
        np.testing.assert_array_equal(np.from_dlpack(there, device="cpu"), array)
        if device != "cpu":
            with pytest.raises(BufferError, match="copy on the CPU"):
                there.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="no type for q4_0"):
        np.from_dlpack(subtile.random((1, 32), "q4_0"))
    with pytest.raises(BufferError, match="inside a byte"):
        subtile.to_dlpack(subtile.empty((4,), "u4")[1:])


@pytest.mark.parametrize(
    "key", [1, -1, np.s_[::-1], np.s_[:, 1], np.s_[1, 1:, ::-2], np.s_[:, 5:], np.s_[0, 2, -1]]
)
def test_indexing_is_numpys(key):
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    result = np.asarray(subtile.from_dlpack(array)[key])
    np.testing.assert_array_equal(result, array[key], strict=True)


def test_copy_converts_through_sub_byte_elements():
    codes = subtile.empty((2, 5), "i3")
    subtile.copy(codes, np.arange(-5, 5, dtype=np.float32).reshape(2, 5))
    result = np.zeros((5, 2), np.int8)
    subtile.copy(result, codes.permute((1, 0)))
    assert codes.bytes == 4
    assert result.T.ravel().tolist() == [-4, -4, -3, -2, -1, 0, 1, 2, 3, 3]


def test_options():
    tensor, values = packed()
    weights, x, bias = subtile.prepare(tensor), normal(3, K), normal(N)
    plain = x @ values.T
    gate, up = np.split(plain + bias, 2, -1)
    assert_close(subtile.matmul(x, weights, bias=bias), plain + bias)
    assert_close(
        subtile.matmul(x, weights, bias=bias, gate="silu"), gate / (1 + np.exp(-gate)) * up
    )
    assert_close(subtile.matmul(normal(3, N), weights, transposed=True), normal(3, N) @ values)
    assert_close(subtile.matmul(x, weights, activations="int8"), plain, 2e-2)
    out = np.ones((3, N), np.float32)
    assert subtile.matmul(x, weights, out, accumulate=True) is out
    assert_close(out, plain + 1)
    alone = subtile.matmul(x[:1], weights, batch_invariant=True)
    np.testing.assert_array_equal(alone, subtile.matmul(x, weights, batch_invariant=True)[:1])
    explanation = subtile.explain(x, weights)
    assert explanation.kernel == explanation.plans[0]
    workspace = np.empty(subtile.workspace_bytes(x, weights), np.uint8)
    assert_close(subtile.matmul(x, weights, workspace=workspace), plain)


def test_experts():
    tensor, values = packed(shape=(4, N, K))
    x, experts = normal(3, K), np.array([[0, 3], [2, 2], [1, 0]])
    y = subtile.matmul(x, subtile.prepare(tensor), experts=experts)
    assert_close(y, np.einsum("mk,mtnk->mtn", x, values[experts]))


def test_a_group_with_a_gate_routing_weights_and_a_residual():
    (gate, gates), (up, ups) = packed(shape=(4, N, K)), packed("q8_0", shape=(4, N, K))
    weights = subtile.group([subtile.prepare(gate), subtile.prepare(up)])
    x, routing, residual = normal(3, K), normal(3, 2), normal(3, N)
    experts = np.array([[0, 3], [2, 2], [1, 0]])
    a, b = (np.einsum("mk,mtnk->mtn", x, values[experts]) for values in (gates, ups))
    options = {"gate": "silu", "experts": experts, "routing_weights": routing, "residual": residual}
    workspace = np.empty(subtile.workspace_bytes(x, weights, **options), np.uint8)
    assert_close(
        subtile.matmul(x, weights, workspace=workspace, **options),
        np.einsum("mt,mtn->mn", routing, a / (1 + np.exp(-a)) * b) + residual,
    )


def test_a_layer_of_experts():
    (gate_up, first), (down, second) = packed(shape=(4, 64, K)), packed("q8_0", shape=(4, N, 32))
    x, routing, experts = normal(3, K), normal(3, 2), np.array([[0, 3], [2, 2], [1, 0]])
    added = {"gate_up_bias": normal(4, 64), "down_bias": normal(4, N), "residual": normal(3, N)}
    sums = np.einsum("mk,mtnk->mtn", x, first[experts]) + added["gate_up_bias"][experts]
    a, b = np.split(sums, 2, -1)
    results = np.einsum("mti,mtni->mtn", a / (1 + np.exp(-a)) * b, second[experts])
    expected = np.einsum("mt,mtn->mn", routing, results + added["down_bias"][experts])

    layer = x, subtile.prepare(gate_up), subtile.prepare(down), experts, routing
    assert_close(subtile.moe(*layer, **added), expected + added["residual"])
    workspace = np.empty(subtile.moe_workspace_bytes(*layer, **added), np.uint8)
    out = np.empty((3, N), np.float32)
    assert subtile.moe(*layer, out, workspace=workspace, **added) is out
    assert_close(out, expected + added["residual"])
    with pytest.raises(subtile.Error, match="the workspace has"):
        subtile.moe(*layer, workspace=workspace[1:], **added)


def test_rows_are_gathered_from_the_callers_storage():
    tensor, values = packed()
    storage = subtile.empty([subtile.prepared_bytes((N, K), "cpu", format=tensor.format)], "u8")
    weights = subtile.prepare(tensor, storage=storage)
    assert weights.bytes == storage.bytes
    del storage
    indices, out = np.array([[5, 0], [N - 1, 5]]), np.empty((2, 2, K), np.float16)
    assert_close(subtile.gather_rows(weights, indices), values[indices])
    assert subtile.gather_rows(weights, indices, out) is out
    assert_close(out, values[indices], 1e-3)


def test_slice_join_and_reload():
    (first, first_values), (second, second_values) = packed(), packed("q8_0")
    weights = subtile.prepare(first)
    assert_close(subtile.dequantize(weights.slice(1, 5, 70)), first_values[:, 5:70])
    assert_close(subtile.dequantize(subtile.prepare(first, shard=(0, 3, 9))), first_values[3:9])
    joined = subtile.join([weights.clone(), subtile.prepare(second)])
    x = normal(2, K)
    assert_close(subtile.matmul(x, joined), x @ np.vstack([first_values, second_values]).T)
    other, other_values = packed(seed=2)
    weights.reload(other)
    assert_close(subtile.dequantize(weights), other_values)


def test_files(tmp_path):
    tensor, values = packed()
    subtile.save(tmp_path / "model.gguf", {"größe": tensor, "norm": normal(K)})
    model = subtile.load(tmp_path / "model.gguf")
    assert (model.container, list(model)) == ("gguf", ["größe", "norm"])
    assert model.tensors[0] == subtile.TensorInfo("größe", (N, K), "q4_0", N * K // 32 * 18, "")
    assert_close(subtile.dequantize(model["größe"]), values)
    assert not np.from_dlpack(model["norm"]).flags.writeable
    assert model.get("nrom") is None
    with pytest.raises(subtile.Error, match="nrom"):
        model["nrom"]
    subtile.save(tmp_path / "x.npy", normal(2, 3))
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), normal(2, 3))


@pytest.mark.parametrize("format", ["f16", "q4_0", "int3g32", "nf4", "nvfp4"])
def test_tensors_pickle(format):
    tensor = subtile.quantize(normal(N, K), format)
    restored = pickle.loads(pickle.dumps(tensor))
    assert (restored.format, restored.shape) == (tensor.format, (N, K))
    np.testing.assert_array_equal(subtile.dequantize(restored), subtile.dequantize(tensor))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: subtile.matmul(normal(2, 100), w), r"100.*256|256.*100"),
        (lambda w: subtile.matmul(np.zeros((2, K)), w), "f16, bf16 or f32, not f64"),
        (lambda w: subtile.matmul(normal(2, K), w, normal(2, 5)), r"\[2, 5\].*\[2, 48\]"),
        (lambda w: subtile.matmul(normal(2, K), w, normal(N, 2).T), "dense"),
        (lambda w: subtile.matmul(normal(2, K), w, activations="int4"), "int4.*exact, int8 or fp8"),
        (lambda w: subtile.matmul(normal(2, K), w, gate="relu"), "relu.*silu"),
        (lambda w: subtile.matmul(normal(2, K), w, accumulate=True), "out"),
        (lambda w: subtile.view(np.zeros(5, np.uint8), (1, 32), "q4_0"), "18 bytes.*5"),
        (lambda w: subtile.view(np.frombuffer(bytes(18), np.uint8), (1, 32), "q4_0"), "writable"),
        (lambda w: subtile.empty((1,), "q9_9"), "q9_9"),
        (lambda w: subtile.empty((1,), "f32", "tpu"), "tpu"),
        (lambda w: subtile.load("no such file.gguf"), "no such file.gguf"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(subtile.Error, match=message):
        call(subtile.prepare(packed()[0]))


def test_wrong_kinds_of_object():
    tensor = packed()[0]
    with pytest.raises(TypeError, match="list"):
        subtile.matmul([1.0] * K, subtile.prepare(tensor))
    with pytest.raises(TypeError, match=r"prepare.*Tensor"):
        subtile.matmul(normal(K), tensor)
    with pytest.raises(IndexError, match="48"):
        tensor[N]
    capsule = normal(2).__dlpack__()
    subtile.from_dlpack(capsule)
    with pytest.raises(TypeError, match="not yet used"):
        subtile.from_dlpack(capsule)


def test_other_threads_run_during_a_product():
    weights, x = subtile.prepare(subtile.random((1024, 1024), "q4_0")), normal(256, 1024)
    out, may_run, has_run = normal(256, 1024), threading.Event(), threading.Event()
    # Tensors, so that no call but the product could give up the lock.
    x, out = subtile.from_dlpack(x), subtile.from_dlpack(out)
    thread = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        may_run.set()
        deadline = time.monotonic() + 20
        while not has_run.is_set() and time.monotonic() < deadline:
            subtile.matmul(x, weights, out)
        assert has_run.is_set()
    finally:
        sys.setswitchinterval(interval)
        thread.join()
