"""ggml's own test-backend-ops, which compares each case that we claim with its CPU back end."""

import collections
import csv
import io
import os

SMALL_CASES = [
    r".*\bm=(1?\d|32),n=\d\d?,k=(\d\d?|[12]\d\d)\b",  # MUL_MAT
    r".*n_mats=[24],.*,m=\d\d,",  # MUL_MAT_ID
    r"type=\w+,n=256,m=5,",  # GET_ROWS
]
# ggml takes seconds to build the search tables for each of the IQ1 and IQ2 types.
SMALL = rf"^(?!type(_a)?=iq[12])({'|'.join(SMALL_CASES)})"


def test_every_claimed_case_passes(llama):
    small = ["-o", "MUL_MAT,MUL_MAT_ID,GET_ROWS", "-p", SMALL]
    cases = [] if os.environ.get("SUBTILE_TEST_ALL") == "1" else small
    text = llama.run("test-backend-ops", "-b", "subtile-cpu", "--output", "csv", *cases).stdout
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["supported"] == "1"]
    assert [row["op_params"] for row in rows if row["error_message"]] == []

    # A back end that declines everything passes too.
    counts = collections.Counter(row["op_name"] for row in rows)
    print(counts)
    assert counts["MUL_MAT"] >= 500
    assert counts["MUL_MAT_ID"] >= 20
    assert counts["GET_ROWS"] >= 20
    types = {row["op_params"].split(",")[0].removeprefix("type_a=") for row in rows}
    assert {"f16", "bf16", "q4_0", "q8_0", "q2_K", "q6_K", "iq3_xxs", "iq4_xs", "mxfp4"} <= types
