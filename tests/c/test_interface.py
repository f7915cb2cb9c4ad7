"""The C interface, from Python through ctypes, against NumPy."""

import ctypes
import itertools
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import binding
import numpy as np
import pytest
from binding import CallError, MatmulOptions, MoeOptions
from safetensors.numpy import load_file, save_file

HEADER = Path(__file__).parents[2] / "include/subtile/subtile.h"
FORMATS = {"float16": "f16", "float32": "f32", "int32": "i32", "int64": "i64", "uint8": "u8"}
N, K = 24, 64


class Client(binding.Library):
    """With what a program would write around the interface. Handles last as long as the process."""

    def of(self, array):
        """A copy of the array."""
        array = np.ascontiguousarray(array)
        tensor = self.empty(array.ndim, array.shape, FORMATS[array.dtype.name], None)
        ctypes.memmove(self.tensor_data(tensor), array.ctypes.data, array.nbytes)
        return tensor

    def values(self, tensor):
        shape = self.tensor_shape(tensor)[: self.tensor_rank(tensor)]
        array = np.empty(shape, np.float32)
        target = self.view(array.ctypes.data, array.ndim, shape, "f32", None, None, None)
        self.copy(target, tensor, None)
        self.tensor_release(target)
        return array

    def packed(self, *shape, seed=0):
        """Prepared weights, their tensor and their values."""
        tensor = self.random(len(shape), shape, "q4_0", seed)
        return self.prepare(tensor, None), tensor, self.values(tensor)

    def product(self, x, weights, **fields):
        options = {
            name: self.of(value) if isinstance(value, np.ndarray) else value
            for name, value in fields.items()
        }
        return self.values(self.matmul_new(self.of(x), weights, MatmulOptions(**options)))


@pytest.fixture(scope="module")
def c(build_dir):
    return Client(build_dir / "src/libsubtile.so")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_close(actual, expected, bound=1e-5):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= bound * np.linalg.norm(expected)


def listed(call, *arguments):
    names = (call(*arguments, index) for index in itertools.count())
    return list(itertools.takewhile(lambda name: name is not None, names))


def test_the_header_declares_what_is_bound():
    letters = {"int32_t": "i", "int64_t": "l", "uint64_t": "u", "double": "d", "void": "v"}

    def letter_of(declaration):
        kind = re.sub(r"\b(const|struct) ", "", declaration.replace("* const*", "**")).split()[0]
        base, stars = kind.rstrip("*"), kind.count("*")
        if base in letters and base != "void":
            return letters[base].upper() if stars else letters[base]
        letter = "s" if base == "char" else "v" if kind == "void" else "p"
        return letter.upper() if stars == 2 else letter

    text = HEADER.read_text().replace("void (*release)(void* owner)", "void* release")
    declared = {}
    for result, name, rest in re.findall(
        r"^SUBTILE_C_API (.*) subtile_(\w+)\(([^;]*)\);", text, re.M
    ):
        arguments = "".join(map(letter_of, rest.split(","))).replace("v", "")
        declared[name] = arguments, "status" if result == "subtile_status" else letter_of(result)
    calls = binding.signatures(binding.CALLS).items()
    bound = {name: (arguments + result.upper(), "status") for name, (arguments, result) in calls}
    assert declared == bound | binding.signatures(binding.GETTERS)


def test_the_machine(c, subtile):
    assert c.version() in subtile.text("--version")
    assert "cpu" in listed(c.device_at)
    assert "thread" in c.device_description(None)
    assert "q4_k" in listed(c.format_at)
    assert c.format_block_size("Q4_K") == 256
    c.set_threads(3)
    assert c.threads() == 3
    c.set_threads(0)


def test_a_product_on_every_device(c):
    _, tensor, values = c.packed(N, K)
    x = normal(3, K)
    for device in listed(c.device_at):
        weights = c.prepare(tensor, device)
        assert (c.weights_device(weights), c.weights_format(weights)) == (device, "q4_0")
        y = c.empty(2, [3, N], "f32", device)
        assert c.tensor_device(y) == device
        c.matmul(c.to(c.of(x), device, None), weights, y, None)
        c.synchronize(device, None)
        assert_close(c.values(y), x @ values.T)
        c.weights_release(weights)


