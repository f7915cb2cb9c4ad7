"""llama.cpp's own programs on a card."""

import collections
import concurrent.futures
import csv
import io
import json
import os
import random
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    shutil.which("nvidia-smi") is None or os.environ.get("SUBTILE_TEST_ALL") != "1",
    reason="needs a card to itself, and SUBTILE_TEST_ALL=1",
)


def test_every_claimed_case_passes(llama):
    arguments = ["-b", "subtile-cuda0", "--output", "csv", "-j", len(os.sched_getaffinity(0))]
    text = llama.run("test-backend-ops", *arguments, OMP_THREAD_LIMIT="1").stdout
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["supported"] == "1"]
    assert [(row["op_name"], row["op_params"]) for row in rows if row["error_message"]] == []

    # A back end that declines everything passes too.
    counts = collections.Counter(row["op_name"] for row in rows)
    print(counts)
    for operator in ("MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT", "ROPE", "SET_ROWS", "SOFT_MAX"):
        assert counts[operator] >= 100


class Server:
    def __init__(self, process, port):
        self.process = process
        self.url = f"http://127.0.0.1:{port}/completion"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(self, prompt, tokens):
        request = {"prompt": prompt, "n_predict": tokens, "temperature": 0}
        request |= {"cache_prompt": False, "ignore_eos": True}
        with self.opener.open(self.url, json.dumps(request).encode(), timeout=120) as reply:
            return json.load(reply)

    def mebibytes(self):
        """What it holds on the card and on the host."""
        query = [
            "nvidia-smi",
            "-i",
            "0",
            "--query-gpu=memory.used",
            "--format=csv,noheader,nounits",
        ]
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        resident = int(re.search(r"VmRSS:\s*(\d+)", status)[1])
        return int(subprocess.check_output(query)), resident / 1024


@pytest.fixture
def server(llama, stories, tmp_path):
    program = llama.programs / "llama-server"
    if not program.exists():
        pytest.skip("llama-server is not built; run scripts/llama llama-server --version")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -np 8 -c 2048 -t 1 --cache-ram 0 -lv 4".split()
    log = tmp_path / "log"
    command = [program, "-m", stories, "--device", "subtile-cuda0", *options]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=llama.environment(), stdout=file, stderr=file) as process,
    ):
        try:
            while "listening on" not in log.read_text(errors="replace"):
                assert process.poll() is None, log.read_text(errors="replace")
                time.sleep(0.1)
            yield Server(process, port)
        finally:
            process.terminate()


def test_a_busy_server_neither_drifts_nor_grows(server):
    dice = random.Random(0)

    def serve(requests):
        prompts = ["Lily saw a big dog. " * dice.randint(1, 8) for _ in range(requests)]
        lengths = [dice.randint(1, 24) for _ in prompts]
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            replies = pool.map(server.complete, prompts, lengths)
            assert [reply["tokens_predicted"] for reply in replies] == lengths

    story = server.complete("Once upon a", 24)["content"]
    assert story.startswith(" time")
    serve(400)  # Enough different batches to fill the list of kept graphs.
    card, host = server.mebibytes()
    for _ in range(4):
        serve(200)
        assert server.complete("Once upon a", 24)["content"] == story
    later_card, later_host = server.mebibytes()
    print(f"MiB on the card: {card}, {later_card}; on the host: {host:.0f}, {later_host:.0f}")
    assert later_card - card <= 8
    assert later_host - host <= 16
