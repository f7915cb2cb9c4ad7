"""`convert --imatrix` with llama-imatrix's files, in both of their forms."""

import gguf
import numpy as np
import pytest
from gguf_models import ROWS, old_imatrix_bytes, write_imatrix, write_model
from numpy.testing import assert_array_equal

QUERY, EXPERTS = "blk.0.attn_q.weight", "blk.0.ffn_up_exps.weight"
COLUMNS = np.arange(256)
# One column in sixteen matters, and for each expert another. No token reached the last expert.
ENTRIES = {
    QUERY: np.where(COLUMNS % 16 == 3, 1000, 1),
    EXPERTS: np.stack([*(np.where(n == COLUMNS % 16, 1000, 1) for n in (0, 5)), 0 * COLUMNS]),
}


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.gguf", blocks=1, experts=3)


@pytest.mark.parametrize("form", ["q4_0", "iq4_nl", "q4_k_m"])
def test_important_columns_are_more_exact(subtile, decode, model, file_of, tmp_path, form):
    def convert(*options):
        subtile.text("convert", model, tmp_path / "out.gguf", "--format", form, *options)
        return decode(tmp_path / "out.gguf")

    source, plain = decode(model), convert()
    weighed = convert("--imatrix", write_imatrix(tmp_path / "new.gguf", ENTRIES))
    for name, index in ((QUERY, ...), (EXPERTS, 0), (EXPERTS, 1)):
        before, after = (
            (ENTRIES[name][index] * (each[name] - source[name])[index] ** 2).sum()
            for each in (plain, weighed)
        )
        assert after < 0.6 * before
    unreached = (weighed[EXPERTS] - source[EXPERTS])[2]
    assert np.linalg.norm(unreached) < 0.12 * np.linalg.norm(source[EXPERTS][2])
    for has_trailer in (False, True):
        old = convert("--imatrix", file_of("old.dat", old_imatrix_bytes(ENTRIES, has_trailer)))
        for name in ENTRIES:
            assert_array_equal(old[name], weighed[name])


def test_the_file_and_the_report_say_what_was_used(subtile, model, tmp_path):
    imatrix = write_imatrix(tmp_path / "new.gguf", ENTRIES)
    call = ["convert", model, tmp_path / "out.gguf", "--format", "q4_0", "--imatrix", imatrix]
    notes = {record["name"]: record["note"] for record in subtile.records(*call)}
    assert notes[QUERY] == notes["token_embd.weight"] == ""
    assert "no entry" in notes["blk.0.attn_k.weight"]
    fields = gguf.GGUFReader(tmp_path / "out.gguf").fields
    keys = ("file", "dataset", "entries_count", "chunks_count")
    assert [fields[f"quantize.imatrix.{k}"].contents() for k in keys] == ["new.gguf", "a.txt", 2, 3]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({QUERY: np.ones(128)}, f"128 values for '{QUERY}', which is [{ROWS}, 256]"),
        ({EXPERTS: np.ones((2, 256))}, f"512 values for '{EXPERTS}'"),
        ({EXPERTS: np.ones(256)}, f"256 values for '{EXPERTS}'"),
        ({"blk.1.attn_q.weight": np.ones(256)}, "'blk.1.attn_q.weight', and this model has no"),
        ({QUERY: np.where(COLUMNS == 7, np.nan, 1)}, f"value 7 for '{QUERY}'"),
        ({QUERY: -np.ones(256)}, f"value 0 for '{QUERY}'"),
        ({}, "not an importance matrix"),
    ],
)
def test_a_matrix_that_does_not_fit_is_refused(subtile, model, file_of, tmp_path, entries, cause):
    new = write_imatrix(tmp_path / "new.gguf", entries)
    for path in (new, file_of("old.dat", old_imatrix_bytes(entries))):
        call = ["convert", model, tmp_path / "out.gguf", "--format", "q4_0", "--imatrix", path]
        assert cause in subtile.error(*call)
    assert not (tmp_path / "out.gguf").exists()


def test_other_mistakes_are_named(subtile, model, file_of, tmp_path):
    imatrix, output = write_imatrix(tmp_path / "new.gguf", ENTRIES), tmp_path / "out.gguf"
    cut = file_of("cut.dat", old_imatrix_bytes(ENTRIES)[:900])
    for target, path, cause in (
        (output, model, "not an importance matrix"),
        (output, file_of("a.txt", b"Once upon a time"), "not an importance matrix"),
        (output, cut, "truncated"),
        (output, tmp_path / "absent", "No such file"),
        (imatrix, imatrix, "is the importance matrix"),
    ):
        assert cause in subtile.error("convert", model, target, "--format=q4_0", "--imatrix", path)
    assert "needs a format" in subtile.error("convert", model, output, "--imatrix", imatrix)
