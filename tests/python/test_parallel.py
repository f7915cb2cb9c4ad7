import socket
import subprocess
import sys
from pathlib import Path

import subtile


def test_two_ranks_agree_with_the_whole_layers(tmp_path, package_environment):
    # Half of 96 inputs ends in the middle of a block.
    layers = {
        "up": subtile.quantize(subtile.random((96, 64), "f32"), "int4g64"),
        "down": subtile.quantize(subtile.random((64, 96), "f32", 1), "q4_0"),
    }
    subtile.save(tmp_path / "layers.safetensors", layers)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    result = subprocess.run(
        [*torchrun, Path(__file__).with_name("parallel_ranks.py"), tmp_path / "layers.safetensors"],
        env=package_environment | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == ["rank 0 passed", "rank 1 passed"]
