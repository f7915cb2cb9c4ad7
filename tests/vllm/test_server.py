"""SmolLM2 answers through `vllm serve`, which runs the manual's own commands."""

import contextlib
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

from subtile.torch import from_pretrained

openai = pytest.importorskip("openai")
ROOT = Path(__file__).parents[2]
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMANDS = re.findall(r"^vllm serve .*", (ROOT / "docs/vllm.md").read_text(), re.MULTILINE)
SMALL = "--dtype float32 --enforce-eager --max-model-len 128 --max-num-batched-tokens 128"
SMALL += " --kv-cache-memory-bytes 100000000 --gpu-memory-utilization 0.1"


@contextlib.contextmanager
def serving(command, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program, *arguments = shlex.split(f"{command} {SMALL} --host 127.0.0.1 --port {port}")
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    environment = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}  # One process fewer.
    server = subprocess.Popen(
        [Path(sys.executable).with_name(program), *arguments], cwd=folder, env=environment
    )
    try:
        while True:
            assert server.poll() is None, "the server ended"
            with contextlib.suppress(openai.APIConnectionError):
                client.models.list()
                break
            time.sleep(1)
        yield client
    finally:
        server.terminate()
        server.wait()


def make_reference(name, folder, subtile):
    """Writes the model that a command names, and returns it as Transformers runs it."""
    if name == NAME:
        return from_pretrained(NAME, "uint4g64")
    dense = Path(
        huggingface_hub.snapshot_download(NAME, allow_patterns=["*.json", "*.safetensors"])
    )
    if name.endswith(".gguf"):
        runpy.run_path(ROOT / "bench/make_model.py")["write_f16"](dense, folder / "f16.gguf")
        subtile.text("convert", folder / "f16.gguf", folder / name, "--format", "q8_0")
    else:
        subtile.text("convert", dense, folder / name, "--format", "int8g64")
    return from_pretrained(folder / name)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[2])
@torch.no_grad()
def test_answers_as_transformers_does(subtile, tmp_path, command):
    name = command.split()[2]
    model = make_reference(name, tmp_path, subtile)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    with serving(command, tmp_path) as client:
        options = {"temperature": 0, "max_tokens": 8, "logprobs": True}
        (choice,) = client.chat.completions.create(model=name, messages=chat, **options).choices
    assert "Paris" in choice.message.content

    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    steps = model.generate(**prompt, max_new_tokens=8, **options).logits
    expected = [float(step.log_softmax(-1).max()) for step in steps]
    assert [each.logprob for each in choice.logprobs.content] == pytest.approx(expected, abs=1e-3)
