"""NumPy judges copies of byte-wide elements, and is the other side of DLPack."""

import ctypes
import sys

import numpy as np
import pytest

TYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]
FRESH = b"dltensor_versioned"
USED = b"used_dltensor_versioned"

python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object


@pytest.fixture(scope="module")
def library(build_dir):
    library = ctypes.PyDLL(str(build_dir / "tests/runtime/libdlpack_exports.so"))
    library.copy_between.restype = ctypes.c_char_p
    library.reverse_rows_and_transpose.restype = ctypes.c_void_p
    return library


def export(array):
    capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 1)))
    pointer = python.PyCapsule_GetPointer(capsule, FRESH)
    python.PyCapsule_SetName(capsule, USED)
    return ctypes.c_void_p(pointer)


class Exported:
    def __init__(self, pointer):
        self.pointer = ctypes.c_void_p(pointer)

    def __dlpack__(self, **_):
        return python.PyCapsule_New(self.pointer, FRESH, None)


def random_view(random, shape):
    """The shape of a larger array, and a function that takes a view of `shape` from it."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, -1, 2, -2], len(shape))
    whole = [shape[axis] * abs(step) + 1 for axis, step in zip(order, steps, strict=True)]
    cuts = [slice(1, None, step) if step > 0 else slice(None, 0, step) for step in steps]
    return whole, lambda array: array[(*cuts, ...)].transpose(np.argsort(order))


@pytest.mark.parametrize("seed", range(4))
def test_copies_agree_with_numpy(library, seed):
    random = np.random.default_rng(seed)
    for _ in range(150):
        rank = random.integers(0, 6)
        shape = random.integers(1, 70 if rank < 3 else 7, rank)
        source_type, target_type = (TYPES[index] for index in random.integers(0, len(TYPES), 2))
        source_shape, source_of = random_view(random, shape)
        target_shape, target_of = random_view(random, shape)
        values = random.normal(0, 300, source_shape)
        values = np.asarray(abs(values) if source_type.kind == "u" else values)
        values = values if source_type.kind == "f" else values.astype(np.int16)
        source = source_of(values.astype(source_type))

        target = np.ones(target_shape, target_type)
        expected = target.copy()
        wanted = source
        if target_type.kind in "iu":
            limits = np.iinfo(target_type)
            wanted = np.clip(np.rint(source.astype(np.float64)), limits.min, limits.max)
        target_of(expected)[...] = wanted
        assert library.copy_between(export(target_of(target)), export(source)) is None
        assert target.tobytes() == expected.tobytes(), (source_type, target_type, shape)


@pytest.mark.parametrize("dtype", [*TYPES, np.dtype("c8")])
def test_a_view_comes_back_without_a_copy(library, dtype):
    array = np.arange(12).reshape(3, 4).astype(dtype)
    references = sys.getrefcount(array)
    result = np.from_dlpack(Exported(library.reverse_rows_and_transpose(export(array))))
    assert result.dtype == dtype
    assert np.array_equal(result, array[::-1].T)
    assert np.shares_memory(result, array)
    assert sys.getrefcount(array) > references
    del result
    assert sys.getrefcount(array) == references


def test_a_read_only_array_is_no_target(library):
    target = np.zeros(3)
    target.flags.writeable = False
    assert b"read-only" in library.copy_between(export(target), export(np.ones(3)))