def test_every_option_of_a_product(c):
    weights, _, values = c.packed(N, K)
    x, bias, residual = normal(3, K), normal(N), normal(3, N)
    plain = x @ values.T
    assert_close(c.product(x, weights, bias=bias, residual=residual), plain + bias + residual)
    assert_close(c.product(residual, weights, transposed=1), residual @ values)
    assert_close(c.product(x, weights, batch_invariant=1, no_overlap=1, activations=2), plain)
    quantized = c.product(x, weights, activations=1)
    assert_close(quantized, plain, 2e-2)
    assert np.abs(quantized - plain).max() > 1e-4 * np.abs(plain).max()

    a, b = np.split(plain.astype(np.float64), 2, -1)
    tanh = np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3))
    erf = np.vectorize(math.erf)(a / np.sqrt(2))
    for gate, sigmoid in enumerate([1 / (1 + np.exp(-a)), (1 + erf) / 2, (1 + tanh) / 2], 1):
        assert_close(c.product(x, weights, gate=gate), a * sigmoid * b, 3e-6)

    source, y = c.of(x), c.of(residual)
    plans = listed(c.plan_at, source, weights, None)
    assert c.explain(source, weights, None) == plans[0]
    options = MatmulOptions(accumulate=1, plan=plans[-1].encode())
    assert c.explain(source, weights, options) == plans[-1]
    options.workspace = c.empty(1, [c.workspace_bytes(source, weights, options)], "u8", None)
    c.matmul(source, weights, y, options)
    assert_close(c.values(y), plain + residual)
    with pytest.raises(CallError, match="the workspace has 1 bytes"):
        c.product(x, weights, workspace=np.zeros(1, np.uint8))

    stack, _, values = c.packed(4, N, K)
    experts, routing = np.array([[0, 3], [2, 2], [1, 0]]), normal(3, 2)
    assert_close(
        c.product(x, stack, experts=experts, routing_weights=routing),
        np.einsum("mt,mk,mtnk->mn", routing, x, values[experts]),
    )


def test_a_layer_of_experts(c):
    (gate_up, _, first), (down, _, second) = c.packed(4, 64, K), c.packed(4, N, 32)
    x, routing, experts = normal(3, K), normal(3, 2), np.array([[0, 3], [2, 2], [1, 0]])
    layer, y = (c.of(x), gate_up, down, c.of(experts), c.of(routing)), c.of(normal(3, N))

    def expected(gate_up_bias, down_bias):
        a, b = np.split(np.einsum("mk,mtnk->mtn", x, first[experts]) + gate_up_bias, 2, -1)
        results = np.einsum("mti,mtni->mtn", a / (1 + np.exp(-a)) * b, second[experts])
        return np.einsum("mt,mtn->mn", routing, results + down_bias)

    c.moe(*layer, y, None)
    assert_close(c.values(y), expected(0, 0))
    biases = normal(4, 64), normal(4, N)
    options = MoeOptions(gate_up_bias=c.of(biases[0]), down_bias=c.of(biases[1]), residual=y)
    options.workspace = c.empty(1, [c.moe_workspace_bytes(*layer, options)], "u8", None)
    c.moe(*layer, y, options)
    assert_close(c.values(y), expected(0, 0) + expected(*(each[experts] for each in biases)))
    with pytest.raises(CallError, match="down is NULL"):
        c.moe(*layer[:2], None, *layer[3:], y, None)


def test_options_of_an_older_or_a_newer_header(c):
    weights, _, values = c.packed(N, K)
    x, bias = normal(3, K), normal(N)
    # What lies past `size` is not read.
    older = c.product(x, weights, size=MatmulOptions.experts.offset, bias=bias, gate=99)
    assert_close(older, x @ values.T + bias)
    newer = binding.sized(**binding.MATMUL_FIELDS, later=ctypes.c_int64)
    assert_close(c.values(c.matmul_new(c.of(x), weights, newer())), x @ values.T)
    with pytest.raises(CallError, match="a field that this version"):
        c.matmul_new(c.of(x), weights, newer(later=1))
    for field, value in [
        ("size", 0),
        ("size", 12),
        ("size", 1 << 40),
        ("gate", 4),
        ("activations", -1),
    ]:
        with pytest.raises(CallError, match=f"`{field}`.* is {value}"):
            c.product(x, weights, **{field: value})


