"""llama.cpp's programs as a user runs them: through scripts/llama, which builds each one."""

import concurrent.futures
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

slow = pytest.mark.skipif(
    os.environ.get("SUBTILE_TEST_ALL") != "1",
    reason="building llama.cpp's programs takes minutes; set SUBTILE_TEST_ALL=1",
)


def run(llama, *arguments, status=0):
    result = subprocess.run(
        llama.script(*arguments), stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    output = (result.stdout + result.stderr).decode(errors="replace")
    assert result.returncode == status, output[-4000:]
    return output


def test_the_script_loads_the_plug_in_unless_told_not_to(llama):
    arguments = ["test-backend-ops", "support", "-o", "ARANGE"]
    assert "subtile-cpu" in run(llama, *arguments)
    assert "subtile-cpu" not in run(llama, "--stock", *arguments)


def test_the_script_names_what_is_wrong(llama):
    assert "usage: scripts/llama" in run(llama, "--stock", status=1)
    assert "no program 'llama-chat'" in run(llama, "llama-chat", status=1)


@pytest.fixture(scope="module")
def smollm2(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    run(llama, "--stock", "llama-quantize", "--help", status=1)
    quantize = ["--llama-quantize", llama.programs / "llama-quantize"]
    subprocess.run([sys.executable, ROOT / "bench/make_model.py", folder, *quantize], check=True)
    return folder


@slow
def test_the_chat_program_answers(llama, smollm2):
    question = ["-p", "What is the capital of France?", "--single-turn", "-n", 16, "--temp", 0]
    output = run(llama, "llama-cli", "-m", smollm2 / "smollm2-q4_k_m.gguf", *question, "-v")
    assert llama.weight_mebibytes(output) > 0
    assert "Paris" in output


@slow
def test_divergence_from_the_f16_model_is_that_of_stock(llama, smollm2, tmp_path):
    shared = ["llama-perplexity", "--kl-divergence-base", tmp_path / "base", "--device", "none"]
    text = ["-f", ROOT / "LICENSE", "-c", 512, "--chunks", 4]
    run(llama, "--stock", *shared, "-m", smollm2 / "smollm2-f16.gguf", *text)

    def divergence(*side):
        model = smollm2 / "smollm2-q4_k_m.gguf"
        output = run(llama, *side, *shared, "-m", model, "--kl-divergence", "-v")
        assert (llama.weight_mebibytes(output) > 0) != bool(side)
        return float(re.search(r"Mean +KLD: +([\d.]+)", output)[1])

    ours, stock = divergence(), divergence("--stock")
    print(f"KL divergence: {ours} with the plug-in, {stock} without")
    assert ours <= 1.05 * stock


@pytest.fixture
def ask_server(llama, stories, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        data = json.dumps(body).encode() if body else None
        with opener.open(f"http://127.0.0.1:{port}/{path}", data, timeout=120) as reply:
            return json.load(reply)

    options = ["--host", "127.0.0.1", "--port", port, "-np", 4, "-c", 512, "--device", "none"]
    command = llama.script("llama-server", "-m", stories, *options, "-t", 1, "-v")
    log = tmp_path / "log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while "listening on" not in log.read_text(errors="replace"):
                assert server.poll() is None, log.read_text(errors="replace")
                time.sleep(0.2)
            assert llama.weight_mebibytes(log.read_text(errors="replace")) > 0
            yield ask
        finally:
            server.terminate()


@slow
def test_the_server_answers_requests_at_once(ask_server):
    def complete(prompt):
        request = {"prompt": prompt, "n_predict": 12, "temperature": 0, "cache_prompt": False}
        return ask_server("completion", request)

    prompts = ["Once upon a", "Tom and his dog", "Lily wanted to", "One day, a big"] * 2
    alone = [complete(prompt)["content"] for prompt in prompts]
    with concurrent.futures.ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(complete, prompts))
    assert alone[0].startswith(" time")
    assert [reply["content"] for reply in together] == alone
    assert len({reply["id_slot"] for reply in together}) > 1
