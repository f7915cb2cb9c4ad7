"""Files built byte by byte, so that tests can make what no proper writer would."""

import json
import struct

import gguf
import ml_dtypes
import numpy as np

GGUF_F32, GGUF_Q4_0 = 0, 2
GGUF_U16, GGUF_U32, GGUF_I32, GGUF_STRING, GGUF_ARRAY = 2, 4, 5, 8, 9

DTYPES = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
    "I8": np.int8,
    "I32": np.int32,
    "I64": np.int64,
    "U8": np.uint8,
    "U32": np.uint32,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
DTYPE_NAMES = {np.dtype(kind): name for name, kind in DTYPES.items()}


def gguf_string(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def gguf_key(name, kind, value):
    layout = {GGUF_U16: "<H", GGUF_U32: "<I", GGUF_I32: "<i"}.get(kind)
    data = value if layout is None else struct.pack(layout, value)
    return gguf_string(name) + struct.pack("<I", kind) + data


def gguf_record(name, shape, kind=GGUF_F32, offset=0):
    layout = f"<I{len(shape)}QIQ"
    return gguf_string(name) + struct.pack(layout, len(shape), *shape[::-1], kind, offset)


def gguf_bytes(records, data=b"", keys=(), alignment=32, version=3):
    header = struct.pack("<4sIQQ", b"GGUF", version, len(records), len(keys))
    header += b"".join([*keys, *records])
    return header + b"\xee" * (-len(header) % alignment) + data


def safetensors_with_header(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors_record(begin, end, shape=None, dtype="U8"):
    shape = [end - begin] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def safetensors_bytes(arrays, metadata=None):
    """Nothing is padded, so most arrays are not aligned."""
    header = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, array in arrays.items():
        dtype = DTYPE_NAMES[array.dtype]
        header[name] = safetensors_record(end, end + array.nbytes, array.shape, dtype)
        end += array.nbytes
    return safetensors_with_header(header, b"".join(array.tobytes() for array in arrays.values()))


def npy_bytes(header, data=b"", version=1):
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def write_with_gguf_package(path, tensors, configure=lambda writer: None, **options):
    """`tensors` maps names to f32 values and a type. Returns the values after quantising."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    configure(writer)
    decoded = {}
    for name, (values, type_name) in tensors.items():
        kind = gguf.GGMLQuantizationType[type_name]
        packed = gguf.quantize(values, kind)
        decoded[name] = gguf.dequantize(packed, kind)
        writer.add_tensor(name, packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return decoded


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