def test_weights_are_grouped_cut_and_reloaded(c):
    (first, tensor, upper), (second, other, lower) = c.packed(N, K), c.packed(N, K, seed=1)

    def assert_values(weights, expected):
        assert c.weights_shape(weights)[: c.weights_rank(weights)] == list(expected.shape)
        values = c.values(c.weights_dequantize(weights, "f32", None))
        np.testing.assert_array_equal(values, expected)

    grouped, joined = c.group(2, [first, second]), c.join(2, [first, second])
    kept = c.weights_clone(first)
    assert_values(c.weights_slice(first, 1, 5, 40), upper[:, 5:40])
    assert_values(c.prepare_shard(tensor, "cpu", 0, 3, 9), upper[3:9])
    packed = c.unprepare(first)
    assert c.tensor_format(packed) == "q4_0"
    np.testing.assert_array_equal(c.values(packed), upper)
    c.weights_reload(first, other, None)
    c.weights_reload_from(second, kept, None)
    c.weights_release(first)
    c.weights_release(second)
    assert_values(grouped, np.vstack([lower, upper]))
    assert_values(joined, np.vstack([upper, lower]))
    rows = c.empty(2, [2, K], "f32", None)
    c.gather_rows(joined, c.of(np.array([N + 1, 2])), rows, None)
    np.testing.assert_array_equal(c.values(rows), [lower[1], upper[2]])


def test_the_callers_memory_is_released_after_its_last_use(c):
    _, tensor, values = c.packed(N, K)
    size = c.prepared_bytes(2, [N, K], "q4_0", None)
    assert size == c.tensor_prepared_bytes(tensor, None)
    memory, released = np.empty(size + 256, np.uint8), []
    start, release = (
        memory.ctypes.data + -memory.ctypes.data % 256,
        binding.RELEASE(released.append),
    )
    with pytest.raises(CallError, match="q4_0"):
        c.view(start, 1, [33], "q4_0", None, release, 6)
    storage = c.view(start, 1, [size], "u8", None, release, 7)
    weights = c.prepare_into(tensor, storage)
    c.tensor_release(storage)
    assert c.weights_bytes(weights) == size
    assert_close(c.product(normal(3, K), weights), normal(3, K) @ values.T)
    assert released == []
    c.weights_release(weights)
    assert released == [7]


def test_views_copies_and_quantising(c):
    array = normal(4, 6, 32)
    tensor = c.of(array)
    for view, expected in [
        (c.tensor_index(tensor, 2), array[2]),
        (c.tensor_slice(tensor, 1, 5, 0, -2), array[:, 5:0:-2]),
        (c.tensor_permute(tensor, 3, [2, 0, 1]), array.transpose(2, 0, 1)),
        (c.tensor_reshape(tensor, 2, [-1, 8]), array.reshape(-1, 8)),
        (c.tensor_broadcast(tensor, 4, [2, 4, 6, 32]), np.broadcast_to(array, (2, 4, 6, 32))),
        (c.tensor_strided(tensor, 1, [5], [7], 3), array.ravel()[3:38:7]),
    ]:
        strides = (ctypes.c_int64 * expected.ndim)()
        c.tensor_strides(view, strides)
        assert [4 * stride for stride in strides] == list(expected.strides)
        assert c.tensor_is_dense(view) == expected.flags.c_contiguous
        assert c.tensor_size(view) == expected.size
        np.testing.assert_array_equal(c.values(c.dense(view, None)), expected)

    packed = c.quantize(tensor, "q8_0", binding.QuantizeOptions())
    assert (c.tensor_format(packed), c.tensor_bytes(packed)) == ("q8_0", 24 * 34)
    assert_close(c.values(c.dequantize(packed, "f16")), array, 1e-2)
    c.fill(c.tensor_index(tensor, 1), 0.5, None)
    array[1] = 0.5
    np.testing.assert_array_equal(c.values(tensor), array)


def test_what_is_known_of_x_lowers_the_error_of_a_product(c):
    weights = normal(N, K)
    x = normal(256, 4) @ normal(4, K) * np.exp(normal(K))
    moments = x.T @ x / len(x)

    def error(**known):
        options = binding.QuantizeOptions(**{name: c.of(array) for name, array in known.items()})
        return np.linalg.norm(
            x @ (c.values(c.quantize(c.of(weights), "q4_0", options)) - weights).T
        )

    assert error(covariance=moments) < error(importance=moments.diagonal()) < error()


def test_dlpack_shares_memory_with_numpy(c):
    api, name, used = ctypes.pythonapi, b"dltensor_versioned", b"used_dltensor_versioned"
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule_of = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    array = normal(4, 6)
    capsule = array.T.__dlpack__(max_version=(1, 0))
    tensor = c.from_dlpack(pointer_of(("PyCapsule_GetPointer", api))(capsule, name))
    api.PyCapsule_SetName(ctypes.py_object(capsule), used)

    class Exported:
        def __dlpack__(self, **_):
            return capsule_of(("PyCapsule_New", api))(c.to_dlpack(tensor), name, None)

    back = np.from_dlpack(Exported())
    c.tensor_release(tensor)
    assert np.shares_memory(back, array)
    np.testing.assert_array_equal(back, array.T)


