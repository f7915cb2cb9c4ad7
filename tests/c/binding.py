"""The C interface through ctypes, declared by hand as another language would declare it.

These declarations are the binary interface. They may be added to, but never changed.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p

OK, ERROR, OUT_OF_MEMORY = 0, 1, 2
RELEASE = ctypes.CFUNCTYPE(None, c_void_p)
WORK = ctypes.CFUNCTYPE(None, c_void_p, c_int32)
RUN = ctypes.CFUNCTYPE(None, c_void_p, c_int32, WORK, c_void_p)


class Sized(ctypes.Structure):
    def __init__(self, **fields):
        super().__init__(**{"size": ctypes.sizeof(self), **fields})


def sized(**fields):
    return type("Struct", (Sized,), {"_fields_": [("size", c_size_t), *fields.items()]})


LoadOptions = sized(gptq_version=c_int64)
QuantizeOptions = sized(importance=c_void_p, covariance=c_void_p)
TensorInfo = sized(
    name=c_char_p,
    format=c_char_p,
    problem=c_char_p,
    shape=POINTER(c_int64),
    rank=c_int64,
    bytes=c_int64,
)
MATMUL_FIELDS = {
    **dict.fromkeys(
        ["stream", "workspace", "bias", "experts", "routing_weights", "residual"], c_void_p
    ),
    "plan": c_char_p,
    **dict.fromkeys(
        ["activations", "gate", "accumulate", "transposed", "batch_invariant", "no_overlap"],
        c_int32,
    ),
}
MatmulOptions = sized(**MATMUL_FIELDS)
MoeOptions = sized(
    **dict.fromkeys(["stream", "workspace", "gate_up_bias", "down_bias", "residual"], c_void_p),
    **dict.fromkeys(["activations", "gate", "batch_invariant", "no_overlap"], c_int32),
)

# A letter for each type. A capital is a pointer to it, or an array of it.
TYPES = {"i": c_int32, "l": c_int64, "u": c_uint64, "d": c_double, "s": c_char_p, "p": c_void_p}
TYPES |= {letter.upper(): POINTER(kind) for letter, kind in TYPES.items()} | {"v": None}

# Those that cannot fail, as `arguments:result`.
GETTERS = """
    last_error :s          version :s
    tensor_rank p:i        tensor_shape p:L    tensor_format p:s    tensor_device p:s
    tensor_size p:l        tensor_is_dense p:i tensor_release p:v
    weights_rank p:i       weights_shape p:L   weights_format p:s   weights_device p:s
    weights_bytes p:l      weights_release p:v
    model_tensor_count p:l model_release p:v
"""
# Those that return a status, as `arguments:result`, where a last argument receives the result.
CALLS = """
    device_at l:s          device_description s:s   opencl_device pp:s   synchronize sp:
    format_at l:s          format_block_size s:l
    set_threads i:         threads :i               set_executor ppi:
    empty iLss:p           view piLsspp:p           random iLsu:p
    tensor_bytes p:l       tensor_data p:p          tensor_strides pL:
    tensor_index pl:p      tensor_slice pilll:p     tensor_permute piI:p
    tensor_reshape piL:p   tensor_broadcast piL:p   tensor_strided piLLl:p
    copy ppp:              fill pdp:                to psp:p             dense pp:p
    quantize psp:p         dequantize ps:p          from_dlpack p:p      to_dlpack p:p
    load sp:p              save slSP:               model_check plSs:
    model_tensor ps:p      model_tensor_info plp:   model_metadata ps:s
    prepare ps:p           prepare_shard psill:p    prepare_into pp:p
    prepared_bytes iLss:l  tensor_prepared_bytes ps:l
    group lP:p             join lP:p                unprepare p:p
    weights_clone p:p      weights_slice pill:p     weights_dequantize psp:p
    weights_reload ppp:    weights_reload_from ppp: gather_rows pppp:
    matmul pppp:           matmul_new ppp:p         workspace_bytes ppp:l
    explain ppp:s          plan_at pppl:s
    moe ppppppp:           moe_workspace_bytes pppppp:l
"""


def signatures(table):
    words = table.split()
    return {
        name: tuple(types.split(":")) for name, types in zip(words[::2], words[1::2], strict=True)
    }


class CallError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def to_c(value, letter):
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, list | tuple):
        element = letter.lower()
        return (TYPES[element] * len(value))(*(to_c(each, element) for each in value))
    return ctypes.byref(value) if isinstance(value, ctypes.Structure) else value


def from_c(value):
    return value.decode() if isinstance(value, bytes) else value


class Library:
    """`library.name(...)` calls `subtile_name`, and returns its result or raises `CallError`."""

    def __init__(self, path):
        self.raw = ctypes.CDLL(str(path))
        for table, declare in ((GETTERS, self._getter), (CALLS, self._call)):
            for name, (arguments, result) in signatures(table).items():
                setattr(self, name, declare(self.raw[f"subtile_{name}"], arguments, result))

    @staticmethod
    def _getter(function, letters, result):
        function.argtypes, function.restype = [TYPES[each] for each in letters], TYPES[result]
        return lambda *arguments: from_c(function(*arguments))

    def _call(self, function, letters, result):
        function.argtypes = [TYPES[each] for each in letters + result.upper()]
        function.restype = c_int32

        def call(*arguments):
            results = [TYPES[each](1) for each in result]
            given = [to_c(*pair) for pair in zip(arguments, letters, strict=True)]
            if status := function(*given, *map(ctypes.byref, results)):
                assert not any(each.value for each in results), "a failure must clear the result"
                raise CallError(status, self.last_error())
            return from_c(results[0].value) if results else None

        return call
