"""Files that are damaged, or made to do harm."""

import json
import os
import struct
import subprocess

import pytest
import raw_files as raw
from raw_files import gguf_bytes, gguf_key, gguf_record, npy_bytes, safetensors_record
from raw_files import safetensors_with_header as safetensors
from seeds import write_seeds


def gguf_counts(tensors, keys):
    return struct.pack("<4sIQQ", b"GGUF", 3, tensors, keys)


def gguf_array(kind, count, items=b""):
    return gguf_bytes(
        [], keys=[gguf_key("k", raw.GGUF_ARRAY, struct.pack("<IQ", kind, count) + items)]
    )


def npy(descr="'<f4'", shape="(2,)", data=bytes(8)):
    return npy_bytes(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", data)


GGUF_I8 = 24
AT_32 = gguf_record("b", [1], offset=32)
ONE = safetensors_record(0, 1)
TWO_BYTES = json.dumps({"a": ONE, "b": safetensors_record(1, 2)}).encode()
REFUSED = [
    (gguf_counts(2**63, 0), "tensors, but the limit is 200000"),
    (gguf_counts(0, 2**40), "metadata keys, but the limit"),
    (gguf_counts(0, 1) + struct.pack("<Q", 2**64 - 1), "truncated"),
    (gguf_array(raw.GGUF_U32, 2**62), "truncated"),
    (gguf_array(raw.GGUF_STRING, 2**60), "truncated"),
    (gguf_array(raw.GGUF_ARRAY, 1, struct.pack("<IQ", raw.GGUF_ARRAY, 1) * 9999), "nesting"),
    (gguf_array(13, 0), "unknown type 13"),
    (gguf_bytes([], keys=[gguf_key("k", raw.GGUF_U32, 1)] * 2), "two metadata keys"),
    (gguf_bytes([], keys=[gguf_key("general.alignment", raw.GGUF_U32, 0)]), "alignment is 0"),
    (gguf_bytes([gguf_record("w" * 1025, [1])], bytes(4)), "in one name"),
    (gguf_bytes([gguf_record("w", [1] * 9)], bytes(4)), "9 dimensions"),
    (gguf_bytes([gguf_record("w", [2**32, 2**32])]), "too many elements"),
    (gguf_bytes([gguf_record("w", [2**63])]), "2^63"),
    (gguf_bytes([gguf_record("w", [33], raw.GGUF_Q4_0)], bytes(36)), "blocks of 32"),
    (gguf_bytes([gguf_record("w", [8], offset=2**64 - 32)], bytes(64)), "truncated"),
    (gguf_bytes([gguf_record("w", [8])], bytes(31)), "truncated"),
    (gguf_bytes([gguf_record("w", [1], offset=4)], bytes(64)), "alignment"),
    (gguf_bytes([gguf_record("a", [9]), AT_32], bytes(64)), "overlap"),
    (gguf_bytes([gguf_record("a", [33], GGUF_I8), AT_32], bytes(64)), "overlap"),
    (
        gguf_bytes([gguf_record("a", [1]), gguf_record("a", [1], offset=32)], bytes(64)),
        "two tensors",
    ),
    (struct.pack("<Q", 2**64 - 1) + b"{}", "bytes of header, but the limit"),
    (struct.pack("<Q", 3) + b"{}", "truncated"),
    (safetensors(b'{"a":' + b"[" * 99999), "nesting"),
    (safetensors(b'{"a\\u12":1}'), "after \\u escape"),
    (safetensors(b"{}{}"), "followed by other values"),
    (safetensors(b"{}\0"), "followed by other values"),
    (safetensors({"a": 1}), "no dtype"),
    (safetensors({"a": ONE}), "truncated"),
    (safetensors({"a": ONE}, b"xy"), "last 1 bytes"),
    (safetensors({"a": safetensors_record(1, 2)}, b"xy"), "1 bytes before tensor 'a'"),
    (safetensors({"a": safetensors_record(0, 2), "b": safetensors_record(1, 2)}, b"xy"), "overlap"),
    (safetensors(TWO_BYTES.replace(b'"b"', b'"\\u0061"'), b"xy"), "two tensors named 'a'"),
    (safetensors({"a": safetensors_record(1, 0, [1])}, b"x"), "a beginning and an end"),
    (safetensors({"a": safetensors_record(0, 2**64, [1])}), "not a count"),
    (safetensors({"a": safetensors_record(0, 1, [-1, -1])}, b"x"), "not a count"),
    (safetensors({"a": safetensors_record(0, 1, [1.5])}, b"x"), "not a count"),
    (safetensors({"a": safetensors_record(0, 0, [2**32, 2**32])}), "too many elements"),
    (safetensors({"a": safetensors_record(0, 1, [1] * 9)}, b"x"), "limit of 8"),
    (safetensors({"a": safetensors_record(0, 1, [2])}, b"x"), "takes 2 bytes"),
    (safetensors({"__metadata__": {"subtile.version": "2"}}), "subtile.version is '2'"),
    (npy(data=bytes(7)), "truncated"),
    (npy(shape="(4294967296, 4294967296)"), "too many elements"),
    (npy(shape="(-2,)"), "an extent"),
    (npy(shape=str((1,) * 9)), "dimensions"),
    (npy("'|O'"), "'|O'"),
    (npy("[('a', '<f4')]"), "named fields"),
    (npy_bytes("{'descr': '<f4'}"), "lacks"),
    (npy_bytes("{}", version=4), "version 4"),
    (b"\x93NUMPY\2\0\xff\xff\xff\xff", "the limit"),
]


@pytest.mark.parametrize(("data", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_bad_file_is_refused_with_its_cause(subtile, file_of, data, cause):
    assert cause in subtile.error("inspect", file_of("bad", data)).partition("/bad: ")[2]


def fullest_safetensors():
    record = '"{:0>80}":{{"dtype":"U8","shape":[1,1,1,1,1,1,1,1],"data_offsets":[0,1]}}'
    return safetensors(f"{{{','.join(map(record.format, range(200_000)))}}}".encode(), b"x")


def fullest_gguf():
    record = gguf_record("", [1] * 8)[8:]
    return gguf_bytes([raw.gguf_string(f"{i:0>240}") + record for i in range(200_000)], bytes(4))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (fullest_safetensors, "overlap"),
        (fullest_gguf, "overlap"),
        (lambda: safetensors(b'{"' + b"a" * 33_000_000 + b'":1}'), "in one name"),
        (lambda: safetensors(b'{"a":[' + b"[]," * 11_000_000 + b"0]}"), "no dtype"),
        (
            lambda: gguf_array(raw.GGUF_STRING, 7_000_000, (b"\2" + bytes(9)) * 7_000_000),
            "the limit",
        ),
    ],
)
def test_the_largest_bad_headers_take_under_100_mb(peak_memory, file_of, make, cause):
    path = file_of("bad", make())
    peak, message = peak_memory("inspect", path)
    path.unlink()
    assert cause in message
    assert peak < 100e6


@pytest.mark.parametrize(
    "name", ["../w.safetensors", "a/../../w.safetensors", "{}/w.safetensors", "..\\w", "w\0", "", 3]
)
def test_an_index_cannot_lead_outside_its_folder(subtile, file_of, tmp_path, name):
    file_of("w.safetensors", safetensors({"w": ONE}, b"x"))
    (tmp_path / "model/a").mkdir(parents=True)
    index = {"weight_map": {"w": name.format(tmp_path) if isinstance(name, str) else name}}
    file_of("model/model.safetensors.index.json", json.dumps(index).encode())
    assert "not a file inside its folder" in subtile.error("inspect", tmp_path / "model")


def test_a_pipe_is_refused_without_waiting(subtile, tmp_path):
    os.mkfifo(tmp_path / "model.safetensors")
    assert "not a regular file" in subtile.error("inspect", tmp_path)


def test_names_reach_neither_the_terminal_nor_the_json_raw(subtile, file_of, tmp_path):
    ascii_name = '\x1b[2J\r\n"\\\x7f\0'
    name = ascii_name.encode() + "\x9b\u202e".encode() + b"\xff\xc0\xaf\xed\xa0\x80\xe2\x82"
    records = [gguf_record(name, [1, 1]), gguf_record(ascii_name, [1], offset=32)]
    records.append(gguf_record(name + b"2", [1], 153))
    keys = [gguf_key(name, raw.GGUF_STRING, raw.gguf_string(name))]
    path = file_of("a.gguf", gguf_bytes(records[:2], bytes(64), keys))
    unknown = file_of("b.gguf", gguf_bytes(records, bytes(64)))
    for call in (
        ["inspect", unknown, "--device", "cpu"],
        ["inspect", path, "--metadata"],
        ["convert", path, tmp_path / "out.gguf"],
    ):
        text = subtile.text(*call)
        assert "\\x1b[2J" in text
        assert text.replace("\n", "").isprintable()
        assert subtile.records(*call)
    assert subtile.records("convert", path, tmp_path / "out.gguf")[1]["name"] == ascii_name
    for call in (
        ["convert", path, tmp_path / "out.gguf", "--tensor", "near"],
        ["convert", path, tmp_path / "out.safetensors"],
        ["convert", unknown, tmp_path / "out.gguf"],
    ):
        assert subtile.error(*call).strip().isprintable()


@pytest.mark.parametrize("parser", ["gguf", "imatrix", "npy", "safetensors", "settings"])
def test_seeded_damage_is_read_or_refused(build_dir, tmp_path, parser):
    write_seeds(tmp_path)
    seeds = sorted((tmp_path / parser).iterdir())
    command = [build_dir / "tests/io/io_mutate", parser, "500", *seeds]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-500:]
    assert int(result.stdout) > 10 * len(seeds), "too little damage got past the parser"