def test_files(c, tmp_path):
    path, array = str(tmp_path / "model.safetensors"), normal(N, K)
    save_file({"w": array}, path, metadata={"note": "text"})
    model = c.load(path, binding.LoadOptions())
    info = binding.TensorInfo()
    assert c.model_tensor_count(model) == 1
    c.model_tensor_info(model, 0, info)
    assert (info.name, info.format, info.problem, info.bytes) == (b"w", b"f32", None, array.nbytes)
    assert info.shape[: info.rank] == [N, K]
    older = binding.TensorInfo(size=binding.TensorInfo.format.offset, bytes=5)
    c.model_tensor_info(model, 0, older)
    assert (older.name, older.format, older.bytes) == (b"w", None, 5)
    assert json.loads(c.model_metadata(model, "note")) == "text"
    assert c.model_metadata(model, "absent") is None
    with pytest.raises(CallError, match="none with the index 1"):
        c.model_tensor_info(model, 1, info)
    with pytest.raises(CallError, match="absent"):
        c.model_tensor(model, "absent")

    tensor = c.model_tensor(model, "w")
    c.model_release(model)
    c.save(str(tmp_path / "copy.safetensors"), 2, ["a", "b"], [tensor, c.tensor_index(tensor, 3)])
    saved = load_file(tmp_path / "copy.safetensors")
    np.testing.assert_array_equal(saved["a"], array)
    np.testing.assert_array_equal(saved["b"], array[3])


def test_a_checkpoint_is_understood_or_refused(c, tmp_path):
    arrays = {"up.weight": normal(N, K), "up.bias": np.zeros(N, np.float32)}
    save_file(arrays, tmp_path / "model.safetensors")
    model = c.load(str(tmp_path), None)
    c.model_check(model, 1, ["up.bias"], None)
    with pytest.raises(CallError, match=r"up\.weight"):
        c.model_check(model, 1, ["up.weight"], None)
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "spqr"}}')
    with pytest.raises(CallError, match="spqr"):
        c.model_check(c.load(str(tmp_path), None), 0, None, None)


def test_work_runs_on_the_callers_executor(c):
    weights, _, values = c.packed(256, 256)
    pools = []

    @binding.RUN
    def run(pool, count, work, context):
        pools.append(pool)
        for index in range(count):
            work(context, index)

    c.set_executor(run, 7, 3)
    try:
        assert c.threads() == 3
        assert_close(c.product(normal(8, 256), weights), normal(8, 256) @ values.T)
    finally:
        c.set_executor(None, None, 0)
    assert set(pools) == {7}


def test_null_is_refused_and_never_followed(c):
    # These have a meaning for all zeros.
    harmless = {"device_at", "device_description", "synchronize", "format_at", "threads"}
    harmless |= {"set_threads", "set_executor"}
    for name, (letters, _) in binding.signatures(binding.CALLS).items():
        if name not in harmless:
            with pytest.raises(CallError, match=r"is NULL|no weights to") as failure:
                getattr(c, name)(*(0 if letter in "ilud" else None for letter in letters))
            assert failure.value.status == binding.ERROR
    for name, (letters, _) in binding.signatures(binding.GETTERS).items():
        assert not letters or not getattr(c, name)(None)
    assert c.raw.subtile_threads(None) == binding.ERROR


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((1, [4], "q9", None), binding.ERROR, "q9"),
        ((1, [4], "f32", "tpu"), binding.ERROR, "tpu"),
        ((9, [1], "f32", None), binding.ERROR, "the rank is 9"),
        ((2, None, "f32", None), binding.ERROR, "the shape is NULL"),
        ((1, [1 << 50], "u8", None), binding.OUT_OF_MEMORY, "cannot allocate"),
    ],
)
def test_a_failure_has_a_status_and_names_its_cause(c, arguments, status, cause):
    with pytest.raises(CallError, match=cause) as failure:
        c.empty(*arguments)
    assert failure.value.status == status


def test_each_thread_has_its_own_message(c):
    def fail_on(name):
        before = c.last_error()
        with pytest.raises(CallError, match=name):
            c.format_block_size(name)
        return before

    fail_on("mine")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fail_on, "theirs").result() == ""
    c.threads()
    assert "mine" in c.last_error()
